import numpy as np
import pytest
from ipywidgets.widgets.widget import _instances
from scipy import sparse

import sparsenb as snb
from sparsenb.explorer import comparison, measuring, snapshot, widget
from sparsenb.explorer.kernel_session import kernel_session

SPMV = "y(i) = A(i,j) * x(j)"


@pytest.fixture(autouse=True)
def live(monkeypatch):
    monkeypatch.delenv("SPARSENB_DISPLAY", raising=False)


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
    assert y.tolist() == [1, 1]
    assert "agrees" in explorer.status.value


def test_inputs_too_large_to_copy_are_shared_and_named(inputs, monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_COPIED", 30)
    kept, (remark,) = snapshot.snapshot(inputs)
    assert kept["A"] is inputs["A"] and not np.shares_memory(kept["x"], inputs["x"])
    assert "`A`" in remark and "`x`" not in remark


def test_a_refused_choice_shows_its_error_and_is_undone():
    explorer = snb.kernel(SPMV, tile={"j": 2}).explore()
    explorer.controls["format A"].value = "csr"
    assert "cannot be tiled" in explorer.problem.value
    assert explorer.controls["format A"].value == "dense"
    explorer.controls["strategy"].value = "none"
    assert not explorer.problem.value and 'data-strategy="none"' in explorer.body.value


def test_a_slow_kernel_waits_for_the_run_button(inputs, monkeypatch):
    for module in (measuring, widget):
        monkeypatch.setattr(module, "SLOW", 0)
    explorer = snb.kernel(SPMV).explore(**inputs)
    assert explorer.outcome.agrees is None and "agrees" not in explorer.status.value
    explorer.controls["strategy"].value = "dense-outer-loop"
    assert explorer.outcome is None and explorer.run_button.layout.display is None
    explorer.run_button.click()
    assert explorer.outcome.agrees


def test_bulky_strategies_are_compiled_only_on_request(inputs, monkeypatch):
    monkeypatch.setattr("sparsenb.explorer.session._BULKY", 0)
    explorer = snb.kernel(SPMV).explore(**inputs)
    html = explorer._page().html
    assert 'data-strategy="auto"' in html and "dense-outer-loop" not in html
    assert explorer.outcome.agrees is None and explorer.run_button.layout.display is None


def test_a_wrong_result_would_be_reported(inputs):
    session = kernel_session(snb.kernel(SPMV), inputs)
    assert measuring.measure(session, (np.array([201.0, 31.0]), 1e-6)).agrees is False


def test_closing_it_closes_every_part(inputs):
    before = set(_instances)
    explorer = snb.kernel(SPMV).explore(**inputs)
    for view in explorer.views.options:
        explorer.views.value = view
    explorer.close()
    assert set(_instances) == before


@pytest.mark.parametrize("statement", comparison._SCIPY)
def test_scipy_is_timed_on_the_same_operation(statement):
    kernel, rng = snb.kernel(statement), np.random.default_rng(0)
    inputs = {
        name: sparse.random_array((5, 5), density=0.5, format="csr", rng=rng)
        if kernel.program.rank(name) == 2
        else rng.random(5)
        for name in kernel.program.inputs
    }
    theirs, ours = comparison.scipy_call(kernel_session(kernel, inputs))(), kernel(**inputs)
    assert abs(theirs - ours).max() < 1e-12


def test_formats_are_timed_apart_from_their_conversions(inputs, monkeypatch):
    monkeypatch.setattr(comparison, "_BUDGET", 0)
    session = kernel_session(snb.kernel(SPMV), inputs)
    roles = [(t.name, t.role) for found in comparison.timings(session, "x") for t in found]
    assert roles == [
        ("x: dense", "kernel"),
        ("x: compressed", "kernel"),
        ("converting to it", "conversion"),
        ("SciPy", "peer"),
    ]


def test_loops_run_on_copies():
    doubled = snb.loops("def f(a, *, by):\n  for i in range(len(a)):\n    a[i] *= by")
    a = np.ones(5)
    explorer = doubled.explore(a, by=2.0)
    explorer.controls["max_nested"].value = 0
    explorer.controls["max_nested"].value = None
    assert "agrees" in explorer.status.value and a.tolist() == [1] * 5
