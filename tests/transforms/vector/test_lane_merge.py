"""Merges on vector lanes, on rows that are long, short, empty and skewed."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.backend.native import can_run
from sparsenb.backend.target import TARGETS, current_target
from sparsenb.ir.interpreter.running import Interpreter
from tests.kernels import assert_canonical, dense, interpreted

MERGES = {
    "Z(i,j) = A(i,j) - B(i,j)": "A - B",
    "Z(i,j) = A(i,j) * B(i,j)": "A * B",
    "Z(i,j) = A(i,j) + B(i,j) - C(i,j)": "A + B - C",
    "Z(i,j) = A(i,j) + B(i,j) + C(i,j) - D(i,j)": "A + B + C - D",
    "Z(i,j) = A(i,j) * B(i,j) * C(i,j) * x(j)": "A * B * C * x",
    "Z(i,j) = A(i,j) * (B(i,j) - C(i,j))": "A * (B - C)",
    "Z(i,j) = max(A(i,j), B(i,j)) * x(j)": "np.maximum(A, B) * x",
    "Z(i,j) = where(stored(A(i,j)), B(i,j), C(i,j))": "np.where(A != 0, B, C)",
    "Z: dense\nZ(i,j) = A(i,j) - B(i,j)": "A - B",
    "y(i) = A(i,j) * B(i,j)": "(A * B).sum(axis=1)",
    "y(i) = sum[j](abs(A(i,j) - B(i,j)))": "abs(A - B).sum(axis=1)",
    "y(i) = max[j](A(i,j) * B(i,j))": "(A * B).max(axis=1)",
    "y(j) = A(i,j) * B(i,j)": "(A * B).sum(axis=0)",
}


def operands(dtype):
    rng = np.random.default_rng(3)
    densities = [0, 0.01, 0.03, 0.1, 0.5, 1]
    arrays = {}
    for name in "ABCD":
        rows = rng.random((60, 150)) < rng.choice(densities, (60, 1))
        arrays[name] = (rows * rng.choice([-3, -1, 2, 5], rows.shape)).astype(dtype)
    return arrays | {"x": rng.integers(1, 4, 150).astype(dtype)}


@pytest.mark.parametrize("source", MERGES)
@pytest.mark.parametrize(
    ("dtype", "index_type"), [("f8", "i4"), ("f4", "i8"), ("i8", "i4"), ("i2", "i4")]
)
def test_agrees_with_numpy_and_with_the_scalar_loop(source, dtype, index_type):
    arrays, kernel = operands(dtype), snb.kernel(source)
    inputs = {name: arrays[name] for name in kernel.program.inputs}
    for name in inputs.keys() - {"x"}:
        matrix = inputs[name] = sparse.csr_array(inputs[name])
        matrix.indices, matrix.indptr = (
            a.astype(index_type) for a in (matrix.indices, matrix.indptr)
        )
    result = kernel(**inputs)
    np.testing.assert_array_equal(dense(result), eval(MERGES[source], {"np": np, **arrays}))
    assert_canonical(result)
    if sparse.issparse(result) and dtype == "f8":
        scalar = snb.kernel(source, vectorize="none")(**inputs)
        np.testing.assert_array_equal(result.indices, scalar.indices)


def kernel_for_lanes(monkeypatch, source, lanes, **options):
    """The kernel for a processor with registers of that many coordinates, which need not exist."""
    target = replace(TARGETS["x86-64-v4"], vector_bits=32 * lanes)
    monkeypatch.setitem(TARGETS, "lanes", target)
    monkeypatch.setenv("SPARSENB_CPU", "lanes")
    return snb.kernel(f"{source}  # for {lanes} lanes", **options)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("Z(i,j) = A(i,j) + B(i,j)", "sorts"),
        ("Z(i,j) = A(i,j) * B(i,j)", "matches"),
        ("Z(i,j) = A(i,j) * (B(i,j) - C(i,j))", "sorts"),
        ("Z: dense\nZ(i,j) = A(i,j) - B(i,j)", "sorts"),
        ("y(i) = A(i,j) * B(i,j)", "matches"),
        ("Z(i,j) = C(i,j) * A(i,k) * B(j,k)", "matches"),
    ],
)
def test_common_merges_run_their_bodies_on_all_lanes_at_once(monkeypatch, source, reason):
    formats = {name: "csr" for name in "ABC" if f"{name}(" in source}
    compilation = kernel_for_lanes(monkeypatch, source, 16, formats=formats).explain()
    (found,) = {d.reason for d in compilation.decisions if "coordinates of each" in d.reason}
    assert found.startswith(f"It {reason} 16 coordinates") and "one by one" not in found


def test_a_merge_inside_a_loop_on_lanes_carries_vectors(monkeypatch):
    arrays, X = operands("f8"), np.arange(150 * 11.0).reshape(150, 11)
    source = "Z(i,k) = abs(A(i,j) - B(i,j)) * X(j,k)"
    kernel = kernel_for_lanes(monkeypatch, source, 8, order="ikj")
    inputs = {name: sparse.csr_array(arrays[name][:4]) for name in "AB"} | {"X": X}
    assert any("stay in registers" in d.reason for d in kernel.explain(**inputs).decisions)
    expected = abs(arrays["A"] - arrays["B"])[:4] @ X
    np.testing.assert_array_equal(interpreted(kernel, "vectorized", inputs), expected)


@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize("source", list(MERGES)[:6])
def test_the_lanes_stay_in_bounds_and_print_as_mlir(monkeypatch, source, lanes, mlir_opt):
    arrays, kernel = operands("f8"), kernel_for_lanes(monkeypatch, source, lanes)
    inputs = {
        n: sparse.csr_array(arrays[n][:12]) if n != "x" else arrays[n]
        for n in kernel.program.inputs
    }
    compilation = kernel.explain(**inputs)
    assert ("vector", "lanes") in {(d.topic, d.outcome) for d in compilation.decisions}
    assert any(f"{lanes} coordinates of each" in d.reason for d in compilation.decisions)
    mlir_opt(compilation.text("cfg"))
    expected = eval(MERGES[source], {"np": np, **arrays})[:12]
    np.testing.assert_array_equal(dense(interpreted(kernel, "vectorized", inputs)), expected)


@pytest.mark.parametrize("cpu", ["host", "x86-64-v4"])
@pytest.mark.parametrize("source", list(MERGES)[:6])
def test_rows_of_every_length_up_to_the_widest_coordinate(monkeypatch, source, cpu):
    """Lengths cross each register's edge, and equal coordinates straddle two registers."""
    monkeypatch.setenv("SPARSENB_CPU", cpu)
    rng, width, last = np.random.default_rng(4), 40, 2**30 - 1
    arrays, inputs = {"x": np.ones(width)}, {}
    for name in "ABCD":
        lengths = np.minimum(np.arange(600) % width + rng.integers(0, 3, 600), width)
        lengths[300:] = rng.integers(0, 19, 300)
        present = rng.permuted(np.arange(width) < lengths[:, None], axis=1)
        arrays[name] = present * rng.choice([-3.0, -1, 2, 5], present.shape)
        own = sparse.csr_array(arrays[name])
        inputs[name] = sparse.csr_array((own.data, own.indices + last - width, own.indptr))
        inputs[name].resize(600, last)
    kernel = snb.kernel(f"{source.replace(' * x(j)', '')}  # for {cpu}")
    inputs = {name: inputs[name] for name in kernel.program.inputs}
    runs = can_run(current_target())
    result = kernel(**inputs) if runs else interpreted(kernel, "vectorized", inputs)
    assert_canonical(result)
    found = sparse.csr_array((result.data, result.indices - (last - width), result.indptr))
    found.resize(600, width)
    np.testing.assert_array_equal(found.toarray(), eval(MERGES[source], arrays))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("source", list(MERGES)[:6])
