"""An explorer outlives its cell, its window and its kernel. The tests tell one story, in order."""

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("browser")

CELLS = [
    "%load_ext sparsenb\nimport sparsenb as snb",
    "%%sparse\nA: csr\ny(i) = A(i,j) * x(j)",
    "k = snb.kernel('t = a(i)')\nk.explore()",
    "%%loops\ndef fill(a):\n    for i in range(len(a)):\n        a[i] = i",
    "pass",
]
SPMV, VALUE, LOOPS, LAST = 1, 2, 3, 4


@pytest.fixture(scope="module")
def notebook(lab):
    opened = lab.open("lasting", CELLS, width=900, height=2400)
    opened.run_all()
    explorer = opened.explorer(SPMV)
    explorer.choose("any-storage-any-loop")
    explorer.pick("A", "dcsr")
    explorer.open("Lattice")
    expect(opened.saved_page(SPMV).locator(".snb-header")).to_contain_text("dcsr")
    yield opened
    opened.page.close()


def assert_live(notebook, *numbers):
    for number in numbers:
        expect(notebook.explorer(number).body).to_be_visible()
        expect(notebook.saved_page(number)).to_be_hidden()


def assert_saved(notebook):
    for number in (SPMV, VALUE, LOOPS):
        expect(notebook.saved_page(number).locator(".snb-statement")).to_be_visible()
        expect(notebook.cell(number).locator(".jupyter-widgets:visible")).to_have_count(0)
    assert_last_state_with_switches(notebook.saved_page(SPMV))


def assert_last_state_with_switches(saved):
    expect(saved.locator(".snb-header")).to_contain_text("A dcsr")
    expect(saved.get_by_label("any-storage-any-loop")).to_be_checked()
    expect(saved.locator("[data-view=Lattice]")).to_be_visible()
    saved.locator("label", has_text="Loops").click()
    expect(saved.locator(".snb-box.snb-reduce:visible")).to_have_count(1)
    expect(saved.locator(".snb-verdict:visible code").first).to_have_css("padding-left", "0px")
    expect(saved.locator(".snb-cell-line")).to_be_visible()
    saved.locator("label", has_text="none").click()
    expect(saved.locator(".snb-cell-line")).to_be_hidden()
    expect(saved.locator(".snb-verdict:visible")).to_contain_text("No loop is parallel")


def test_only_the_widget_shows_while_it_is_alive(notebook):
    assert_live(notebook, SPMV, VALUE, LOOPS)


@pytest.mark.parametrize(
    "commands",
    [("cut-cell", "paste-cell-above"), ("delete-cell", "undo-cell-action")],
    ids=["cut and paste", "undo"],
)
def test_a_cell_that_comes_back_still_works(notebook, commands):
    notebook.select(VALUE)
    for command in commands:
        notebook.command(f"notebook:{command}")
    notebook.run(LAST)
    assert_live(notebook, VALUE)
    notebook.explorer(VALUE).open("Code" if "cut-cell" in commands else "Storage")


def test_a_reloaded_window_gets_its_widgets_back(notebook):
    notebook.command("docmanager:save")
    notebook.page.reload()
    notebook.wait_until_ready()
    assert_live(notebook, SPMV, VALUE, LOOPS)
    notebook.explorer(LOOPS).open("Code")


def test_a_restart_leaves_the_last_state(notebook):
    notebook.session("restartKernel")
    assert_saved(notebook)


def test_a_reopened_notebook_shows_the_last_state(lab, notebook):
    notebook.command("docmanager:save")
    notebook.session("shutdown")
    notebook.page.close()
    reopened = lab.reopen("lasting", width=900, height=2400)
    assert_saved(reopened)
    assert "model not found" not in reopened.page.locator(".jp-Notebook").inner_text()
    reopened.page.close()


def test_an_executed_export_works_offline(browser, monkeypatch):
    monkeypatch.delenv("SPARSENB_DISPLAY", raising=False)
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    NotebookClient(notebook).execute()
    assert "widgets" in notebook.metadata
    context = browser.new_context(offline=True)
    page = context.new_page()
    page.set_content(HTMLExporter().from_notebook_node(notebook)[0])
    expect(page.locator(".snb-statement:visible")).to_have_count(3)
    spmv = page.locator(".snb-saved").first
    spmv.locator("label", has_text="any-storage-any-loop").click()
    expect(spmv.locator(".snb-box.snb-reduce:visible")).to_have_count(1)
    context.close()
