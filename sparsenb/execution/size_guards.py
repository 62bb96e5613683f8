"""Writes the guards by which a fast entry admits inputs of other sizes.

Operands must agree on each index's extent, and the extents must lead the planner to the same code.
Conditions that are cheap are spelled out. For the rest, the planner is asked once for each set of
size classes.
"""

from collections.abc import Callable, Mapping
from typing import Any

from sparsenb.compiler.kernels import dense_indices
from sparsenb.execution.binding import Variables
from sparsenb.execution.executor import Execution
from sparsenb.execution.operands.regularity import are_regular
from sparsenb.execution.steps import PythonWriter
from sparsenb.execution.subscripts import Subscripts, skips
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Computed
from sparsenb.planning.plan import Nest, Plan, signature, steps_of
from sparsenb.planning.program import (
    NEVER_VAST,
    SLACK,
    WIDE,
    SizedPlan,
    dense_dimensions,
    plan_program,
    size_class,
)
from sparsenb.storage.borrowing import borrow
from sparsenb.support.widths import width_class

Bind = Callable[[Mapping[str, Any]], Variables]

_MOST_SEEN = 1024  # sizes that one entry remembers


def guard_sizes(code: PythonWriter, execution: Execution, bind: Bind) -> list[dict[Index, str]]:
    """Guards that sizes match, and lead `plan_program` to the same plans. Gives the extents."""
    shapes = {name: tensor.shape for name, tensor in code.tensors.items()}
    inputs = code.tensors.values()
    data = [f"{array}.size" if t.shape else "1" for t in inputs for array in t.arrays]
    ordinary, facts, all_extents = set[str](), list[str](), list[dict[Index, str]]()
    for number, sized in enumerate(execution.plans):
        extents = _guard_shapes(code, execution, number, shapes)
        borrowed = {i: all_extents[other][old] for i, (other, old) in sized.plan.origins.items()}
        all_extents.append(extents | borrowed)
        limit = f"{SLACK} * ({' + '.join(data) or 0})"
        for index, extent in extents.items():
            if sized.extents[index] == 0:
                facts.append(f"{extent} == 0")
            elif index in sized.sizes.vast:
                facts.append(f"{extent} > max({NEVER_VAST}, {limit})")
                facts.append(f"{extent} {'<' if sized.extents[index] < WIDE else '>='} {WIDE}")
            elif extent not in ordinary:  # it stays so, because the data only grows
                ordinary.add(extent)
                longest = f"min({WIDE - 1}, {limit})"
                facts.append(f"(0 < {extent} <= {NEVER_VAST} or 0 < {extent} <= {longest})")
        result = sized.plan.result
        shape = shapes[result.name] = [extents[index] for index in result.indices]
        data.append(" * ".join(shape[d] for d in dense_dimensions(result.format)) or "1")
    same_facts = " and ".join(facts) or "True"
    if not facts or not execution.executor.compiler.options.is_auto:
        code.guard(same_facts)
    else:
        _guard_classes(code, execution, all_extents, same_facts, bind)
    return all_extents


def guard_widths(code: PythonWriter, execution: Execution, extents: list[dict[Index, str]]) -> None:
    """Guards that each dense width is in the class that its nest was compiled for."""
    for step, nest in execution.nests.items():
        for index, width in nest.widths:
            found = code.call(width_class, extents[step.statement][index])
            code.guard(f"{found} == {code.constant(width)}")


def _guard_classes(
    code: PythonWriter,
    execution: Execution,
    extents: list[dict[Index, str]],
    same_facts: str,
    bind: Bind,
) -> None:
    """Guards that sizes are in classes that get the same plans. Sizes seen before are quickest."""
    lengths = dict.fromkeys(extent for own in extents for extent in own.values())
    known = _KnownSizes(execution, bind)
    counts, per_row = [], []
    for name in execution.inputs.sizes().entries:
        tensor = code.tensors[name]
        rows = " * ".join(tensor.shape[d] for d in dense_dimensions(tensor.format))
        counts.append(f"len({tensor.arrays[-1]})")
        per_row.append(counts[-1] + (f" / ({rows} or 1)" if rows else ""))
        if known.large:  # one coordinate tells a reordered matrix, which may be less regular
            counts.append("{0}.size and {0}.item({0}.size // 3)".format(tensor.arrays[-2]))
    sizes = f"({', '.join([*lengths, *counts])},)"
    is_alike = code.call(known.admit, "inputs", sizes, *lengths, *per_row)
    code.guard(f"{sizes} in {code.constant(known.seen)} or {same_facts} and {is_alike}")


def _code_key(plan: Plan) -> object:
    """What two plans have in common if they get the same code, given widths in the same classes."""
    nests = (step for step in steps_of(plan) if isinstance(step, Nest))
    return signature(plan), list(map(dense_indices, nests))