def test_complex_values(source, dtype):
    rng, kernel = np.random.default_rng(5), snb.kernel(source)
    arrays = {
        name: (array * rng.choice([1, 1j, 2 - 1j], array.shape)).astype(dtype)
        for name, array in operands("f8").items()
    }
    inputs = {n: sparse.csr_array(arrays[n]) if n != "x" else arrays[n] for n in arrays}
    result = kernel(**{name: inputs[name] for name in kernel.program.inputs})
    np.testing.assert_array_equal(result.toarray(), eval(MERGES[source], arrays))
    assert_canonical(result)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Z: bsr(2,3)\nZ(i,j) = A(i,j) - B(i,j)", "A - B"),
        ("Z: bsr(2,3)\nZ(i,j) = A(i,j) * B(i,j)", "A * B"),
        ("Z(i,j) = tan(A(i,j) - B(i,j) + C(i,j))", "np.tan(A - B + C)"),
        ("Z(i,j) = A(i,j) * cosh(B(i,j) + C(i,j)) * D(i,j)", "A * np.cosh(B + C) * D"),
        ("y(i) = sum[j](tan(A(i,j) * B(i,j)))", "np.tan(A * B).sum(axis=1)"),
        ("Z(i,k) = abs(A(i,j) - B(i,j)) * X(j,k)", "abs(A - B) @ X"),
    ],
)
def test_a_body_that_cannot_use_lanes_takes_the_coordinates_one_by_one(
    monkeypatch, source, expected
):
    arrays, kernel = operands("f8"), snb.kernel(source)
    store = (
        (lambda a: sparse.bsr_array(a, blocksize=(2, 3))) if "bsr" in source else sparse.csr_array
    )
    inputs = {name: store(arrays[name]) for name in "ABCD"}
    inputs["X"] = arrays["X"] = np.arange(150 * 11.0).reshape(150, 11)
    inputs = {name: inputs[name] for name in kernel.program.inputs}
    wanted = eval(expected, {"np": np, **arrays})
    np.testing.assert_allclose(dense(kernel(**inputs)), wanted, atol=1e-12)
    on_lanes = kernel_for_lanes(monkeypatch, source, 16)
    assert any("one by one" in d.reason for d in on_lanes.explain(**inputs).decisions)


