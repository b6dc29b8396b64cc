"""Whatever the manual points to exists, and whatever points to the manual is right."""

import re

import pytest

from harness import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = ["README.md", "CHANGELOG.md", "pipelines/README.md"]
PAGES += sorted(str(page.relative_to(REPOSITORY)) for page in DOCS.rglob("*.md"))
PACKAGES = ("workflow", "schedulers", "steps")
SOURCE_PATH = re.compile(
    rf"(?<![\w./-])(?:{'|'.join(PACKAGES)}|tests|benchmarks|pipelines|\.ci)/[\w./-]*[\w/]"
)


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def links(page):
    """Return (target, anchor) for each link that stays in the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in links(REPOSITORY / page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_index_lists_every_page():
    listed = {target for target, _ in links(DOCS / "README.md")}
    assert listed == {page.resolve() for page in DOCS.glob("*/*.md")}


@pytest.mark.parametrize("page", PAGES)
def test_the_source_paths_that_a_page_names_exist(page):
    named = SOURCE_PATH.findall((REPOSITORY / page).read_text())
    assert [path for path in named if not (REPOSITORY / path).exists()] == []


def test_the_folder_map_has_every_package():
    named = set(SOURCE_PATH.findall((DOCS / "development/architecture.md").read_text()))
    inits = [path for package in PACKAGES for path in (REPOSITORY / package).glob("*/__init__.py")]
    assert {f"{path.parent.relative_to(REPOSITORY)}/" for path in inits} <= named


def test_the_pages_that_the_source_names_exist():
    sources = [path for package in PACKAGES for path in (REPOSITORY / package).rglob("*.py")]
    named = {page for path in sources for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert [page for page in named if not (REPOSITORY / page).exists()] == []
