"""A program is planned whole, and becomes the one list of steps that runs and is explained."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.execution.binding import bind
from sparsenb.execution.executor import Execution, Executor, natively, run

A = sparse.csr_array([[0, 2.0, 5], [0, 0, 1], [4, 0, 0]])


def execution_of(kernel, **inputs):
    return Execution(Executor(kernel.compiler), bind(kernel.program, stored_inputs(inputs)), 1)


def test_a_later_size_error_comes_before_any_work():
    kernel, called = snb.kernel("y(i) = A(i,j) * x(j)\nt = y(i) * z(i)", strategy="none"), []

    def execute(compiled, threads, arguments):
        called.append(compiled.nest.name)
        return natively(compiled, threads, arguments)

    inputs = {"A": A, "x": np.ones(3), "z": np.ones(4)}
    with pytest.raises(snb.SparseError, match="3 in `y\\(i\\)`.*4 in `z\\(i\\)`"):
        run(kernel.compiler, bind(kernel.program, inputs), 1, execute)
    assert called == []
    run(kernel.compiler, bind(kernel.program, inputs | {"z": np.ones(3)}), 1, execute)
    assert called == ["y", "t"]


def test_an_input_is_validated_once_and_explained_as_it_runs():
    kernel = snb.kernel("Z(i,j) = A(i,j) * A(i,j)\ny(i) = A(i,j) * x(j)")
    execution = execution_of(kernel, A=A, x=np.ones(3))
    execution.run()
    steps = [f"{type(step).__name__} {step.name}" for step in execution.steps]
    assert steps == ["Validate A", "Compute Z", "Finish Z", "Compute y", "Finish y"]
    explained = kernel.explain(A=A, x=np.ones(3)).parts
    assert [id(nest.part) for nest in execution.nests.values()] == list(map(id, explained))


def test_only_the_statement_that_left_the_range_runs_again():
    kernel = snb.kernel("u(i) = u(i) * 2\nu(i) += u(i)\ny(i) = u(i) * v(j)\nt = y(0)")
    execution, assigned = execution_of(kernel, u=np.array([1e-10]), v=np.full(4, 1e308)), []
    results = execution.run(lambda step, _: assigned.append((type(step).__name__, step.name)))
    assert_allclose(results["t"].values, 16e298)
    assert [name for kind, name in assigned if kind == "Finish"] == ["u", "u", "y", "t"]
    assert [each.sizes.extreme for each in execution.plans] == [False, False, True, False]


@pytest.mark.parametrize("format, is_vast", [("compressed", True), ("dense", False)])
def test_a_dense_result_counts_as_data_for_later_statements(format, is_vast):
    v = snb.Tensor.from_coordinates([[1, 5]], [1.0, 2], (10**6,))
    kernel = snb.kernel(f"w: {format}\nw(i) = 2 * v(i)\nt = w(i) * w(i)")
    assert [bool(each.sizes.vast) for each in execution_of(kernel, v=v).plans] == [True, is_vast]


def test_an_empty_temporary_stays_on_the_fast_entry():
    kernel = snb.kernel("Z(i,j) = A(i,j) * B(i,j)\nW(i,j) = Z(i,j) + A(i,j)")
    inputs = {"A": A, "B": sparse.eye_array(3, format="csr")}
    kernel(**inputs), kernel(**inputs)
    Z, W = kernel._dispatcher.fast_entries[0](inputs)
    assert Z.nnz == 0 and (W != A).nnz == 0
