"""Finds the reduction in a loop nest's body, and writes it as a reduction of the notation.

old + A(i,j) * x(j)                         start + sum[j](A(i,j) * x(j))
where(A(i,j) < old, A(i,j), old)            min(start, min[j](A(i,j)))
sparse_tensor.reduce of old * A(i,j)        identity * prod[j](where(stored(A(i,j)), A(i,j), 1))
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsenb.importer.tensors.draft import Draft, NamedTensor, temporary
from sparsenb.importer.tensors.formulas import (
    FALSE,
    TRUE,
    Formula,
    apply,
    cast,
    changes_only_sign,
    evaluated,
    index,
    leaf,
    number,
    presence,
    substituted,
    where_present,
)
from sparsenb.ir.opcodes import COMPARISONS, REDUCTION_KINDS
from sparsenb.storage.formats import dense_format
from sparsenb.support.operators import OPERATORS
from sparsenb.support.promotion import widened

_ONLY_COMPARE = ("old", "real", "imag", "select", "and", "or", "not", *COMPARISONS)
_RING = ("add", "sub", "neg", "mul")


class Accumulation(NamedTuple):
    """`old = old operator term`. For `minui` and `maxui`, the term's type is unsigned.

    For `minnumf` and `maxnumf`, `replaces_nan` says where the term takes the place of a NaN.
    """

    operator: str
    term: Formula
    replaces_nan: Formula = FALSE

    @property
    def combiner(self) -> str:
        return "add" if self.operator == "sub" else self.operator

    @property
    def identity(self) -> Formula:
        return number(OPERATORS[self.combiner].identity(self.term.dtype), self.term.dtype)

    def only_if(self, condition: Formula) -> Accumulation:
        term = apply("select", condition, self.term, self.identity)
        return Accumulation(self.operator, term, apply("and", condition, self.replaces_nan))

    def map(self, change: Callable[[Formula], Formula]) -> Accumulation:
        return Accumulation(self.operator, change(self.term), change(self.replaces_nan))


def accumulation(value: Formula, old: Formula) -> Accumulation | None:
    """Reads a body's value as a step of a reduction, if it is one."""
    if value == old:
        return Accumulation("or" if old.dtype.kind == "b" else "add", number(0, old.dtype))
    if changes_only_sign(value):
        (unsigned,) = value.arguments
        return accumulation(unsigned, cast(old, unsigned.dtype))
    if value.operator == "select":
        return _chosen(value, old)
    if value.operator not in (*REDUCTION_KINDS, "sub"):
        return None
    carrying, term = value.arguments
    if term.has("old") and value.operator != "sub":
        carrying, term = term, carrying
    if term.has("old"):
        return None
    step = Accumulation(value.operator, term)
    if term.operator == "when" and step.identity.number != 0:  # an absent term is skipped
        step = step._replace(term=where_present(term)).only_if(presence(term))
    if carrying == old:
        return step
    inner = accumulation(carrying, old)
    if not inner or (inner.combiner, inner.term.dtype) != (step.combiner, term.dtype):
        return None
    first = apply("neg", inner.term) if inner.operator == "sub" else inner.term
    return Accumulation(step.combiner, apply(step.operator, first, step.term))


def _chosen(value: Formula, old: Formula) -> Accumulation | None:
    """Reads a choice: a step under a condition, or a minimum or maximum in other words."""
    condition, then, otherwise = value.arguments
    if not condition.has("old"):
        taken = otherwise if then == old else then
        step = accumulation(taken, old) if old in (then, otherwise) else None
        return step and step.only_if(apply("not", condition) if then == old else condition)
    if old.dtype.kind == "c":
        return _complex_extreme(value, old, otherwise if then == old else then)
    if condition.operator == "isnan" and otherwise.operator == "select":  # `maxnumf`, `minnumf`
        step = accumulation(otherwise.arguments[2], old)
        tested = {condition, otherwise.arguments[0]}
        if step and tested == {apply("isnan", side) for side in (old, step.term)}:
            is_number = apply("not", apply("isnan", step.term))
            return step._replace(replaces_nan=TRUE).only_if(is_number)
    if condition.operator == "not":
        condition, then, otherwise = condition.arguments[0], otherwise, then
    if condition.operator not in ("lt", "le", "gt", "ge"):
        return None
    dtype = condition.arguments[0].dtype
    sides = cast(then, dtype), cast(otherwise, dtype)
    if dtype.itemsize != old.dtype.itemsize or {*sides} != {*condition.arguments}:
        return None
    is_least = (condition.operator in ("lt", "le")) == (sides == condition.arguments)
    return accumulation(apply("min" if is_least else "max", *sides), cast(old, dtype))


