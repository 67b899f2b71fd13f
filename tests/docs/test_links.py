import re

import pytest

from tests.support.manual import CODE_BLOCK, PAGES, ROOT, get_page_id


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub derives from the page's headings."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_links(page):
    """Return the target path and the anchor of each relative link."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / path).resolve() if path else page.resolve(), anchor) for path, anchor in links]


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_and_anchors_resolve(page):
    broken_links = [
        f"{path}#{anchor}"
        for path, anchor in list_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken_links == []


def test_readme_links_to_every_page():
    linked_paths = {path for path, _ in list_links(ROOT / "README.md")}
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} - linked_paths == set()


def test_paths_named_in_source_and_manual_exist():
    patterns = ("app/**/*.py", "app/**/*.toml", "app/**/*.js", "benchmarks/**/*.py", "Dockerfile", "*.yml", "Makefile")
    files = [*PAGES, *(file for pattern in patterns for file in ROOT.glob(pattern))]
    named_paths = {
        path
        for file in files
        for path in re.findall(
            r"(?<![\w/])(?:docs|app|tests)/[\w/-]+\.(?:md|py|sh)\b", file.read_text(encoding="utf-8")
        )
    }
    assert "docs/reference/recipes.md" in named_paths
    assert {path for path in named_paths if not (ROOT / path).exists()} == set()
