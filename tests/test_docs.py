"""The manual's examples run, and its links lead somewhere.

A page is a notebook. Its cells are the blocks marked `python`, and those that start with a magic.
"""

import re
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    return MarkdownIt("js-default").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    headings = [text.content for mark, text in zip(found, found[1:]) if mark.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_examples_run(page, shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in tokens(page):
        if block.type == "fence" and (block.info == "python" or block.content.startswith("%")):
            outcome = shell.run_cell(block.content)
            error = outcome.error_before_exec or outcome.error_in_exec
            assert error is None, f"{page.name}, line {block.map[0] + 1}"


@each_page
def test_relative_links_resolve(page):
    parts = (part for block in tokens(page) for part in block.children or ())
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        if not re.match(r"\w+:", link):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text(encoding="utf-8").partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []
