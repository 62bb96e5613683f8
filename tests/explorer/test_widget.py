import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.api.kernel import stored_inputs
from sparsenb.explorer import drawing, measuring, runner
from sparsenb.explorer.format_menu import format_menu
from sparsenb.explorer.kernel_session import kernel_session
from sparsenb.explorer.pages import Page
from sparsenb.explorer.session import snapshot
from sparsenb.explorer.widget import Explorer
from tests.views.pictures import words
from tests.widgets import OPEN_WIDGETS

SPMV = "y(i) = A(i,j) * x(j)"
ENDLESS = "w(i) = sum[j](sin(u(i) * u(j)))"  # on a million elements, it takes hours


def is_shown(control):
    return control.layout.display is None


@pytest.fixture(autouse=True)
def live(monkeypatch):
    monkeypatch.delenv("SPARSENB_DISPLAY", raising=False)
    yield
    runner.cancel_all()


@pytest.fixture
def inputs():
    return {"A": sparse.csr_array([[1.0, 0, 2], [0, 3, 0]]), "x": np.array([1.0, 10, 100])}


def test_it_keeps_the_inputs_from_before(inputs):
    y = np.ones(2)
    explorer = snb.kernel("y(i) += A(i,j) * x(j)").explore(**inputs, y=y)
    inputs["A"].data[:], inputs["x"][:] = 7, 7
    explorer.controls["strategy"].value = "any-storage-any-loop"
    explorer.controls["format A"].value = "coo"
    assert explorer.session.ready()().tolist() == [202, 31]
    assert y.tolist() == [1, 1] and runner.wait(60)
    assert "agrees" in explorer.status.value


def test_inputs_too_large_to_copy_are_shared_and_named(inputs, monkeypatch):
    monkeypatch.setattr("sparsenb.explorer.session.MOST_COPIED", 30)
    kept, (remark,) = snapshot(inputs)
    assert kept["A"] is inputs["A"] and not np.shares_memory(kept["x"], inputs["x"])
    assert "`A`" in remark and "`x`" not in remark


def test_a_refused_choice_shows_its_error_and_is_undone():
    explorer = snb.kernel(SPMV, tile={"j": 2}).explore()
    explorer.controls["format A"].value = "csr"
    assert "cannot be tiled" in explorer.problem.value
    assert explorer.controls["format A"].value == "dense"
    explorer.controls["strategy"].value = "none"
    assert not explorer.problem.value and 'data-strategy="none"' in explorer.body.value


def test_an_endless_run_can_be_cancelled_and_the_controls_work_meanwhile():
    explorer = snb.kernel(ENDLESS).explore(u=np.ones(10**6))
    explorer.controls["strategy"].value = "none"
    assert 'data-strategy="none"' in explorer.body.value
    explorer.run_button.click()
    assert is_shown(explorer.cancel_button) and not is_shown(explorer.run_button)
    explorer.cancel_button.click()
    assert runner.wait(10) and explorer.outcome is None
    assert "Cancelled" in explorer.status.value
    assert is_shown(explorer.run_button) and not is_shown(explorer.cancel_button)


def test_a_run_that_passes_its_limit_says_so(monkeypatch):
    monkeypatch.setattr(measuring, "LIMIT", 0.05)
    explorer = snb.kernel(ENDLESS).explore(u=np.ones(10**6))
    assert runner.wait(60) and "over 0.05 s" in explorer.status.value
    assert is_shown(explorer.run_button)


def test_reduce_does_not_wait_for_an_endless_earlier_statement():
    explorer = snb.kernel(f"{ENDLESS}\nt = w(i)", strategy=4).explore(u=np.ones(10**6))
    explorer.views.value = "Reduce"
    assert "They are running" in explorer.body.value and "scf.reduce" in explorer.body.value
    runner.cancel_all()
    assert "They were cancelled" in explorer.body.value


def test_reduce_gets_a_quick_earlier_statement_from_the_runner():
    explorer = snb.kernel("w(i) = 2 * u(i)\nt = w(i)", strategy=4).explore(u=np.arange(8.0))
    explorer.views.value = "Reduce"
    assert runner.wait(60) and ">56<" in explorer.body.value


GRAPH = np.array([[0, 2, np.inf, np.inf], [np.inf, 0, 3, 9], [1, np.inf, 0, 4], [np.inf] * 4])
EDGES = sparse.coo_array((GRAPH[np.inf > GRAPH], np.nonzero(np.inf > GRAPH)), (4, 4))


@pytest.mark.parametrize(
    ("declared", "formats", "graph"),
    [
        ("", {}, snb.Tensor(GRAPH, "csr fill=inf")),
        ("A: csr fill=inf", {}, EDGES),
        ("", {"A": "csr fill=inf"}, EDGES),
    ],
    ids=["the operand's", "declared", "in formats"],
)
def test_no_format_in_the_menu_changes_the_fill(declared, formats, graph):
    kernel = snb.kernel(f"{declared}\ny(i) = min[j](A(i,j) + x(j))", formats=formats)
    x = np.array([5.0, 1, 7, 2])
    session = kernel_session(kernel, stored_inputs({"A": graph, "x": x}))
    (menu,) = (choice for choice in session.choices() if choice.name == "format A")
    assert menu.value == "csr"
    for name in ("dense", "coo", "bsr(2,2)"):
        session = session.choose(menu.name, menu.options[name])
        np.testing.assert_array_equal(session.ready()(), (GRAPH + x).min(axis=1))


