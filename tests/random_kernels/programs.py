"""Draws programs whose statements read one another, and checks them with `let` against NumPy."""

from contextlib import nullcontext
from dataclasses import replace
from random import Random
from unittest import mock

import numpy as np
from scipy import sparse

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.api.results import public
from sparsenb.execution.binding import bind
from sparsenb.execution.executor import run
from sparsenb.ir.interpreter.running import interpret
from sparsenb.planning import temporaries
from tests.kernels import assert_canonical, dense, stored_mask
from tests.random_kernels import checks, oracle
from tests.random_kernels.expressions import INDICES, Node, plain
from tests.random_kernels.generator import Case, Generator
from tests.random_kernels.operands import Operand, draw_values


class _ProgramGenerator(Generator):
    """All sizes are equal, so any result can be read again. Most programs go row by row."""

    def __init__(self, random, of_vectors):
        super().__init__(random)
        self.of_vectors = of_vectors
        self.sizes = dict.fromkeys(INDICES, random.choice([1, 3, 4, 6, 6, 11]))
        self.by_rows, self.assigned = self.chance(0.65), []
        self.is_affine = not self.by_rows and self.chance(0.5)

    def case(self, seed):
        statements = tuple(self.statement() for _ in range(self.random.choice([2, 2, 3, 4])))
        options = {"threads": 1 + seed % 3}
        return Case(
            seed, statements, self.operands, self.results, self.sizes, options, self.scattered
        )

    def terms(self, free, nested=True):
        """One short term, since the statements grow when they are joined."""
        return self.term(free, nested=False) if self.chance(0.5) else self.expression(free, 2)

    def target(self, free, assignment):
        target = super().target(free, assignment)
        if self.by_rows and target.value in self.results and self.chance(0.7):
            self.results[target.value] = "", ""
        return target

    def statement(self):
        """One that reads the last one's target, if a few draws find such a one."""
        for draws_left in reversed(range(20)):
            before = dict(self.shapes), dict(self.results)
            statement = super().statement()
            is_free = not self.assigned or (self.of_vectors and self.chance(0.3))
            if is_free or self.assigned[-1].value in statement.expression.names():
                break
            if draws_left:
                self.shapes, self.results = before
        self.assigned.append(statement.target)
        return statement

    def some(self, indices, *counts):
        if self.of_vectors and indices == INDICES[:3]:  # those of a target
            return ("i",) * self.chance(0.65)
        if self.by_rows and "i" in indices and self.chance(0.85):
            return "i", *super().some([index for index in indices if index != "i"], 0, 1, 1, 1, 1)
        return super().some(indices, *counts)

    def read(self, items):
        subscripts = tuple(plain(item) if isinstance(item, str) else item for item in items)
        shape = tuple(map(self.room_for, subscripts))
        names = [target.value for target in self.assigned]
        if self.of_vectors and self.chance(0.6):  # loops are shared only over the same data
            names += self.operands
        alike = [name for name in names if self.shapes.get(name) == shape]
        if alike and self.chance(0.6):
            return Node("read", value=self.random.choice(alike), subscripts=subscripts)
        return super().read(items)

    def new_operand(self, shape):
        name = super().new_operand(shape)
        if self.by_rows and len(shape) == 2 and self.chance(0.7):
            array = draw_values(self.rng, shape, self.random.choice(self.dtypes), self.specials)
            array[self.rng.random(shape) < 0.5] = 0
            self.operands[name] = Operand(sparse.csr_array(array), array, array != 0)
        return name


def draw_program(seed, of_vectors=False):
    """With `of_vectors`, each result is a vector or a scalar."""
    random = Random(seed)
    while oracle.is_refused(case := _ProgramGenerator(random, of_vectors).case(seed)):
        pass
    return case


def with_lets(case):
    """The source, in which all but the last statement's target is a temporary."""
    result = case.statements[-1].target.value
    lines = case.source.splitlines()
    for number, statement in enumerate(case.statements, len(lines) - len(case.statements)):
        is_supplied = statement.target.value in case.operands
        if statement.target.value != result and not is_supplied:
            lines[number] = f"let {lines[number]}"
    return "\n".join(lines)


def check_program(case, natively=True):
    """Checks the last statement, from the earlier ones as they are when each runs alone."""
    known = {name: (operand.array, operand.stored) for name, operand in case.operands.items()}
    *earlier, last = case.statements
    call = checks.call if natively else _interpreted  # their library functions round differently
    try:
        alone = _results(case.source, case, strategy="none")[last.target.value]
        for name, value in _results(replace(case, statements=earlier).source, case, call).items():
            known[name] = dense(value), stored_mask(value)
        values, error = oracle.expected(case, last, known)
    except snb.SparseError, oracle.Refused, oracle.MayBeRefused:
        return
    # On such small data, costs alone would seldom inline a long definition.
    eager = mock.patch.object(temporaries, "_SLIGHTLY_MORE", np.inf)
    with checks.sharing_every_loop(), eager if case.seed % 2 else nullcontext():
        result = _results(with_lets(case), case, call)[last.target.value]
    checks.compare(last.target.value, dense(result), values, error)
    assert_canonical(result)
    assert type(result) is type(alone)
    if np.all(error == 0):
        assert np.array_equal(stored_mask(result), stored_mask(alone)), "the pattern differs"


def _interpreted(kernel, inputs):
    """Calls a kernel with no machine code, which is quicker for data this small."""

    def execute(compiled, _, arguments):
        return interpret([compiled.part.sequential], *arguments)

    stored = run(kernel.compiler, bind(kernel.program, stored_inputs(inputs)), 1, execute)
    results = [public(each) for each in stored.values()]
    return results if results[1:] else results[0]


def _results(source, case, call=_interpreted, **options):
    kernel = snb.kernel(source, **case.options | options)
    names, taken = kernel.program.results, kernel.program.inputs + kernel.program.updated
    results = call(kernel, {name: value for name, value in case.inputs.items() if name in taken})
    return dict(zip(names, results if names[1:] else [results]))