def _complex_extreme(value: Formula, old: Formula, term: Formula) -> Accumulation | None:
    """Reads NumPy's `minimum` or `maximum` of complex numbers, for which MLIR has no operation.

    A choice that only compares four parts is known by what it does on each way to order them.
    """
    new = leaf("old", "term", old.dtype)
    aliases = {term: new}
    if term.operator == "complex":
        aliases |= {p: apply(name, new) for p, name in zip(term.arguments, ("real", "imag"))}
    choice = substituted(value, aliases)
    if any(part.operator not in _ONLY_COMPARE for part in choice.walk()):
        return None
    parts = np.array(list(itertools.product([0, 1, 2, 3, np.nan], repeat=4)))
    sides = dict(zip((old, new), parts.view(complex).astype(old.dtype).T))
    chosen = evaluated(choice, sides.__getitem__)
    for name in ("min", "max"):
        if np.array_equal(chosen, OPERATORS[name].fold(*sides.values()), equal_nan=True):
            return Accumulation(name, term)
    return None


class Reducer:
    """Writes the reductions of one result. `kept` and `summed` have the sizes of its loops."""

    def __init__(
        self,
        draft: Draft,
        target: NamedTensor,
        kept: Mapping[str, Formula],
        summed: Mapping[str, Formula],
    ) -> None:
        self.draft = draft
        self.target = target
        self.place = [index(name) for name in kept]
        self.summed = summed

    def plain(self, step: Accumulation, start: Formula) -> Formula:
        """The start, combined with every term."""
        return self._joined(step, start, self._total(step))

    def of_present(self, step: Accumulation, has_term: Formula, identity: Formula) -> Formula:
        """`sparse_tensor.reduce`, which starts from its own identity and skips absent terms."""
        step = step.only_if(has_term)
        if not self.target.is_sparse or has_term == TRUE:
            return self.plain(step, identity)
        # With the identity as its fill, this has an entry just where there was a term.
        format = replace(self.target.format, fill=step.identity.number)
        terms = NamedTensor("terms", step.term.dtype, format, self.target.shape)
        self.draft.assign(terms, self.place, cast(self._total(step), terms.dtype))
        total = terms.read(self.place)
        value = self._joined(step, identity, total)
        return Formula("when", (presence(total), value), value.dtype)

    def _joined(self, step: Accumulation, start: Formula, total: Formula) -> Formula:
        start = cast(start, step.term.dtype)
        if step.replaces_nan != FALSE:
            has_number = self._total(Accumulation("or", step.replaces_nan))
            is_replaced = apply("and", apply("isnan", start), has_number)
            start = apply("select", is_replaced, step.identity, start)
        if where_present(start) != step.identity:
            total = apply(step.operator, cast(start, total.dtype), total)
        elif step.operator == "sub":
            total = apply("neg", total)
        return cast(total, self.target.dtype)

    def _total(self, step: Accumulation) -> Formula:
        """The terms alone, combined. A sum or a product of narrow integers is in 64 bits."""
        term, operator = self._sized(step), step.combiner
        if operator in ("and", "or") and term.dtype.kind != "b":  # only an update works on bits
            bits = temporary("bits", term, self.target.shape)
            return self.draft.assign(bits, self.place, term, update=operator).read(self.place)
        dtype = widened(term.dtype) if operator in ("add", "mul") else term.dtype
        if dtype != term.dtype and not _wraps_alike(term):
            term = Formula("cast", (term,), term.dtype)  # the notation would widen its parts
        may_be_empty = not all(size.number for size in self.summed.values())
        kind = "extremum" if operator in ("min", "max") and may_be_empty else "reduce"
        return Formula(kind, (term,), dtype, (operator, tuple(self.summed)))

    def _sized(self, step: Accumulation) -> Formula:
        """The term, with an access for each summed loop whose size it does not show."""
        reads = (part for part in step.term.walk() if part.operator == "read")
        shown = {subscript for read in reads for subscript in read.arguments}
        for name, size in self.summed.items():
            if index(name) not in shown:
                window = self.draft.everywhere(f"all_{name}", dense_format(1), {name: size})
                step = step.only_if(window)
        return step.term


def _wraps_alike(term: Formula) -> bool:
    """Whether computing a term in wider integers leaves its low bits the same."""
    if term.operator in _RING:
        return all(map(_wraps_alike, term.arguments))
    if term.operator in ("select", "when"):
        return all(map(_wraps_alike, term.arguments[1:]))
    return term.operator in ("read", "number", "cast")