@pytest.mark.parametrize(
    ("matrix", "blocks"),
    [
        (sparse.eye_array(24), ["2,2", "3,3", "4,4"]),
        (sparse.block_diag([sparse.coo_array(np.ones((6, 6)))] * 4), ["2,2", "3,3", "4,4", "6,6"]),
        (sparse.block_diag([sparse.coo_array(np.ones((3, 5)))] * 7), ["3,5", "7,7"]),
        (sparse.eye_array(11), []),
    ],
)
def test_the_menu_offers_blocks_that_suit_the_matrix(matrix, blocks):
    menu = format_menu(snb.Tensor(matrix, "csr").stored)
    assert [name[4:-1] for name in menu if name.startswith("bsr")] == blocks


@pytest.mark.parametrize("broken", ["loops_view", "lattice_view", "storage_view", "header"])
def test_a_view_that_fails_costs_one_line(inputs, broken, monkeypatch):
    def fail(*_):
        raise OSError("no <font>\nand a second line")

    monkeypatch.setattr(drawing, broken, fail)
    explorer = snb.kernel(SPMV).explore(**inputs)
    shown = [explorer.header.value]
    for view in explorer.views.options:
        explorer.views.value = view
        shown.append(explorer.body.value)
    line = "could not be drawn. OSError: no &lt;font&gt;</div>"
    assert sum(line in html for html in shown) == 1
    page = Page(explorer.session, None).html
    assert line in page and "scf.parallel" in page


def test_one_thread_is_not_called_threads(inputs):
    explorer = snb.kernel(SPMV, strategy=4, threads=1).explore(**inputs)
    assert "one thread" in explorer.body.value and ">threads<" not in explorer.body.value
    assert "threads take" not in repr(explorer)
    fill = snb.loops("def f(a):\n  for i in range(len(a)):\n    a[i] = i", threads=1)
    assert "no other thread" in fill.explore().body.value


def test_bulky_strategies_are_compiled_only_on_request(inputs, monkeypatch):
    monkeypatch.setattr("sparsenb.explorer.session._BULKY", 0)
    explorer = snb.kernel(SPMV).explore(**inputs)
    assert runner.wait(60)
    html = explorer._page().html
    assert 'data-strategy="auto"' in html and "dense-outer-loop" not in html
    assert explorer.outcome.agrees is None and explorer.run_button.layout.display is None


def test_a_wrong_result_would_be_reported(inputs):
    session = kernel_session(snb.kernel(SPMV), inputs)
    assert measuring.measure(session, (np.array([201.0, 31.0]), 1e-6)).agrees is False


def test_closing_it_closes_every_part(inputs):
    before = set(OPEN_WIDGETS)
    explorer = snb.kernel(SPMV).explore(**inputs)
    for view in explorer.views.options:
        explorer.views.value = view
    explorer.close()
    assert set(OPEN_WIDGETS) == before


def test_loops_run_on_copies():
    doubled = snb.loops("def f(a, *, by):\n  for i in range(len(a)):\n    a[i] *= by")
    a = np.ones(5)
    explorer = doubled.explore(a, by=2.0)
    explorer.controls["max_nested"].value = 0
    explorer.controls["max_nested"].value = "any"
    assert runner.wait(60)
    assert "agrees" in explorer.status.value and a.tolist() == [1] * 5


def test_the_buttons_show_that_nesting_is_not_capped():
    explorer = snb.loops("def f(a):\n  for i in range(len(a)):\n    a[i] = 0").explore()
    buttons = explorer.controls["max_nested"]
    assert buttons.label == "any"
    for index, cap in ((1, 0), (0, None)):
        buttons.index = index
        assert buttons.index == index and explorer.session.loops.options.max_nested == cap


def test_the_time_of_the_cells_own_call_is_marked_as_such(monkeypatch):
    session = kernel_session(snb.kernel("t = u(i)"), {"u": np.ones(3)})
    monkeypatch.setattr(measuring, "outcomes", lambda *_: iter(()))
    explorer = Explorer(session, first=(3.0, 0.25))
    assert runner.wait(10) and "First call only · 250 ms" in words(explorer.status.value)


def test_a_doubtful_check_says_what_was_compared():
    source = "def f(a):\n  s = 0.0\n  for i in range(len(a)):\n    s += a[i]\n  return s"
    loops = snb.loops(source, parallel_reductions=True)
    explorer = loops.explore(np.full(10**6, 0.1, np.float32))
    assert runner.wait(60)
    assert "against 100958.34 in a sequential run" in explorer.outcome.note
