"""Data and comparisons for tests that run whole kernels."""

import json
from pathlib import Path

import numpy as np
from scipy import sparse

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.api.results import public
from sparsenb.execution.binding import bind
from sparsenb.execution.executor import run
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.verifier import verify

STAGES = {
    "scf": lambda part: [part.sequential],
    "parallel": lambda part: [part.stages.parallel],
    "lowered": lambda part: part.stages.lowered,
    "vectorized": lambda part: part.stages.vectorized,
    "cfg": lambda part: part.stages.cfg,
}


def cases(name):
    return json.loads((Path(__file__).parent / "cases" / f"{name}.json").read_text())


def half_zeros(rng, shape):
    """Values of both signs, about half of them zero, with an empty first row."""
    array = rng.uniform(-2, 2, shape)
    if shape:
        array *= rng.random(shape) < 0.5
    if len(shape) > 1:
        array[0] = 0
    return array


def dense(result):
    if isinstance(result, snb.Tensor):
        return result.to_numpy()
    return result.toarray() if sparse.issparse(result) else np.asarray(result)


def stored_mask(result):
    """Where a sparse result has entries, or None for a dense one."""
    if not isinstance(result, snb.Tensor) and not sparse.issparse(result):
        return None
    mask = np.zeros(result.shape, bool)
    mask[result.tocoo().coords if sparse.issparse(result) else result.to_coordinates()[0]] = True
    return mask


def assert_canonical(result):
    """Sorted with no duplicates, by the arrays themselves and not by SciPy's flags."""
    if isinstance(result, snb.Tensor):
        coordinates = result.to_coordinates()[0]
        keys = [coordinates[d] for d in result.stored.format.dimension_order]
        if result.stored.format.is_blocked:
            return
    elif not sparse.issparse(result):
        return
    elif result.format == "coo":
        keys = result.coords
    else:
        result.check_format(full_check=False)
        assert result.indptr[-1] == len(result.indices) == len(result.data)
        keys = np.repeat(np.arange(len(result.indptr) - 1), np.diff(result.indptr)), result.indices
    entries = list(zip(*(key.tolist() for key in keys)))
    assert entries == sorted(set(entries))


def interpreted(kernel, stage, inputs, threads=3):
    """The kernel's last result, from the interpreter on one stage of the IR.

    `stage` is a name in `STAGES`, or a function like those there.
    """

    def execute(compiled, threads, arguments):
        functions = STAGES.get(stage, stage)(compiled.part)
        for function in functions:
            verify(function)
        return interpret(functions, *arguments, threads=threads)

    results = run(kernel.compiler, bind(kernel.program, stored_inputs(inputs)), threads, execute)
    return public(list(results.values())[-1])
