"""Works out, with NumPy, how far a computed subscript reaches, and where it leaves its array.

Compiled code checks each subscript that it computes. This is for what that cannot do: to give a
scatter its shape, to check the parts of an index array that sparse loops skip, and to say where.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from sparsenb.execution.operands.taking import canonical
from sparsenb.notation.digits import digits
from sparsenb.notation.printing import show
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Computed,
    Coordinate,
    Expr,
    Extent,
    Literal,
    Present,
    Scatter,
    is_apply,
    is_implicit_cast,
    replaced,
    substitute,
)
from sparsenb.notation.types import astype
from sparsenb.planning.conditions import is_condition
from sparsenb.planning.program import SizedPlan
from sparsenb.planning.scatters import skips_absent_terms
from sparsenb.planning.statement import StatementPlan
from sparsenb.storage.borrowing import borrow
from sparsenb.storage.packing import coordinates_of, to_dense
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError, StraySubscript, SubscriptError
from sparsenb.support.operators import OPERATORS
from sparsenb.support.records import record

_MOST_TRIED = 2**24  # values of a subscript, beyond those that its own arrays hold
_LONGEST = 2**62
_GAPLESS = "add", "sub", "neg", "min", "max", "floordiv"  # they skip no value between their ends


def check_subscripts(
    plans: Sequence[SizedPlan], inputs: Mapping[str, Stored], every: bool = False
) -> None:
    """Checks the index arrays that loops may read only in part, or else `every` one."""
    for number, computed in unchecked_subscripts(plans, every):
        Subscripts(inputs, plans[number].extents).reach(computed)


def unchecked_subscripts(
    plans: Sequence[SizedPlan], every: bool = False
) -> Iterator[tuple[int, Computed]]:
    """Those subscripts on inputs that are cheap to try in full, with their statements' numbers."""
    assigned = set[str]()
    for number, sized in enumerate(plans):
        found = sized.plan.expression.computed
        for computed in filter(_is_cheap, found if found and (every or skips(sized.plan)) else ()):
            is_on_inputs = assigned.isdisjoint(access.name for access in computed.accesses)
            if is_on_inputs and computed.index in sized.extents and computed not in sized.measured:
                yield number, computed
        assigned.add(sized.plan.result.name)


def skips(plan: StatementPlan) -> bool:
    """Whether a statement's loops may pass over some values of its indices."""
    whole = plan.expression
    is_sparse = any(access.is_sparse for access in (plan.result, *whole.accesses))
    is_nothing = isinstance(whole, Scatter) and skips_absent_terms(whole)
    return is_sparse or is_nothing or plan.statement.is_let or any(map(is_condition, whole.walk()))


def _is_cheap(computed: Computed) -> bool:
    return _is_along_one_array(computed) or bool(digits(computed.value))


def _is_along_one_array(node: Expr) -> bool:
    """Whether it has no more values than one of the dense arrays that it reads."""
    arrays = [access for access in node.accesses if access.subscripts]
    is_dense = not any(access.is_sparse or _is_padded(access) for access in arrays)
    return is_dense and any(set(node.indices) <= {s.plain for s in a.subscripts} for a in arrays)


def _is_padded(access: Access) -> bool:
    return any(subscript.pad is not None for subscript in access.subscripts)


