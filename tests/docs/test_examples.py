"""The manual's examples, taken from its pages and run."""

import re

import pytest

from harness import REPOSITORY

DOCS = REPOSITORY / "docs"
RECIPES = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (DOCS / "cookbook.md").read_text(), re.M))


@pytest.mark.parametrize("page", ["tutorial.md", "language.md", "commands.md", "reports.md", "iterate.md"])
def test_a_page_does_what_it_shows(follow, page):
    follow((DOCS / page).read_text())


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_does_what_it_shows(follow, title):
    follow(RECIPES[title])


@pytest.mark.parametrize("block", ["$ echo a\nb\n", "$ echo a; echo b\na\n", "$ echo a; false\na\n"])
def test_a_page_that_is_wrong_is_noticed(follow, block):
    with pytest.raises(AssertionError, match=r"\$ echo a"):
        follow(f"```console\n{block}```\n")
