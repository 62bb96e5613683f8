"""The explorer in real JupyterLab. One notebook is opened and run once, and the tests share it."""

import re

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

import sparsenb as snb
from sparsenb.views.lattice import lattice_view
from sparsenb.views.markup import page as styled
from sparsenb.views.scene import Scene

pytestmark = pytest.mark.xdist_group("browser")

CELLS = {
    "setup": """%load_ext sparsenb
import ipywidgets, numpy as np
from scipy import sparse
A = sparse.csr_array(np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [3, 4, 0, 5], [0, 0, 6, 0]]))
M, x = A.tocsc(), np.array([1.0, 10, 100, 1000])
count = lambda: len(ipywidgets.widgets.widget._instances)""",
    "spmv": "%%sparse\ny(i) = A(i,j) * x(j)  # <img src=x onerror='window.hacked=1'> $a$ {b}",
    "sum": "%%sparse -s none\na, b: compressed\nd: dense\nd(i) = a(i) + b(i)",
    "csc": "%%sparse -s dense-outer-loop\nz(i) = M(i,j) * x(j)",
    "loops": """%%loops
def sweep(a):
    s = 0.0
    for i in range(1, len(a)):
        a[i] = a[i - 1] + 1
    for i in range(len(a)):
        s += a[i]
    return s""",
    "error": "%%sparse\nw(i) = A(i,j) * xx(j)",
    "after": "reached = True",
}
NUMBERS = {name: number for number, name in enumerate(CELLS)}
LIT = "rgb(255, 233, 138)"


@pytest.fixture(scope="module")
def notebook(lab):
    opened = lab.open("explorer", list(CELLS.values()), width=900, height=1400)
    opened.run_all()
    yield opened
    opened.page.close()


@pytest.fixture(scope="module")
def saved(lab, notebook):
    """The notebook as it is on disk, with no widget state."""
    notebook.command("docmanager:save")
    return nbformat.read(lab.root / "explorer.ipynb", 4)


def kinds(place):
    return place.locator(".snb-box:visible").evaluate_all("all => all.map(b => b.dataset.kind)")


def lit_loops_and_cases(place):
    script = "(all, lit) => all.filter(e => getComputedStyle(e).backgroundColor == lit)"
    lines = place.locator(".snb-head:visible, .snb-case:visible")
    return lines.evaluate_all(f"{script}.map(e => e.textContent.trim())", LIT)


def assert_hovering_links(place):
    point = place.locator(".snb-point:visible", has_text="{b}")
    point.hover()
    assert lit_loops_and_cases(place) == ["elif i_b == i:  # {b}", "for pb in pb .. end_b:"]
    terms = place.locator(".snb-statement .snb-term")
    expect(terms.filter(has_text="b(i)")).to_have_css("background-color", LIT)
    expect(terms.filter(has_text="a(i)")).not_to_have_css("background-color", LIT)
    place.locator(".snb-head:visible", has_text="for pa").hover()
    other = place.locator(".snb-point:visible", has_text="{a}")
    expect(other.locator("rect")).to_have_css("fill", LIT)
    expect(point.locator("rect")).not_to_have_css("fill", LIT)


def test_a_toggle_makes_a_reduce_block(notebook):
    explorer = notebook.explorer(NUMBERS["spmv"])
    expect(explorer.body).to_contain_text("writes its own y[i]")
    assert notebook.evaluate("y.tolist()") == "[201.0, 0.0, 5043.0, 600.0]"
    notebook.evaluate("globals().update(y='untouched')")
    explorer.choose("any-storage-any-loop")
    assert kinds(explorer.body) == ["parallel", "parallel+reduce"]
    expect(explorer.status).to_contain_text(
        re.compile(r"agrees with a sequential run ·\s+[\d.]+ .?s")
    )
    explorer.open("Reduce")
    expect(explorer.body).to_contain_text("scf.reduce(")
    expect(explorer.body.locator(".snb-partial").last).to_have_text("5043")
    expect(explorer.body.locator(".snb-partials text").last).to_have_text("y[2]")
    assert notebook.evaluate("y") == "'untouched'"
    expect(notebook.explorer(NUMBERS["sum"]).body.locator("[data-strategy=none]")).to_be_visible()
    assert notebook.page.evaluate("window.hacked") is None


def test_the_menus_replan_and_the_cell_line_follows(notebook):
    explorer = notebook.explorer(NUMBERS["spmv"])
    explorer.open("Loops")
    explorer.choose("dense-outer-loop")
    explorer.pick("A", "csc")
    expect(explorer.body).to_contain_text("different values of j write the same y[i]")
    explorer.pick("vectorize", "none")
    explorer.pick("threads", "1")
    line = r"%%sparse --strategy dense-outer-loop --vectorize none( --threads 1)?\s+A: csc"
    expect(explorer.root.locator(".snb-cell-line")).to_contain_text(re.compile(line))
    explorer.pick("A", "csr")
    expect(explorer.root.locator(".snb-header")).to_contain_text("A csr 4×4, 6 stored")


def test_the_keyboard_works_the_toggles(notebook):
    explorer = notebook.explorer(NUMBERS["spmv"])
    explorer.root.get_by_role("button", name="auto", exact=True).focus()
    notebook.page.keyboard.press("Tab")
    notebook.page.keyboard.press("Space")
    expect(explorer.body.locator("[data-strategy=none]")).to_be_visible()


