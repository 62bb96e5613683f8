import threading

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.explorer import comparison, drawing, measuring, runner
from sparsenb.explorer.kernel_session import kernel_session
from sparsenb.views.compare import Timing, chart_rows
from sparsenb.views.numerals import duration
from tests.explorer.test_runner import ENDLESS
from tests.views.pictures import words

SPMV = "y(i) = A(i,j) * x(j)"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.delenv("SPARSENB_DISPLAY", raising=False)
    monkeypatch.setattr(comparison, "_BUDGET", 0)


def random_inputs(kernel, format="csr", size=6):
    rng = np.random.default_rng(0)
    return {
        name: sparse.random_array((size, size), density=0.2, format=format, rng=rng)
        if kernel.program.rank(name) == 2
        else rng.random(size)
        for name in kernel.program.inputs
    }


def compare_panel(explorer):
    assert runner.wait(60)
    explorer.views.value = "Compare"
    return explorer._panels["Compare"]


@pytest.mark.parametrize("statement", comparison._SCIPY)
def test_scipy_is_timed_on_the_same_operation(statement):
    kernel = snb.kernel(statement)
    inputs = random_inputs(kernel)
    calls = dict(comparison.scipy_calls(kernel_session(kernel, inputs)))
    assert list(calls) == ["csr", "csc"]
    assert all(abs(call() - kernel(**inputs)).max() < 1e-12 for call in calls.values())


@pytest.mark.parametrize("given", [sparse.coo_matrix, lambda matrix: matrix.toarray()])
def test_scipy_does_not_follow_the_format_menu(given):
    kernel = snb.kernel(SPMV)
    inputs = random_inputs(kernel)
    session = kernel_session(kernel, inputs | {"A": given(inputs["A"])})
    expected = ["csr", "csc", "coo"] if given is sparse.coo_matrix else ["csr", "csc"]
    for variant in comparison.variants(session, "A")[0].values():
        calls = comparison.scipy_calls(variant.choose("format x", "compressed"))
        operands = [call.args for _, call in calls]
        assert [A.format for A, _ in operands] == expected
        assert all(type(x) is np.ndarray for _, x in operands)


def test_neither_side_is_timed_on_casting_to_a_declared_type():
    kernel = snb.kernel("A: f32\n" + SPMV)
    session = kernel_session(kernel, random_inputs(kernel))
    _, theirs = next(comparison.scipy_calls(session))
    assert session.ready().keywords["A"].dtype == theirs.args[0].dtype == np.float32


def test_formats_are_timed_apart_from_their_conversions():
    kernel = snb.kernel(SPMV)
    found = comparison.timings(kernel_session(kernel, random_inputs(kernel)), "x")
    assert [(t.name, t.role) for t in found] == [
        ("x: dense", "kernel"),
        ("x: compressed", "kernel"),
        ("converting to it", "conversion"),
        ("SciPy", "peer"),
    ]


def test_the_same_code_is_timed_once():
    kernel = snb.kernel("A: dcsr\n" + SPMV)  # no loop is dense, so two strategies do nothing
    found = {
        t.name: t for t in comparison.timings(kernel_session(kernel, random_inputs(kernel)), None)
    }
    for name in ("dense-outer-loop", "dense-any-loop"):
        assert found[name].seconds is found["none"].seconds and "`none`" in found[name].note
    assert found["any-storage-outer-loop"].seconds is not found["none"].seconds


def test_a_slow_strategy_is_stopped_and_the_rest_are_timed(monkeypatch):
    kernel, u = snb.kernel("t = u(i) * v(j)"), np.ones(300_000)
    kernel(u=u, v=u)
    monkeypatch.setattr(measuring, "LIMIT", 0.25)
    found = comparison.timings(kernel_session(kernel, {"u": u, "v": u}), None)
    auto, none = chart_rows([next(found), next(found)])
    assert auto.is_fastest and (none.time, none.is_cut) == ("over 0.25 s", True)


def test_measure_returns_at_once_and_can_be_cancelled(monkeypatch):
    monkeypatch.setattr(measuring, "LIMIT", 0.01)
    panel = compare_panel(snb.kernel(ENDLESS).explore(u=np.ones(3)))
    panel.session.data.given["u"] = np.ones(10**6)
    monkeypatch.setattr(measuring, "LIMIT", 600)
    running = threading.Event()
    panel.measured.observe(lambda change: "timing…" in change.new and running.set(), "value")
    panel.measure.click()
    assert running.wait(60) and panel.cancel.layout.display is None
    panel.cancel.click()
    assert runner.wait(60) and panel.cancel.layout.display == "none"
    assert words(panel.measured.value).count("cancelled") == 6


def test_bars_arrive_one_by_one_and_outlast_a_change_of_strategy():
    kernel = snb.kernel(SPMV)
    explorer = kernel.explore(**random_inputs(kernel))
    panel, bars = compare_panel(explorer), set()
    panel.measured.observe(lambda change: bars.add(change.new.count("snb-track")), "value")
    panel.measure.click()
    assert runner.wait(60) and bars == set(range(8))
    explorer.controls["strategy"].value = "none"
    panel.timeline.click()
    assert runner.wait(60)
    saved = words(explorer._page().html)
    assert "fastest" in saved and "one call of none" in saved
    panel.recorded.value = "auto"
    assert runner.wait(60) and "one call of auto" in words(panel.measured.value)
    explorer.controls["format A"].value = "coo"
    assert panel.measured.value == ""


def test_an_outlier_is_cut_and_the_rest_keep_their_proportions():
    times = {"a": 2.0, "b": 1.0, "c": 900.0, "d": 3.0, "e": 1.0}
    rows = chart_rows([Timing(name, [seconds / 1000]) for name, seconds in times.items()])
    a, b, c, d, _ = rows
    assert [row.is_fastest for row in rows] == [False, True, False, False, True]
    assert (a.length, d.length) == pytest.approx((2 * b.length, 3 * b.length))
    assert 0.8 < d.length < c.length == 1 and c.is_cut and c.ratio == "900×"


def test_durations_round_into_the_next_unit():
    seconds = [0, 4e-7, 9.96e-6, 9.9996e-4, 0.0123, 2]
    assert list(map(duration, seconds)) == ["0.0 µs", "0.4 µs", "10 µs", "1.0 ms", "12 ms", "2.0 s"]


def test_a_note_on_mlir_names_its_loop():
    kernel = snb.kernel("y(j) = A(i,j) * x(i)")
    text = words(drawing.draw_compare(kernel_session(kernel, random_inputs(kernel))))
    assert text.count("i: MLIR 22 makes this loop parallel") == text.count("MLIR 22") > 0


def test_no_mark_is_explained_where_all_choices_are_alike():
    loops = snb.loops("def f(a):\n  for i in range(1, len(a)):\n    a[i] += a[i - 1]")
    text = words(drawing.draw_compare(loops.explore().session))
    assert "Every choice gives the same loops" in text and "◆" not in text
    assert "one level, with reductions" in text
