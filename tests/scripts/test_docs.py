"""The manual's links and paths lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor of each that stays in the checkout."""
    targets = re.findall(r"\]\(([^):]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [((page.parent / (path or page.name)).resolve(), at) for path, _, at in (t.partition("#") for t in targets)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_exist(page):
    assert [(file, at) for file, at in links(page) if not file.exists() or (at and at not in anchors(file))] == []
    paths = re.findall(r"`((?:src|tests|bench|scripts|cmake|deps|examples)/[\w./*-]*)[` ]", prose(page))
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/*.md")) - {file for file, _ in links(ROOT / "README.md")} == set()
