"""Runs a drawn case, and compares each statement's result with the oracle's."""

import pickle
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from random import Random
from unittest import mock

import numpy as np
from scipy import sparse

import sparsenb as snb
from sparsenb.analysis import work
from sparsenb.compiler.kernels import compiler_for
from sparsenb.planning import forms
from tests.kernels import assert_canonical, dense, stored_mask
from tests.random_kernels import oracle
from tests.random_kernels.generator import draw_options

_OPTION_REFUSALS = ("cannot be read in the order", "cannot be tiled", "Tiles need a dense result")


def call(kernel, inputs):
    """Repeated calls take a shortcut, which must give the same result to the bit."""
    results = [kernel(**inputs) for _ in range(4)]
    first, last = (_bits(result) for result in (results[0], results[-1]))
    assert first == last, "the result changed from one call to another"
    return results[-1]


def _bits(result):
    if isinstance(result, tuple):
        return list(map(_bits, result))
    return type(result), result.dtype, dense(result).tobytes(), np.sum(stored_mask(result))


@contextmanager
def sharing_every_loop():
    """Kernels compiled in here take every loop body for a long one, so tiny loops use threads."""
    compiler_for.cache_clear()
    with (
        mock.patch.object(work, "_cost", return_value=2**20),
        mock.patch("sparsenb.planning.plan.PARTITIONED_ENTRIES", 0),
        mock.patch("sparsenb.emission.partitions.ENTRIES_PER_PART", 3),
    ):
        yield
    compiler_for.cache_clear()


def replaying():
    """Kernels called in here are compiled for regular rows, whatever their operands are."""
    return mock.patch("sparsenb.execution.steps.are_regular", return_value=True)


@contextmanager
def rewriting(always):
    """With `always`, kernels compiled in here take every regrouped form, whatever it costs."""
    compiler_for.cache_clear()
    with mock.patch.object(forms, "_WORTH_REGROUPING", 0) if always else nullcontext():
        yield
    compiler_for.cache_clear()


def check(case, call=call):
    before = _snapshot(case.inputs)
    with (
        sharing_every_loop() if case.seed % 2 else nullcontext(),
        rewriting(case.seed % 3 == 0),
        replaying() if case.seed % 5 == 0 else nullcontext(),
    ):
        _check_statements(case, call)
    assert _snapshot(case.inputs) == before, "an input was changed"


def _check_statements(case, call):
    """Each statement starts from what the kernel itself made of the earlier ones."""
    known = {name: (operand.array, operand.stored) for name, operand in case.operands.items()}
    final = _outcome(case, call)
    for done, statement in enumerate(case.statements, 1):
        name = statement.target.value
        is_overwritten = any(later.target.value == name for later in case.statements[done:])
        stops_here = done < len(case.statements) and (is_overwritten or not isinstance(final, dict))
        part = _first_statements(case, done) if stops_here else case
        outcome = _outcome(part, call) if stops_here else final
        try:
            values, error = oracle.expected(case, statement, known)
        except oracle.MayBeRefused:
            return
        except oracle.Refused as refusal:
            assert isinstance(outcome, snb.SparseError), f"NumPy raises {refusal}"
            return
        if isinstance(outcome, snb.SparseError):
            raise outcome
        result = outcome[name]
        compare(name, dense(result), values, error)
        assert_canonical(result)
        known[name] = dense(result), stored_mask(result)
        if done == 1 and stored_mask(result) is not None:
            _compare_patterns(replace(case, statements=(statement,)), call, result, error == 0)


def _first_statements(case, count):
    """They must group their sums as the whole does: `inf * (a + b)` is not `inf * a + inf * b`.

    An order or a tile may name later indices. Like `none`, it keeps factors inside their sums.
    """
    options = {key: value for key, value in case.options.items() if key not in ("order", "tile")}
    if options != case.options:
        options["strategy"] = "none"
    return replace(case, statements=case.statements[:count], options=options)


def _outcome(case, call):
    """The results by name, or the error."""
    try:
        kernel = case.kernel()
        results = call(kernel, {n: v for n, v in case.inputs.items() if _takes(kernel, n)})
    except snb.SparseError as error:
        kept = {key: value for key, value in case.options.items() if key not in ("order", "tile")}
        if kept != case.options and any(words in str(error) for words in _OPTION_REFUSALS):
            return _outcome(replace(case, options=kept), call)
        return error
    names = kernel.program.results
    return dict(zip(names, results if len(names) > 1 else [results]))


def _takes(kernel, name):
    return name in kernel.program.inputs + kernel.program.updated


def compare(name, actual, values, error):
    assert (actual.shape, actual.dtype) == (values.shape, values.dtype), (
        f"{name} is {actual.shape} {actual.dtype}, not {values.shape} {values.dtype}"
    )
    agrees = (actual == values) | ((actual != actual) & (values != values)) | np.isinf(error)
    if values.dtype.kind in "fc":
        with np.errstate(invalid="ignore", over="ignore"):
            agrees |= np.abs(actual - values) <= error
    assert agrees.all(), (
        f"{name} at {np.argwhere(~agrees)[:3].tolist()} is {actual[~agrees][:3]}, "
        f"not {values[~agrees][:3]}"
    )


def _compare_patterns(case, call, result, is_exact):
    """A declared result may store by value, so its pattern is sure only where the values are."""
    name, options = case.statements[0].target.value, draw_options(Random(case.seed), [])
    other = _outcome(replace(case, options=options), call)[name]
    assert type(other) is type(result)
    if is_exact.all() or f"{name}:" not in case.source:
        assert np.array_equal(stored_mask(other), stored_mask(result)), f"pattern under {options}"


def _snapshot(inputs):
    def arrays(value):
        if sparse.issparse(value):
            return {k: v for k, v in vars(value).items() if isinstance(v, np.ndarray | tuple)}
        return value

    return [pickle.dumps(arrays(value)) for value in inputs.values()]
