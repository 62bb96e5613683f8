"""Step, Storage and Code in real JupyterLab, on a laptop's screen."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("browser")

SCREEN = {"width": 1366, "height": 650}  # what a browser leaves of 1366×768
CELLS = [
    """%load_ext sparsenb
import numpy as np
from scipy import sparse
A, B, D = (sparse.random_array((8, 8), density=19 / 64, format="csr", rng=n) for n in range(3))
x = np.linspace(1, 2, 8)""",
    "%%sparse --as kernel\nC(i,j) = A(i,k) * B(k,j) + D(i,j) * x(j)",
]


@pytest.fixture(scope="module")
def notebook(lab):
    opened = lab.open("data", CELLS, **SCREEN)
    opened.run_all()
    yield opened
    opened.page.close()


@pytest.mark.parametrize("width", [1366, 900])
def test_every_tensor_is_in_sight_of_next(notebook, width):
    notebook.page.set_viewport_size(SCREEN | {"width": width})
    explorer = notebook.explorer(1)
    explorer.open("Step")
    explorer.press("End")
    expect(explorer.body).to_contain_text("Done.")
    explorer.press("Back")
    expect(explorer.body.locator(".snb-program")).to_be_visible()
    button = explorer.root.get_by_role("button", name="Next", exact=True)
    button.evaluate("button => button.scrollIntoView()")
    for name in "DxC":
        figure = explorer.body.get_by_role("img", name=name, exact=True)
        expect(figure).to_be_in_viewport(ratio=0.99)


def test_the_end_key_reaches_the_last_step_of_each_trace(notebook):
    explorer = notebook.explorer(1)
    explorer.open("Step")
    for strategy in ("none", "auto"):
        explorer.choose(strategy)
        expect(explorer.body).to_contain_text(re.compile(r"Step 1 of \d{3}"))
        explorer.root.locator(".noUi-handle").press("End")
        expect(explorer.body).to_contain_text(re.compile(r"Step (\d+) of \1\. Done"))


def test_digits_keep_their_size_in_a_narrow_window(notebook):
    notebook.page.set_viewport_size(SCREEN | {"width": 900})
    explorer = notebook.explorer(1)
    explorer.open("Storage")
    sizes = explorer.body.locator("svg text").evaluate_all(
        "all => all.map(t => parseFloat(getComputedStyle(t).fontSize) * t.getScreenCTM().a)"
    )
    assert min(sizes) >= 10
    for frame in explorer.body.locator(".snb-frame").all():
        assert frame.evaluate("frame => frame.scrollWidth <= frame.clientWidth")


def test_copy_and_download_give_the_text_without_its_marks(notebook):
    page, explorer, stage = notebook.page, notebook.explorer(1), "lowered"
    page.context.grant_permissions(["clipboard-read"])
    explorer.open("Code")
    explorer.root.get_by_label("mark changes").check()
    explorer.press(stage)
    expect(explorer.body.locator(f"[data-stage={stage}]")).to_be_visible()
    assert explorer.body.locator("[data-removed]").count()
    explained = f"kernel.explain(A=A, B=B, D=D, x=x).text({stage!r}).splitlines()"
    expected = bytes.fromhex(notebook.evaluate(f"'\\n'.join({explained}).encode().hex()")[1:-1])
    explorer.press("Copy")
    assert page.evaluate("navigator.clipboard.readText()") == expected.decode() + "\n"
    with page.expect_download() as download:
        explorer.press("Download")
    assert download.value.path().read_bytes() == expected + b"\n"