@record
class Subscripts:
    """Evaluates the subscripts of one statement, on these tensors and extents."""

    tensors: Mapping[str, Stored]
    extents: Mapping[Index, int]

    def reach(self, computed: Computed) -> int:
        """The least size that holds all of a subscript's values. None of them may be negative."""
        if not all(self.extents[index] for index in computed.indices):
            return 0
        size = self.extents.get(computed.index, _LONGEST)
        if name := self.whole_array(computed):
            values = self.tensors[name].values
            most = int(values.view(f"u{values.itemsize}").max())  # a negative one is huge
            if most < min(size, np.iinfo(values.dtype).max + 1):
                return most + 1
        least, most = self._range(computed.value, computed)
        if least < 0 or most >= size:
            extreme = least if least < 0 else most
            raise self._first_stray(computed) or self._error(computed, extreme)
        return most + 1

    def whole_array(self, computed: Computed) -> str:
        """The name of the dense array whose elements are just the subscript's values, if any."""
        array = _uncast(computed.value)
        if not isinstance(array, Access) or array.is_sparse or not array.subscripts:
            return ""
        return array.name if self._is_whole(array) else ""

    def diagnose(self, stray: StraySubscript) -> SubscriptError:
        """The error for a subscript that compiled code refused. Threads may have met any first."""
        computed, value, *place = stray.found
        if computed.written:
            return self._error(computed.written, value)
        first = self._first_stray(computed) if _is_along_one_array(computed) else None
        return first or self._error(computed, value, place)

    def _range(self, node: Expr, within: Computed) -> tuple[int, int]:
        """The least and the greatest value. Interval arithmetic is exact if no index repeats."""
        if isinstance(node, Coordinate) and node.subscript.plain:
            return 0, self.extents[node.subscript.plain] - 1
        if (values := self._values_by_entries(node)) is not None:
            return int(values.min()), int(values.max())
        if is_implicit_cast(node) and node.children[0].dtype.kind in "biu":
            return self._range(node.children[0], within)
        if node is within.value and is_apply(node, "abs"):  # it is enough that it is not negative
            return 0, max(map(abs, self._range(node.children[0], within)))
        if isinstance(node, Apply) and (ends := self._interval(node, within)):
            return ends
        if not self._can_list(node):
            message = f"`{show(within)}` has too many values to try, so they cannot give a size."
            raise SparseError(message, within.span, f"Declare the shape of `{within.tensor}`.")
        values = self._values(node, node.indices)
        return int(values.min()), int(values.max())

    def _interval(self, node: Apply, within: Computed) -> tuple[int, int] | None:
        """An operator's range, if its operands' ranges tell it exactly."""
        if not is_apply(node, *_GAPLESS, "mul", "mod") or not _are_apart(node.arguments):
            return None
        ranges = [self._range(argument, within) for argument in node.arguments]
        if is_apply(node, "floordiv", "mod") and ranges[1][0] <= 0:
            return None
        if is_apply(node, "mod"):
            (least, most), (modulus, _) = ranges
            if node.arguments[1].indices or not _has_no_gaps(node.arguments[0]):
                return None
            wraps = least // modulus != most // modulus
            return (0, modulus - 1) if wraps else (least % modulus, most % modulus)
        ends = (np.array(pair, object) for pair in ranges)  # Python's integers never wrap
        corners = OPERATORS[node.operator].function(*np.ix_(*ends))
        return corners.min(), corners.max()

    def _values_by_entries(self, node: Expr) -> Any:
        """The values of a function of one tensor: for each entry, and once for the absent ones."""
        arrays = {access for access in node.accesses if access.subscripts}
        if len(arrays) != 1 or any(isinstance(part, Coordinate | Present) for part in node.walk()):
            return None
        if not self._is_whole(array := arrays.pop()):
            return None
        stored = canonical(array.name, self.tensors[array.name])
        values = stored.values.ravel("K")
        if values.size < prod(stored.shape):
            values = np.append(values, astype(stored.format.fill, array.dtype))
        if node == array:
            return values
        entry = Index("0")  # no index of a user's has this name
        listed = Subscripts(
            {**self.tensors, array.name: borrow(values)}, {**self.extents, entry: values.size}
        )
        along = replace(array, subscripts=(Subscript.of(entry),))
        return listed._values(replaced(node, {array: along}), [entry])

    def _is_whole(self, access: Access) -> bool:
        """Whether an access reads each element of its tensor."""
        sizes = (s.plain and self.extents[s.plain] for s in access.subscripts)
        is_square = len(access.indices) < len(access.subscripts)
        return not is_square and tuple(sizes) == self.tensors[access.name].shape

    def _can_list(self, node: Expr) -> bool:
        count = prod(self.extents[index] for index in node.indices)
        is_few = count <= _MOST_TRIED and not any(map(_is_padded, node.accesses))
        return is_few or _is_along_one_array(node)

    def _values(self, node: Expr, grid: Sequence[Index]) -> Any:
        """An expression's values, with an axis for each index of the `grid` that it uses."""
        match node:
            case Literal(value):
                return np.asarray(value)
            case Extent(index):
                return np.asarray(self.extents[index])
            case Coordinate(subscript):
                return self._places(subscript, grid)
            case Access(name, subscripts) | Present(Access(name, subscripts)):
                stored = canonical(name, self.tensors[name])
                if isinstance(node, Present):
                    marks = np.ones_like(stored.values, bool)
                    stored = replace(stored, format=replace(stored.format, fill=0), values=marks)
                return _elements(stored, [self._places(s, grid) for s in subscripts])
        assert isinstance(node, Apply)
        arguments = [self._values(argument, grid) for argument in node.arguments]
        is_cast = node.operator not in OPERATORS
        with np.errstate(all="ignore"):
            result = arguments[0] if is_cast else OPERATORS[node.operator].function(*arguments)
            return np.asarray(result).astype(node.dtype, copy=False)

    def _places(self, subscript: Subscript, grid: Sequence[Index]) -> Any:
        if computed := subscript.computed:
            places = self._values(computed.value, grid)
            if places.size and not 0 <= places.min() <= places.max() < self.extents[computed.index]:
                self.reach(computed)  # raises, and says where
            return places
        start = sum(n * int(self.tensors[name].values) for name, n in subscript.inputs)
        places = np.asarray(start + subscript.offset)
        for index, n in subscript.terms:
            shape = [-1 if index == other else 1 for other in grid]
            places = places + n * np.arange(self.extents[index]).reshape(shape)
        return places

    def _first_stray(self, computed: Computed) -> SubscriptError | None:
        """The error for the first value that is out of range, if they can all be tried."""
        if not self._can_list(computed):
            return None
        values = np.asarray(self._values(_uncast(computed.value), computed.indices))
        is_stray = (values < 0) | (values >= self.extents.get(computed.index, _LONGEST))
        if not is_stray.any():
            return None
        place = np.unravel_index(is_stray.argmax(), is_stray.shape)
        return self._error(computed, int(values[place]), list(map(int, place)))

    def _error(self, computed: Computed, value: int, place: Sequence[int] = ()) -> SubscriptError:
        """Says that a subscript has this value where its first indices have those in `place`."""
        at, array = dict(zip(computed.indices, place)), _uncast(computed.value)
        if isinstance(array, Access) and at and (position := self._position(array, at)):
            fact = f"`{array.name}[{position}]` is {value}"
        else:
            where = ", ".join(f"{index} = {number}" for index, number in at.items())
            fact = f"`{show(computed)}` is {value}" + f" at {where}" * bool(where)
        size = self.extents.get(computed.index)
        dimension = f"axis {computed.axis} of `{computed.tensor}`"
        if size is None:
            return SubscriptError(f"{fact}, which cannot be a place on {dimension}.", computed.span)
        message = f"{fact}, which is outside {dimension}, of size {size}."
        hint = "Subscripts do not count from the end." if value < 0 else ""
        return SubscriptError(message, computed.span, hint)

    def _position(self, array: Access, at: Mapping[Index, int]) -> str:
        """Spells the element that an access reads when its indices have these values."""
        if all(s.plain in at for s in array.subscripts):
            return ", ".join(str(at[s.spanned]) for s in array.subscripts)
        is_known = all(a.name in self.tensors and not _is_padded(a) for a in array.accesses)
        if not is_known or not at.keys() >= set(array.indices):
            return ""
        there = substitute(array, {index: Subscript(offset=n) for index, n in at.items()})
        assert isinstance(there, Access)
        return ", ".join(str(self._places(s, ())) for s in there.subscripts)


