"""Runs kernels with every array against a guard page, so that a stray access crashes."""

import copy
from dataclasses import replace
from random import Random

import numpy as np
from scipy import sparse

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.api.results import public
from sparsenb.backend.allocation import using_allocator
from sparsenb.execution.binding import bind
from sparsenb.execution.executor import natively, run
from tests.backend.guarded import guarded_copy, guarded_empty
from tests.random_kernels.checks import check, sharing_every_loop


class Guards:
    """Each array ends at a guard page, or with `at_start` begins at one."""

    def __init__(self, at_start):
        self.at_start = at_start

    def allocate(self, shape, dtype, zeroed):
        return guarded_empty(shape, dtype, zeroed, self.at_start)

    def moved(self, value):
        if sparse.issparse(value):
            moved = copy.copy(value)
            vars(moved).update({name: self.moved(part) for name, part in vars(value).items()})
            return moved
        if isinstance(value, tuple):
            return tuple(map(self.moved, value))
        if not isinstance(value, np.ndarray) or not value.flags.c_contiguous:
            return value
        return guarded_copy(value, self.at_start)

    def call(self, kernel, inputs):
        """Guards the inputs, and again each nest's arguments, which may be converted copies."""

        def execute(compiled, threads, arguments):
            return natively(compiled, threads, [self.moved(value) for value in arguments])

        moved = stored_inputs({name: self.moved(value) for name, value in inputs.items()})
        with using_allocator(self.allocate):
            results = run(
                kernel.compiler, bind(kernel.program, moved), kernel.threads or 2, execute
            )
        values = [public(stored) for stored in results.values()]
        return values if len(values) > 1 else values[0]


def check_guarded(case):
    """The right answer from valid operands; from corrupted ones, anything but a crash."""
    random = Random(case.seed)
    check(case, Guards(at_start=random.random() < 0.3).call)
    names = [name for name, value in case.inputs.items() if sparse.issparse(value)]
    names += [name for name in case.inputs if case.operands[name].is_index]
    with sharing_every_loop():
        for name in names * 4:
            broken = replace(case.operands[name], value=_corrupted(random, case.inputs[name]))
            damaged = replace(case, operands=case.operands | {name: broken})
            try:
                Guards(at_start=random.random() < 0.5).call(damaged.kernel(), damaged.inputs)
            except snb.SparseError:
                continue


def _with_stray_subscript(random, array):
    """The largest values are those that no array could have, since they may give a shape."""
    wrong = [-1, -2, np.max(array, initial=0).item() + 1, 100, 2**63 - 1, -(2**63)]
    if array.size:
        array.flat[random.randrange(array.size)] = np.int64(random.choice(wrong)).astype(
            array.dtype
        )
    return array if array.dtype != "u4" else np.minimum(array, 1000)


def _corrupted(random, matrix):
    matrix = matrix.copy()
    if isinstance(matrix, np.ndarray):
        return _with_stray_subscript(random, matrix)
    if matrix.format == "coo":
        array = random.choice(matrix.coords)
    else:
        array = random.choice([matrix.indices, matrix.indptr])
    if not array.size or random.random() < 0.15:
        name = random.choice(["data"] if matrix.format == "coo" else ["data", "indices", "indptr"])
        setattr(matrix, name, getattr(matrix, name)[:-1])
        return matrix
    limits = np.iinfo(array.dtype)
    wrong = [-1, -2, 0, *matrix.shape, len(matrix.data) + 1, 1000, limits.max, limits.min]
    array[random.choice([0, -1, random.randrange(array.size)])] = random.choice(wrong)
    return matrix