def test_compare_and_code(notebook):
    explorer = notebook.explorer(NUMBERS["spmv"])
    explorer.open("Compare")
    expect(explorer.body.locator(".snb-variant").last).to_contain_text("parallel+reduce")
    explorer.press("Measure")
    measured = explorer.root.locator(".snb-measured-area")
    expect(measured.locator(".snb-timing")).to_have_count(7)
    expect(measured.locator(".snb-timing").last).to_contain_text("SciPy")
    explorer.press("Timeline")
    expect(measured.locator(".snb-lane").first).to_contain_text("thread 0")
    explorer.pick("vary", "the format of A")
    expect(explorer.body).to_contain_text("A: dcsc")
    explorer.choose("dense-outer-loop")
    explorer.open("Code")
    explorer.root.get_by_label("mark changes").check()
    expect(explorer.body.locator(".snb-good", has_text="scf.parallel")).to_have_count(1)
    explorer.press("cfg")
    expect(explorer.body.locator(".snb-block:visible").first).to_be_visible()
    explorer.press("assembly")
    expect(explorer.body).to_contain_text(".text")


def test_a_hovered_point_lights_its_loop_case_and_terms(notebook):
    explorer = notebook.explorer(NUMBERS["sum"])
    expect(explorer.root).to_contain_text("sample data")
    explorer.open("Lattice")
    assert_hovering_links(explorer.root)


def test_with_four_operands_a_hovered_points_loop_is_in_sight(browser):
    kernel = snb.kernel("a, b, c, d: compressed\nz(i) = a(i) + b(i) + c(i) + d(i)", strategy=0)
    page = browser.new_page(viewport={"width": 900, "height": 600})
    page.set_content(
        str(styled(lattice_view(Scene(kernel.explain())), "views", "drawing", "loops", "lattice"))
    )
    for name, head in {"{b, d}": "while pb < end_b and pd < end_d:", "{c}": "for pc in"}.items():
        page.locator(".snb-point", has_text=name).hover()
        loop = page.locator(".snb-point-loops > :visible").last
        expect(loop).to_contain_text(head)
        expect(loop).to_be_in_viewport(ratio=1)
    page.close()


def test_the_stepper_ends_at_the_result(notebook):
    explorer = notebook.explorer(NUMBERS["csc"])
    expect(explorer.body.locator(".snb-schedule .snb-lost").first).to_be_visible()
    explorer.open("Step")
    first = explorer.body.inner_text()
    explorer.press("Next")
    expect(explorer.body).not_to_have_text(first, use_inner_text=True)
    explorer.root.locator(".noUi-handle").press("End")
    expect(explorer.body).to_contain_text("Done.")
    assert {"201", "5043", "600"} <= set(explorer.body.locator("svg text").all_text_contents())


def test_a_hovered_term_lights_its_storage(notebook):
    explorer = notebook.explorer(NUMBERS["csc"])
    explorer.open("Storage")
    explorer.root.locator(".snb-statement .snb-term", has_text="M(i,j)").hover()
    matrix, vector = (explorer.body.locator(f"[data-tensor={name}] .snb-stored") for name in "Mx")
    expect(matrix).to_have_css("background-color", LIT)
    expect(vector).not_to_have_css("background-color", LIT)


def test_loops_toggles_and_arrows(notebook):
    explorer = notebook.explorer(NUMBERS["loops"])
    expect(explorer.body).to_contain_text("No loop is parallel")
    explorer.press("on")
    expect(explorer.body).to_contain_text("1 of 2 loops is parallel")
    explorer.open("Dependences")
    arrows = explorer.body.locator(".snb-dependence")  # on a sample of six elements
    expect(arrows.filter(has_text="a[")).to_have_count(4)
    expect(arrows.filter(has_text="s: flow")).to_have_count(5)
    explorer.press("0")
    expect(explorer.root.locator(".snb-cell-line")).to_contain_text("--max-nested 0")
    assert notebook.evaluate("float(sweep(np.zeros(4)))") == "6.0"


def test_an_error_is_short_and_stops_run_all(notebook):
    output = notebook.cell(NUMBERS["error"]).locator(".jp-OutputArea")
    expect(output).to_contain_text("Did you mean `x`?")
    assert "sparsenb/" not in output.inner_text()
    assert notebook.evaluate("'reached' in globals() or 'w' in globals()") == "False"


def test_running_a_cell_again_leaves_no_widgets_behind(notebook):
    notebook.run(NUMBERS["csc"])
    before = notebook.evaluate("count()")
    notebook.explorer(NUMBERS["csc"]).open("Code")
    notebook.run(NUMBERS["csc"])
    assert notebook.evaluate("count()") == before


def test_the_exported_page_works_with_scripts_off(browser, saved):
    page = browser.new_context(java_script_enabled=False, offline=True).new_page()
    page.set_content(HTMLExporter().from_notebook_node(saved)[0])
    spmv, total = page.locator(".snb").nth(0), page.locator(".snb").nth(1)
    spmv.locator("label", has_text="Loops").click()
    total.locator("label", has_text="Loops").click()
    spmv.locator("label", has_text="auto").click()
    assert kinds(spmv) == ["parallel", "for"]
    spmv.get_by_text("any-storage-any-loop", exact=True).first.click()
    assert kinds(spmv) == ["parallel", "parallel+reduce"]
    assert kinds(total) == ["while", "for", "for"]
    spmv.locator("label", has_text="Reduce").click()
    assert "scf.reduce(" in spmv.inner_text()
    total.locator("label", has_text="Lattice").click()
    assert_hovering_links(total)
    expect(page.locator(".snb-fallback:visible")).to_have_count(0)


def test_an_untrusted_notebook_shows_a_picture(lab, saved):
    cell = saved.cells[NUMBERS["spmv"]]
    cell.metadata.pop("trusted", None)
    output = lab.open("untrusted", [cell]).cell(0).locator(".jp-OutputArea")
    expect(output.get_by_role("img", name="The loop nest")).to_be_visible()
    assert output.locator("img").evaluate("image => image.naturalWidth") > 400
    assert "Lattice" not in output.inner_text()
