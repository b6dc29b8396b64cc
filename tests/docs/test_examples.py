"""The manual's examples, taken from its pages and run."""

import re

import pytest

from harness import REPOSITORY

DOCS = REPOSITORY / "docs"
RECIPES = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (DOCS / "guide/recipes.md").read_text(), re.M))
# The recipes and the page on Slurm have tests of their own.
PAGES = [
    str(page.relative_to(DOCS))
    for page in sorted(DOCS.rglob("*.md"))
    if "```console" in page.read_text() and page.name not in ("recipes.md", "variants-on-slurm.md")
]


@pytest.mark.parametrize("page", PAGES)
def test_a_page_does_what_it_shows(follow, page):
    follow((DOCS / page).read_text())


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_does_what_it_shows(follow, title):
    follow(RECIPES[title])


@pytest.mark.parametrize("block", ["$ echo a\nb\n", "$ echo a; echo b\na\n", "$ echo a; false\na\n"])
def test_a_page_that_is_wrong_is_noticed(follow, block):
    with pytest.raises(AssertionError, match=r"\$ echo a"):
        follow(f"```console\n{block}```\n")
