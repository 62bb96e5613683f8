"""The site in a browser, with scripts off."""

import re

import nbformat
from playwright.sync_api import expect

from notebooks.publishing import __main__ as command
from notebooks.publishing.running import executed, read, tutorials
from notebooks.publishing.site import write_index, write_page
from tests.browser.lab import chromium

# What is too wide for its place, and cannot be scrolled to.
HIDDEN = """() => [...document.querySelectorAll("html, body *")]
    .filter(e => e.clientWidth > 2 && e.scrollWidth > e.clientWidth + 1)
    .filter(e => !e.parentElement || /hidden|clip/.test(getComputedStyle(e).overflowX))
    .map(e => `${e.tagName} ${e.className}`)"""
WRAPPED_LINES = """pre =>
    Math.round(pre.clientHeight / parseFloat(getComputedStyle(pre).lineHeight))
    - pre.textContent.trimEnd().split("\\n").length"""


def test_the_site_links_up_and_switches_strategies_offline(tmp_path):
    first, second, *_ = paths = tutorials()
    write_page(tmp_path, first, executed(read(first), "static"))
    write_page(tmp_path, second, read(second))
    index = write_index(tmp_path)

    with chromium() as browser:
        page = browser.new_page(java_script_enabled=False, offline=True)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(index.as_uri())
        expect(page.locator(".entry a")).to_have_count(len(paths))
        page.locator(".entry a").first.click()
        expect(page.locator("a[rel=prev]")).to_have_count(0)
        expect(page.get_by_role("link", name="Tutorial 2")).to_have_attribute(
            "href", f"{second.stem}.html"
        )

        explorer = page.locator("form").first
        loops = explorer.locator("[data-view=Loops] > :visible")
        expect(loops).not_to_contain_text("parallel+reduce")
        explorer.get_by_text("any-storage-any-loop", exact=True).first.click()
        expect(loops).to_contain_text("parallel+reduce")

        page.locator("a[rel=next]").first.click()
        expect(page.locator("h1")).to_contain_text("2. ")
        page.locator("a[rel=prev]").last.click()
        expect(page.locator("h1")).to_contain_text("1. ")

    assert all(url.startswith((tmp_path.as_uri(), "data:")) for url in requests)
    assert not any("<script" in path.read_text("utf-8") for path in tmp_path.iterdir())


def test_a_narrow_screen_hides_nothing_and_keeps_printed_tables(tmp_path):
    strategies, tiles = tutorials()[2], tutorials()[5]
    tables = write_page(tmp_path, strategies, read(strategies))
    notebook = read(tiles)
    first = next(n for n, cell in enumerate(notebook.cells) if cell.source.startswith("%%sparse"))
    del notebook.cells[first + 1 :]
    explorers = write_page(tmp_path, tiles, executed(notebook, "static"))

    with chromium() as browser:
        page = browser.new_page(offline=True)
        for width in (390, 900):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(tables.as_uri())
            printed = page.locator(".jp-RenderedText pre").all()
            assert {pre.evaluate(WRAPPED_LINES) for pre in printed} == {0}
            assert not page.evaluate(HIDDEN)

            page.goto(explorers.as_uri())
            for view in ("Lattice", "Reduce", "Compare", "Storage", "Code", "Loops"):
                page.locator("form").first.get_by_text(view, exact=True).first.click()
                assert not page.evaluate(HIDDEN), (width, view)


def test_printed_mlir_is_highlighted(tmp_path):
    path = tutorials()[3]  # its code cells have no `scf.parallel`, but it prints one
    page = write_page(tmp_path, path, read(path)).read_text("utf-8")
    assert '<span class="k">scf.parallel</span>' in page


def test_building_one_tutorial_leaves_no_dead_link(tmp_path, monkeypatch):
    for number in (1, 2, 3):
        opening = nbformat.v4.new_markdown_cell("# A title\n\n**Why?**\n\n[First](01-a.ipynb)")
        nbformat.write(nbformat.v4.new_notebook(cells=[opening]), tmp_path / f"0{number}-a.ipynb")
    runs = []
    monkeypatch.setattr("notebooks.publishing.running.FOLDER", tmp_path)
    monkeypatch.setattr(command, "SITE", site := tmp_path / "site")
    monkeypatch.setattr(command, "executed", lambda notebook, form: runs.append(form) or notebook)
    monkeypatch.setattr("sys.argv", ["tutorials", "2"])

    command.main()
    pages = [page.read_text("utf-8") for page in site.iterdir()]
    links = {link for page in pages for link in re.findall(r'<a [^>]*href="([^"]*)"', page)}
    assert links == {page.name for page in site.iterdir()} and len(links) == 4
    assert runs.count("plain") == 1

    runs.clear()
    command.main()
    assert runs == ["plain", "static"]
