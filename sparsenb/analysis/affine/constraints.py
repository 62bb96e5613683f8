"""Two accesses in two iterations of a loop, as a set of integer points in isl's notation.

    for i in range(1, n):          { [n, i, i'] : 1 <= i < n and 1 <= i' < n and i < i'
        a[i] = a[i - 1]                           and i = i' - 1 }

Each side of the pair has its own copy of what varies in the loop, and they share the rest. A value
that is not affine is left free. That only adds points, so an empty set still proves independence.
"""

import math
import re

from sparsenb.analysis.affine.intervals import is_integer
from sparsenb.analysis.affine.linear import Linear
from sparsenb.analysis.affine.nests import ArrayAccess, Nests, loop_variable, varying_in
from sparsenb.ir.core import Op, Value

_RELATIONS = {"eq": "=", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_MAX_EXPANSIONS = 48
_MAX_DIVISIONS = 8  # the solver's time grows steeply with these
_MAX_REPEATED = 400
_SMALL_PRODUCT = 2**32


class Conflict:
    """The points at which `first` touches an element and `second` does in a later iteration.

    `unknowns` are the values left free, and `strides` the loops whose steps are variables. With
    neither, every point is a real conflict.
    """

    def __init__(
        self, nests: Nests, loop: Op, varying: set[Value], first: ArrayAccess, second: ArrayAccess
    ) -> None:
        self.nests, self.forms, self.varying = nests, nests.forms, varying
        self.counter = loop.blocks[0].arguments[0]
        self.variables: dict[tuple[object, int], str] = {}
        self.facts: list[str] = []
        self.unknowns: dict[Value, None] = {}
        self.strides: list[str] = []
        self._counters = {
            op.blocks[0].arguments[0] for op, _ in first.path + second.path if op.name == "for"
        }
        self._moving = varying_in(next(op for op, _ in first.path if op.name == "for"))
        self._expansions = self._divisions = 0

        self.element = [self._bind(subscript, 0) for subscript in first.subscripts]
        for name, subscript in zip(self.element, second.subscripts):
            self.facts.append(f"0 <= {name} = {self.number(subscript, 1)}")
        for subscripts in zip(first.subscripts, second.subscripts):
            self._delinearize(subscripts)
        self.iterations = [self._reach(access, side) for side, access in enumerate((first, second))]
        earlier, later = (self.number(self.counter, side) for side in (0, 1))
        self.facts.append(f"{earlier} + {self.number(loop.operands[2], 0)} <= {later}")
        for axis, name in enumerate(self.element):
            if size := self.variables.get((nests.sizes.get((first.array, axis)), 0)):
                self.facts.append(f"{name} < {size}")

    def text(self, *more: str) -> str:
        facts = " and ".join(f"({fact})" for fact in (*self.facts, *more))
        return f"{{ [{', '.join(self.variables.values())}] : {facts} }}"

    def has_small_numbers(self) -> bool:
        numbers = set(re.findall(r"(?:\* |/|mod )(\d+)", self.text()))
        return math.prod(map(int, numbers)) <= _SMALL_PRODUCT

    def parameters(self) -> dict[Value, str]:
        """The variables that stand for the function's arguments and its arrays' sizes."""
        given = [*self.nests.function.arguments, *self.nests.sizes.values()]
        return {value: self.variables[value, 0] for value in given if (value, 0) in self.variables}

    def _fresh(self, key: object, side: int) -> str:
        return self.variables.setdefault((key, side), f"x{len(self.variables)}")

    def _bind(self, value: Value, side: int) -> str:
        text, name = self.number(value, side), self._fresh(object(), side)
        self.facts.append(f"{name} = {text}")
        return name

    def _reach(self, access: ArrayAccess, side: int) -> dict[Op, str]:
        """Adds the constraints under which the access runs, and returns its loops' variables."""
        iteration = {}
        for op, block in access.path:
            if op.name == "if":
                negation = "" if block is op.blocks[0] else "not "
                self.facts.append(f"{negation}({self.condition(op.operands[0], side)})")
                continue
            if op.name == "while":
                self.unknowns[op.blocks[0].terminator.operands[0]] = None
                continue
            bounds = (block.arguments[0], *op.operands[:3])
            counter, lower, upper, step = (self.number(value, side) for value in bounds)
            self.facts.append(f"{lower} <= {counter} < {upper}")
            if self.forms[op.operands[2]].terms:
                self.strides.append(step)
                self.facts.append(f"{step} >= 1")
            elif step != "1":
                self.facts.append(f"({counter} - ({lower})) mod {step} = 0")
            iteration[op] = self._bind(loop_variable(op), side)
        return iteration

    def number(self, value: Value, side: int) -> str:
        return self._sum(self.forms[value], side)

    def _sum(self, form: Linear, side: int) -> str:
        return form.text(lambda atom: self._atom(atom, side))

    def _atom(self, atom: Value, side: int) -> str:
        side *= atom in self.varying
        if (atom, side) not in self.variables:
            name = self._fresh(atom, side)
            if atom.type.element.kind == "b":
                self.facts.append(f"0 <= {name} <= 1")
            elif self.nests.intervals[atom].least >= 0:
                self.facts.append(f"{name} >= 0")
            if definition := self._define(name, atom, side):
                self.facts.append(definition)
            elif not self._is_given(atom):
                self.unknowns[atom] = None
        return self.variables[atom, side]

    def _is_given(self, atom: Value) -> bool:
        given = atom in self.nests.function.arguments or atom in self.nests.sizes.values()
        return given or atom in self._counters or bool(atom.op and atom.op.name == "worker")

    def _may_expand(self) -> bool:
        self._expansions += 1
        return self._expansions <= _MAX_EXPANSIONS

    def _define(self, name: str, atom: Value, side: int) -> str | None:
        op = atom.op
        if op is None or atom.type.element.kind == "b" or not self._may_expand():
            return None
        if division := self.forms.floor_division(atom):
            self._divisions += 1
            if self._divisions > _MAX_DIVISIONS:
                return None
            kind, dividend, divisor = division
            x = self._sum(dividend, side)
            return f"{name} = " + (
                f"({x}) mod {divisor}" if kind == "mod" else f"floor(({x})/{divisor})"
            )
        if choice := _choice(atom):
            test = self.condition(choice[0], side)
            then, otherwise = (self.number(value, side) for value in choice[1:])
            return f"(({test}) and {name} = {then}) or (not ({test}) and {name} = {otherwise})"
        if op.name in ("min", "max"):
            return f"{name} = {op.name}({', '.join(self.number(x, side) for x in op.operands)})"
        if factors := self._factors(atom):
            self.unknowns[atom] = None
            return f"{name} = {self._product(*factors, side)}"
        return None

    def _factors(self, atom: Value) -> tuple[Linear, Linear] | None:
        """Splits a product that cannot wrap into a factor and a *scale*, fixed in the loop."""
        op = atom.op
        if not (op and op.name == "mul" and self.nests.is_exact(atom)):
            return None
        # In `i * n`, `n` is the scale even for a loop inside that of `i`.
        factor, scale = sorted(
            op.operands, key=lambda x: (x not in self.varying, x not in self._moving)
        )
        return None if scale in self.varying else (self.forms[factor], self.forms[scale])

    def _product(self, factor: Linear, scale: Linear, side: int) -> str:
        """Expands a product: `(2 * i - 1) * n` is `2 * (i * n) - n`, with one atom for `i * n`."""

        def monomial(atom: Value, side: int) -> str:
            return self._fresh((atom, scale), side * (atom in self.varying))

        if self.counter in factor.terms and ((self.counter, scale), 0) not in self.variables:
            earlier, later = (monomial(self.counter, each) for each in (0, 1))
            self.facts.append(_is_multiple(f"{later} - {earlier}", self._sum(scale, 0)))
        terms = Linear(factor.terms).text(lambda atom: monomial(atom, side))
        return f"{terms} + ({self._sum(scale * factor.constant, 0)})"

    def _delinearize(self, subscripts: tuple[Value, Value]) -> None:
        """Adds how far apart flattened rows lie: exactly for neighbours, and a bound for others."""
        rows: dict[Linear, list[tuple[int, str, str]]] = {}
        for side, subscript in enumerate(subscripts):
            for atom, times in self.forms[subscript].terms.items():
                if factors := self._factors(atom):
                    term = self._sum(factors[0], side), self._atom(atom, side)
                    rows.setdefault(factors[1], []).append((times if side else -times, *term))
        for scale, terms in rows.items():
            count = " + ".join(f"({times} * ({factor}))" for times, factor, _ in terms)
            gap = " + ".join(f"({times} * {product})" for times, _, product in terms)
            length = self._sum(scale, 0)
            near = (f"({count} = {k} and {gap} = {k} * ({length}))" for k in (-1, 0, 1))
            far = (
                f"({sign} * ({count}) > 1"
                f" and ({_is_multiple(f'{sign} * ({gap}) - ({length})', length)}))"
                for sign in (-1, 1)
            )
            self.facts.append(" or ".join((*near, *far)))

    def condition(self, value: Value, side: int) -> str:
        if value.constant is not None:
            return "0 = 0" if value.constant else "0 = 1"
        op = value.op
        if op and all(map(is_integer, op.operands)) and self._may_expand():
            on_truths = op.operands and op.operands[-1].type.element.kind == "b"
            if choice := _choice(value):
                if text := self._either(choice, side):
                    return text
            elif op.name in ("and", "or"):
                return f" {op.name} ".join(f"({self.condition(x, side)})" for x in op.operands)
            if op.name == "xor" and op.operands[1].constant:
                return f"not ({self.condition(op.operands[0], side)})"
            if op.name in _RELATIONS and not on_truths:
                return f" {_RELATIONS[op.name]} ".join(self.number(x, side) for x in op.operands)
            if op.name == "cast":
                return f"{self.number(op.operands[0], side)} != 0"
        return f"{self._atom(value, side)} = 1"

    def _either(self, choice: list[Value], side: int) -> str | None:
        """The constraint for a choice between conditions, as `a and b` is `b if a else a`."""
        test, then, otherwise = choice
        text = self.condition(test, side)
        if otherwise is test:
            return f"({text}) and ({self.condition(then, side)})"
        if then is test:
            return f"({text}) or ({self.condition(otherwise, side)})"
        if len(text) > _MAX_REPEATED:
            return None
        yes, no = self.condition(then, side), self.condition(otherwise, side)
        return f"(({text}) and ({yes})) or (not ({text}) and ({no}))"


def _is_multiple(product: str, scale: str) -> str:
    """The affine constraints that follow from `product = k * scale`, for some k >= 1."""
    return f"({scale} >= 0 and {product} >= {scale}) or ({scale} < 0 and {product} <= {scale})"


def _choice(value: Value) -> list[Value] | None:
    """The condition and the two sides, if the value is the result of a select or an `if`."""
    op = value.op
    if op and op.name == "if":
        position = op.results.index(value)
        return [op.operands[0], *(block.terminator.operands[position] for block in op.blocks)]
    return op.operands if op and op.name == "select" else None