def _are_apart(operands: Sequence[Expr]) -> bool:
    """Whether no two of them share an index, so that each varies freely."""
    used = [index for operand in operands for index in operand.indices]
    return len(set(used)) == len(used)


def _has_no_gaps(node: Expr) -> bool:
    """Whether it is sure to take every value from its least to its greatest."""
    if not node.indices or (isinstance(node, Coordinate) and node.subscript.plain):
        return True
    if is_apply(node, "floordiv") and node.children[1].indices:
        return False
    operands = node.children
    return is_apply(node, *_GAPLESS) and _are_apart(operands) and all(map(_has_no_gaps, operands))


def _elements(stored: Stored, places: Sequence[np.ndarray]) -> np.ndarray:
    """`array[places]`, without making a large sparse tensor dense."""
    if not stored.format.is_sparse or prod(stored.shape) <= _MOST_TRIED:
        return np.asarray(to_dense(stored)[tuple(places)])
    wanted, (coordinates, values) = np.broadcast_arrays(*places), coordinates_of(stored)
    both = [np.append(held, asked) for held, asked in zip(coordinates, wanted)]
    distinct, numbers = np.unique(both, axis=1, return_inverse=True)
    table = np.full(distinct.shape[1], astype(stored.format.fill, values.dtype))
    table[numbers[: values.size]] = values
    return table[numbers[values.size :]].reshape(wanted[0].shape)


def _uncast(node: Expr) -> Expr:
    while is_implicit_cast(node):
        node = node.children[0]
    return node