class _KnownSizes:
    """Learns which sizes get the same plans as one call. It plans once for each set of classes."""

    def __init__(self, execution: Execution, bind: Bind) -> None:
        self.planner = execution.executor.compiler.planner
        self.types = execution.inputs.types()  # a call with other types fails a later guard
        self.bind = bind
        self.signatures = [_code_key(each.plan.tree) for each in execution.plans]
        self.large = [each.nest for each in execution.nests.values() if each.nest.may_replay]
        self.regularity = self._regularity(execution.inputs)
        self.sampled: dict[tuple[int, ...], bool] = {}
        self.answers: dict[tuple[float, ...], bool] = {}
        self.seen: set[tuple[int, ...]] = set()

    def admit(self, inputs: Mapping[str, Any], sizes: tuple[int, ...], *classed: float) -> bool:
        classes = tuple(map(size_class, classed))
        if classes not in self.answers:
            measured = self.bind(inputs).sizes()
            plans = plan_program(self.planner.program, self.planner, self.types, measured, {})
            self.answers[classes] = [_code_key(each.plan.tree) for each in plans] == self.signatures
        if self.large and self.answers[classes] and not self._is_as_regular(inputs, sizes):
            return False
        if len(self.seen) >= _MOST_SEEN:
            self.seen.clear()
        # Whether a longer index is vast depends on all of the data, so it is asked every time.
        if self.answers[classes] and max(sizes) <= NEVER_VAST:
            self.seen.add(sizes)
        return self.answers[classes]

    def _is_as_regular(self, inputs: Mapping[str, Any], sizes: tuple[int, ...]) -> bool:
        """Sampling is slow and decides only speed, so inputs that seem known are spared it."""
        if len(self.sampled) >= _MOST_SEEN:
            self.sampled = {}
        if (answer := self.sampled.get(sizes)) is None:
            answer = self.sampled[sizes] = self._regularity(self.bind(inputs)) == self.regularity
        return answer

    def _regularity(self, inputs: Variables) -> list[bool]:
        return [are_regular(nest, self.planner.program, inputs.stored) for nest in self.large]


def _guard_shapes(
    code: PythonWriter, execution: Execution, number: int, shapes: Mapping[str, list[str]]
) -> dict[Index, str]:
    """Guards that one statement's operands agree on each index's extent. Gives the extents.

    Extents that affine sums, boundaries or a declaration decide are constants, so sizes must stay
    as they were.
    """
    sizer, sized = execution.executor.compiler.planner.sizers[number], execution.plans[number]
    target, extents = sizer.statement.target.name, dict[Index, str]()
    padded = [use for use in sizer.padded if not use.subscript.computed]
    is_declared = execution.program.declaration(target).has_shape
    is_fixed = sizer.affine or sizer.cyclic or padded or is_declared
    continues = sizer.statement.update and target in shapes
    for use in (*sizer.uses, *padded, *sizer.gathers, *(sizer.left if continues else ())):
        size, index = shapes[use.access.name][use.axis], use.subscript.spanning
        if index is None or is_fixed:
            code.guard(f"{size} == {use.size(sized.shapes)}")
        elif extents.setdefault(index, size) != size:
            code.guard(f"{size} == {extents[index]}")
    extents = {index: str(sized.extents[index]) for index in sizer.indices} | extents
    known = {
        i: extent for i, extent in extents.items() if all(i != c.index for c in sized.measured)
    }
    for computed in sized.measured:
        shortcut = _same_reach(code, execution, sized, computed)
        extents[computed.index] = code.assign(shortcut + spell_reach(code, computed, known))
    return extents


def _same_reach(code: PythonWriter, execution: Execution, sized: SizedPlan, place: Computed) -> str:
    """Spells the start of a choice that spares a pass over an index array which has not changed.

    If the largest value is still where it was, a scatter needs that much room. The loops refuse
    any value that needs more, and the general entry then measures again.
    """
    name = Subscripts(execution.inputs.stored, sized.extents).whole_array(place)
    if not name or skips(sized.plan) or not (size := sized.extents[place.index]):
        return ""
    array, at = code.tensors[name].arrays[0], execution.inputs.stored[name].values.argmax()
    return f"{size} if {array}.size > {at} and {array}.item({at}) == {size - 1} else "


def spell_reach(code: PythonWriter, computed: Computed, extents: Mapping[Index, str]) -> str:
    """Spells the call that checks a subscript's values, and finds the size that they need."""
    tensors = {}
    for access in computed.accesses:
        tensor = code.tensors[access.name]
        tensors[access.name] = tensor.stored or code.call(borrow, tensor.arrays[0])
        if access.subscripts and not tensor.stored:  # machine code has not yet seen its type
            code.guard(f"{tensor.arrays[0]}.dtype == {code.constant(access.dtype)}")
    tables = (
        "{" + ", ".join(f"{code.constant(key)}: {text}" for key, text in table.items()) + "}"
        for table in (tensors, extents)
    )
    return f"{code.call(Subscripts, *tables)}.reach({code.constant(computed)})"