def test_each_case_of_a_lattice_appends_in_its_own_slots():
    arrays = operands("f8")
    kernel = snb.kernel("A, B: dcsr\nZ: csr\nZ(i,j) = A(i,j) - B(i,j)", strategy="none")
    result = kernel(A=arrays["A"], B=arrays["B"])
    np.testing.assert_array_equal(result.toarray(), arrays["A"] - arrays["B"])


def test_an_operand_that_only_gives_values_does_not_shift_the_others():
    """The count pass has no use for A, so its merge has one iterator less than the fill's."""
    arrays = operands("f8")
    A, B, C = (arrays[name] for name in "ABC")
    kernel = snb.kernel("Z(i,j) = cos(A(i,j)) * B(i,j) * (C(i,j) - D(i,j))")
    result = kernel(**{name: sparse.csr_array(arrays[name]) for name in "ABCD"})
    np.testing.assert_allclose(result.toarray(), np.cos(A) * B * (C - arrays["D"]))
    assert_canonical(result)


@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v3", "aarch64"])
@pytest.mark.parametrize("source", list(MERGES)[:3])
def test_no_thread_spoils_the_rows_of_another(monkeypatch, source, cpu, mlir_opt):
    """Half of the rows repeat their neighbours, as a stencil's do, and the others are irregular."""
    monkeypatch.setenv("SPARSENB_CPU", cpu)
    arrays, kernel = operands("f8"), snb.kernel(f"{source}  # in chunks, for {cpu}")
    for shift, name in enumerate("ABC"):
        band = sum(k * np.eye(12, 150, k + shift) for k in (1, 2, 4, 9))
        arrays[name] = np.vstack([band, arrays[name][:12] * (np.arange(150) < 40)])
    inputs = {name: sparse.csr_array(arrays[name]) for name in kernel.program.inputs}
    in_order = Interpreter.share_out
    monkeypatch.setattr(Interpreter, "share_out", lambda *args: [*in_order(*args)][::-1])
    result = interpreted(kernel, "vectorized", inputs, threads=4)
    np.testing.assert_array_equal(result.toarray(), eval(MERGES[source], arrays))
    compilation = kernel.explain(**inputs)
    if source == next(iter(MERGES)):
        mlir_opt(compilation.text("cfg"))
        shuffle = {"x86-64": "cmov", "x86-64-v3": "vperm", "aarch64": "tbl"}
        assert shuffle[cpu] in compilation.text("assembly")


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Z(i,j) = where(A(i,j) > 0, A(i,j) * j, 0)", "A * (A > 0) * np.arange(150)"),
        ("Z(i,j) = (i == j) * x(i) - A(i,j)", "np.eye(12, 150) * x[:, None] - A"),
        ("Z(i,j) = min(A(i,j), B(i,j))", "np.minimum(A, B)"),
    ],
)
def test_selected_entries_are_appended_on_lanes(monkeypatch, source, expected, lanes):
    monkeypatch.setenv("SPARSENB_CPU", {4: "aarch64", 8: "x86-64-v3", 16: "x86-64-v4"}[lanes])
    arrays = {name: array[:12] for name, array in operands("f8").items()}
    kernel = snb.kernel(f"{source}  # for {lanes} lanes")
    inputs = {
        n: sparse.csr_array(arrays[n]) if n != "x" else arrays[n] for n in kernel.program.inputs
    }
    reasons = [d.reason for d in kernel.explain(**inputs).decisions if d.outcome == "lanes"]
    assert reasons and not any("one by one" in reason for reason in reasons)
    result, wanted = interpreted(kernel, "vectorized", inputs), eval(expected, {"np": np, **arrays})
    np.testing.assert_array_equal(result.toarray(), wanted)
    assert_canonical(result)


@pytest.mark.parametrize("cpu", ["host", "x86-64-v4", "aarch64"])
@pytest.mark.parametrize(
    ("source", "dtype", "expected"),
    [
        ("Z(i,j) = A(i,j) > 1", "f8", "A > 1"),
        ("Z(i,j) = A(i,j) - B(i,j)", "u1", "A - B"),
        ("Z(i,j) = A(i,j) * B(i,j)", "?", "A * B"),
    ],
)
def test_narrow_values_go_on_lanes(monkeypatch, source, dtype, expected, cpu):
    monkeypatch.setenv("SPARSENB_CPU", cpu)
    arrays = {name: array[:12].astype(dtype) for name, array in operands("i8").items()}
    kernel = snb.kernel(f"{source}  # of {dtype} for {cpu}")
    inputs = {name: sparse.csr_array(arrays[name]) for name in kernel.program.inputs}
    compilation = kernel.explain(**inputs)
    reasons = [d.reason for d in compilation.decisions if d.outcome == "lanes"]
    assert reasons and not any("one by one" in reason for reason in reasons)
    assert compilation.text("assembly")  # LLVM has instructions for all of it
    runs = can_run(current_target())
    result = kernel(**inputs) if runs else interpreted(kernel, "vectorized", inputs)
    np.testing.assert_array_equal(result.toarray(), eval(expected, arrays))
    assert_canonical(result)
