"""A long run leaves the notebook usable, and a narrow or dark window leaves everything legible."""

import re

import pytest
from playwright.sync_api import expect
from scipy import sparse

import sparsenb as snb
from sparsenb.explorer.kernel_session import kernel_session
from sparsenb.explorer.pages import Page

pytestmark = pytest.mark.xdist_group("browser")

ENDLESS = "w(i) = sum[j](sin(u(i) * u(j)))"  # on a million elements, it takes hours
CELLS = [
    "%load_ext sparsenb\nimport numpy as np\nu = np.ones(10**6)",
    "%%sparse -s 4\nweights, others: csr\ny(i) = (weights(i,j) + others(i,j)) * x(j) * z(j)",
    """%%loops --parallel-reductions
def sweep(a, n):
    total = 0.0
    for i in range(1, n):
        a[i] = a[i - 1] + 1
    for i in range(n):
        total += a[i]
    return total""",
    f"%%sparse --no-run\n{ENDLESS}",
    f"%%sparse\n{ENDLESS}",
]
KERNEL, LOOPS, UNRUN, LONG = 1, 2, 3, 4

# Visible text that is under 10 px, or that sticks out of its box with no way to scroll to it.
OUT_OF_REACH = """root => {
    const faults = [], walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    const range = document.createRange();
    for (let text; text = walker.nextNode();) {
        const parent = text.parentElement;
        range.selectNodeContents(text);
        const {left, right, width} = range.getBoundingClientRect();
        if (!text.data.trim() || !width || !parent.checkVisibility()) continue;
        const size = parseFloat(getComputedStyle(parent).fontSize);
        if (size * (parent.getScreenCTM?.().a ?? 1) < 9.99) faults.push(`small: ${text.data}`);
        for (let box = parent; box != root.parentElement; box = box.parentElement) {
            const overflow = getComputedStyle(box).overflowX, edges = box.getBoundingClientRect();
            if (["auto", "scroll"].includes(overflow) && edges.right <= innerWidth) break;
            const end = box == root ? Math.min(edges.right, innerWidth) : edges.right;
            const clips = overflow != "visible" || box == root;
            if (clips && (left < edges.left - 1 || right > end + 1)) {
                faults.push(`cut off: ${text.data}`);
                break;
            }
        }
    }
    return faults;
}"""


@pytest.fixture(scope="module")
def notebook(lab):
    opened = lab.open("reach", CELLS, width=900, height=2000)
    for number in range(LONG):
        opened.run(number)
    yield opened
    opened.page.close()


def test_the_kernel_answers_during_a_run_and_cancel_ends_it(notebook):
    explorer = notebook.explorer(UNRUN)
    explorer.press("Run")
    expect(explorer.status).to_contain_text("Timing")
    explorer.open("Code")
    expect(explorer.status).to_contain_text("Timing")
    explorer.press("Cancel")
    expect(explorer.status).to_contain_text("Cancelled")
    expect(explorer.root.get_by_role("button", name="Cancel")).to_be_hidden()
    explorer.press("Run")
    expect(explorer.status).to_contain_text("Timing")
    notebook.run(0)
    expect(explorer.status).to_contain_text("another cell")


def test_a_long_cell_shows_progress_and_an_interrupt_is_one_line(notebook):
    notebook.select(LONG)
    notebook.page.keyboard.press("Control+Enter")
    output = notebook.cell(LONG).locator(".jp-OutputArea")
    expect(output).to_contain_text(re.compile(r"Running… \d+ s"))
    notebook.command("notebook:interrupt-kernel")
    expect(output).to_have_text("Interrupted while running. Nothing was assigned.")


def brightness(element, property):
    colour = element.evaluate("(e, property) => getComputedStyle(e)[property]", property)
    return sum(map(float, re.findall(r"[\d.]+", colour)[:3])) / 765


def test_text_is_light_on_dark_in_vs_code(notebook):
    """VS Code marks the body, leaves Jupyter's colours light, and paints white behind widgets."""
    root = notebook.explorer(KERNEL).root
    root.evaluate("e => e.parentElement.classList.add('cell-output-ipywidget-background')")
    notebook.page.add_style_tag(
        content=".cell-output-ipywidget-background { background: white !important }"
    )
    notebook.page.evaluate("document.body.classList.add('vscode-dark')")
    menu = root.locator("select").first
    assert max(brightness(ground, "backgroundColor") for ground in (root, menu)) < 0.2
    for text in (menu, root.locator(".snb-verdict"), root.get_by_role("button", name="none")):
        assert brightness(text, "color") > 0.8
    notebook.page.evaluate("document.body.classList.remove('vscode-dark')")


def assert_in_reach(notebook, root, view):
    expect(root.locator(".snb-error")).to_have_count(0)
    for width in (390, 900):
        notebook.page.set_viewport_size({"width": width, "height": 2000})
        expect(notebook.page.locator("#jp-top-panel")).to_have_js_property("offsetWidth", width)
        faults = root.evaluate(OUT_OF_REACH)
        assert not faults, f"{view} at {width} px: {faults}"


@pytest.mark.parametrize("number", [KERNEL, LOOPS])
def test_nothing_is_cut_off_in_the_widget(notebook, number):
    explorer = notebook.explorer(number)
    for view in explorer.root.locator(".snb-tabs button").all_inner_texts():
        explorer.open(view.strip())
        assert_in_reach(notebook, explorer.root, view)


def test_text_that_is_cut_off_would_be_noticed(browser):
    page = browser.new_page()
    page.set_content(
        '<div style="width: 9px; overflow: hidden">wide</div><p style="font-size: 9px">a'
    )
    assert page.locator("body").evaluate(OUT_OF_REACH) == ["cut off: wide", "small: a"]
    page.close()


def test_nothing_is_cut_off_in_the_saved_page(notebook):
    notebook.session("restartKernel")
    for saved in map(notebook.saved_page, (KERNEL, LOOPS)):
        for tab in saved.locator(".snb-views label").all():
            tab.click()
            assert_in_reach(notebook, saved, tab.inner_text())


def test_words_in_place_of_cells_fit_their_figure(browser):
    matrix = sparse.csr_array((0, 7))
    page = browser.new_page()
    page.set_content(str(Page(kernel_session(snb.kernel("t = A(i,j)"), {"A": matrix}), None).html))
    page.get_by_text("Storage", exact=True).click()
    assert page.locator("body").evaluate(OUT_OF_REACH) == []
    page.close()
