"""Names the variables of pseudocode.

In the IR every update makes a new value. They read best under one name, as in `sum += x`, and
that is right so long as no two of them are needed at once. So this is register allocation, with
names for registers: find which values are alive together, then colour them.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from sparsenb.ir.core import Block, Function, Op, Value, defined_inside
from sparsenb.ir.listing import one_line
from sparsenb.ir.pseudocode.inlining import Inlining, is_hidden_cast
from sparsenb.ir.structure import loop_ranges
from sparsenb.support.names import numbered

_LONGEST_SUBSCRIPTS = 8  # characters, for a name that spells them out


def name_variables(
    function: Function,
    inlining: Inlining,
    spell: Callable[[str], str] = str,
    kind: Callable[[Value], Hashable] = lambda value: None,
) -> dict[Value, str]:
    """Each variable's name, as `spell` writes it. Only variables of one `kind` share a name."""
    liveness = _Liveness(inlining)
    # Arguments count as needed to the end, so that nothing takes their names.
    arguments = set(function.arguments)
    liveness.define(function.arguments, liveness.before_block(function.entry, arguments))
    variables = _in_program_order(function, liveness.clashes)
    hints = _hints(function, inlining, variables)
    names: dict[Value, str] = {}
    kinds: dict[str, Hashable] = {}
    for value in variables:
        taken, own = {names.get(other) for other in liveness.clashes[value]}, kind(value)
        free = (name for name in map(spell, numbered(hints[value], "_")) if name not in taken)
        names[value] = next(name for name in free if kinds.setdefault(name, own) == own)
    return names


def _in_program_order(function: Function, variables: Iterable[Value]) -> list[Value]:
    values = list(function.arguments)
    for op in function.walk():
        values += [*op.results, *(argument for block in op.blocks for argument in block.arguments)]
    wanted = set(variables)
    return [value for value in values if value in wanted]


def _hints(function: Function, inlining: Inlining, variables: list[Value]) -> dict[Value, str]:
    """A name for each value: its own, that of one it is assigned to or from, or a new one."""
    hints = {value: _spelled(value.name) for value in variables if value.name}
    for alias in inlining.aliases:
        if alias.name and inlining.source(alias) not in inlining.inlined:
            hints.setdefault(inlining.source(alias), _spelled(alias.name))
    counters = [r.iv for op in inlining.moves if op.blocks for r in loop_ranges(op)]
    fixed = {*function.arguments, *counters, *inlining.inlined}
    partners = defaultdict(list)
    for target, source in itertools.chain(*inlining.moves.values()):
        if (source := inlining.source(source)) not in fixed:
            partners[target].append(source)
            partners[source].append(target)

    def spread(*pending: Value) -> None:
        queue = list(pending)
        for value in queue:
            unnamed = [partner for partner in partners[value] if partner not in hints]
            hints.update(dict.fromkeys(unnamed, hints[value]))
            queue += unnamed

    spread(*hints)
    for value in variables:
        if value not in hints and (hint := _name_of_element(value, inlining, hints)):
            hints[value] = hint
            spread(value)
    used = set(hints.values())
    fresh = (name for number in itertools.count(1) if (name := f"t{number}") not in used)
    for value in variables:
        if value not in hints:
            hints[value] = next(fresh)
            spread(value)
    return hints


def _spelled(name: str) -> str:
    """A name as an identifier. A blocked index's `i/2` and `i%2` must not read as arithmetic."""
    return re.sub(r"%\d+", "_within", re.sub(r"/\d+", "_block", one_line(name)))


def _name_of_element(value: Value, inlining: Inlining, hints: dict[Value, str]) -> str:
    """`x[j]` is kept in `x_j`, `A.values[pA]` in `A_value`, and `A.pos1[i + 1]` in `end_A`."""
    if value.op and is_hidden_cast(value.op):
        value = value.op.operands[0]
    if not value.op or value.op.name != "load":
        return ""
    array, *subscripts = inlining.operands(value.op)
    tensor, _, part = hints.get(array, "").partition(".")
    if part.startswith("pos"):
        last = subscripts[-1]
        if last.op and last.op.name == "select":  # an absent parent reads position 0
            last = last.op.operands[1]
        is_next = last.constant == 1 or (last.op and last.op.name == "add" and not last.name)
        return f"{'end' if is_next else 'start'}_{tensor}"
    if part:
        return f"{tensor}_value" if part == "values" else ""
    names = [hints.get(subscript, "") for subscript in subscripts]
    if not (tensor and names and all(names)):
        return ""
    joined = "".join(names)
    return f"{tensor}_{joined if len(joined) <= _LONGEST_SUBSCRIPTS else 'value'}"


class _Liveness:
    """Liveness analysis: finds which variables are needed at once, and so cannot share a name."""

    def __init__(self, inlining: Inlining) -> None:
        self.inlining = inlining
        self.clashes: dict[Value, set[Value]] = defaultdict(set)

    def define(self, values: list[Value], live: set[Value]) -> set[Value]:
        """Returns what is needed before the values are defined, all at once."""
        for value in values:
            self.clashes[value].update(live, values)
            for other in live:
                self.clashes[other].add(value)
        return live.difference(values)

    def before_moves(self, op: Op, live: set[Value]) -> set[Value]:
        moves = self.inlining.moves.get(op, [])
        targets = {target for target, _ in moves}
        for target, source in moves:
            # A copy may share a name with its original, since they are equal.
            self.define([target], (live - {self.inlining.source(source)}) | targets)
        return (live - targets) | self.inlining.variables(source for _, source in moves)

    def before_block(self, block: Block, live: set[Value]) -> set[Value]:
        end = block.terminator
        live = self.before_moves(end, live) | self.inlining.variables(self.inlining.operands(end))
        for op in reversed(self.inlining.statements(block)):
            if op.name == "if":
                live = set().union(*(self.before_block(side, live) for side in op.blocks))
            elif op.blocks:
                live = self.before_loop(op, live)
            else:
                live = self.define(op.results, live)
            live |= self.inlining.variables(op.operands)
        return live

    def before_loop(self, loop: Op, after: set[Value]) -> set[Value]:
        inlining = self.inlining
        inside = defined_inside(loop)
        used = (v for block in loop.blocks for op in block.walk() for v in op.operands)
        carried = [target for target, _ in inlining.moves[loop]]
        # Whatever one iteration needs from outside, the next one needs too.
        throughout = ((after | inlining.variables(used)) - inside).union(carried)
        if loop.name == "while":
            self.before_block(loop.blocks[0], after | self.before_block(loop.blocks[1], throughout))
            return self.before_moves(loop, throughout)
        ranges = loop_ranges(loop)
        counters = [axis.iv for axis in ranges]
        bounds = inlining.variables(bound for axis in ranges for bound in axis[1:])
        if inlining.rereads_bounds:
            throughout |= bounds
        self.before_block(loop.blocks[0], throughout.union(counters))
        self.define(counters, throughout)
        if loop.name == "parallel":
            self.define(carried, throughout)
        return self.before_moves(loop, throughout | bounds)
