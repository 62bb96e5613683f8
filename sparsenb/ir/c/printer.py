"""Prints a flattened function as C.

    static const char *compute_y(..., int64_t size_i, double **y_out)
    {
        ...
        #pragma omp parallel for schedule(guided)
        for (int64_t i = 0; i < size_i; i++) {
            double sum = 0.0;
            for (int64_t pA = A_pos1[i]; pA < A_pos1[i + 1]; pA++) {

Results go out through pointers, and the function returns NULL or the check that failed.
A variable is declared where it is first set, so those of a parallel loop are each thread's own.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from sparsenb.ir.c.expressions import Binding, CExpressionPrinter, CInlining, needs_helper
from sparsenb.ir.c.flatten import FlatFunction, fits_in_memory
from sparsenb.ir.c.prelude import Prelude
from sparsenb.ir.c.syntax import declaration, identifier, wrapped
from sparsenb.ir.core import Block, Op, Value, defined_inside, users
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.places import grouped
from sparsenb.ir.pseudocode.inlining import Move
from sparsenb.ir.pseudocode.statements import StatementPrinter
from sparsenb.ir.pseudocode.variables import name_variables
from sparsenb.ir.structure import Range, loop_ranges, share_count
from sparsenb.ir.types import BOOL, MemRef
from sparsenb.support.names import fresh_name

_REDUCTIONS = {"add": "+", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_LOGICAL_REDUCTIONS = {"and": "&&", "or": "||", "xor": "^"}


class _Pair(NamedTuple):
    """The struct that holds an extreme and its place, and the function that combines two."""

    name: str
    function: str
    totals: Sequence[Value]
    terms: Sequence[Value]


class CPrinter(StatementPrinter):
    """Prints the function under `name`. `parameters` then has each one's name and declaration."""

    show: CExpressionPrinter

    def __init__(self, flat: FlatFunction, name: str, prelude: Prelude, is_static: bool) -> None:
        function, inlining = flat.function, CInlining.of(flat.function)
        names = name_variables(function, inlining, identifier, _kind)
        super().__init__(CExpressionPrinter(inlining, names, prelude, flat.wrapping))
        self.flat, self.prelude, self.users = flat, prelude, users(function)
        self.arrays = [op.result for op in function.walk() if op.name == "alloc"]
        self.visible = {names[value] for value in (*function.arguments, *self.arrays)}
        self.exit = "done"  # where a failed check goes
        self.labels = (f"next_{number}" for number in count(1))
        self.pair_names = (f"pair_{number}" for number in count(1))
        self.pairs: dict[Op, list[_Pair]] = {}
        self.has_threads = False  # whether a loop around this place has them
        self.parameters = dict(self.declare_parameters())
        start = f"{'static ' * is_static}const char *{name}"
        self.lines_of(wrapped(start, self.parameters.values() or ["void"], ""))
        self.line("{")
        with self.indented():
            self.print_function(function.entry)
        self.line("}")

    def lines_of(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.line(line)

    def declare_parameters(self) -> Iterator[tuple[str, str]]:
        for value in self.flat.function.arguments:
            is_constant = isinstance(value.type, MemRef) and not self.is_written(value)
            name = self.names[value]
            yield name, "const " * is_constant + declaration(value.type, name)
        for name, value in self.results().items():
            yield name, declaration(value.type, f"*{name}")

    def is_written(self, array: Value) -> bool:
        return any(op.name != "load" for op in self.users.get(array, ()))

    def results(self) -> dict[str, Value]:
        """Each result, by the name of the parameter that receives it."""
        results: dict[str, Value] = {}
        stem, stems = "", set[str]()
        for slot, value in zip(self.flat.results, self.flat.function.entry.terminator.operands):
            if slot.role == "value":
                own = self.names.get(self.inlining.source(value), "result")
                stem = fresh_name(own, stems, "_")
            results[f"{stem}{f'_size{slot.axis}' * (slot.role == 'size')}_out"] = value
        return results

    def print_function(self, body: Block) -> None:
        may_fail = bool(self.arrays) or _has_checks(body)
        if may_fail:
            self.line("const char *error = NULL;")
        for array in self.arrays:
            self.line(f"{declaration(array.type, self.names[array])} = NULL;")
        self.lines_of(f"(void){self.names[v]};" for v in body.arguments if v not in self.users)
        self.print_statements(body)
        for name, value in self.results().items():
            self.statement(f"*{name} = {self.show.code(value)};", body.terminator, [value])
        if may_fail:
            self.print_label("done:")
        self.lines_of(map(self.release, self.arrays))
        self.line(f"return {'error' if may_fail else 'NULL'};")

    def release(self, array: Value) -> str:
        """The statement that frees an array, unless the caller gets it."""
        name, results = self.names[array], self.results()
        if array in results.values():
            return f"if (error) free({name});"
        chosen = [f"{name} != *{out}" for out, value in results.items() if _may_be(value, array)]
        return f"if (error || ({' && '.join(chosen)})) " * bool(chosen) + f"free({name});"

    def print_label(self, text: str) -> None:
        with self.indented(-1):
            self.line(text)

    # Variables

    def declared(self, value: Value, assignment: str) -> str:
        """The statement for an assignment to a variable, which declares it if that is needed."""
        if self.names[value] in self.visible:
            return f"{assignment};"
        self.visible.add(self.names[value])
        return f"{declaration(value.type, assignment)};"

    def declare(self, values: Iterable[Value]) -> None:
        """Declares variables that are set inside a block, and read after it."""
        for value in values:
            if self.names[value] not in self.visible:
                self.line(self.declared(value, self.names[value]))

    @contextmanager
    def scope(self, visible: Iterable[str]) -> Iterator[None]:
        outer, self.visible = self.visible, set(visible)
        with self.indented():
            yield
        self.visible = outer

    def move_code(self, target: Value, source: Value) -> str:
        return self.declared(target, self.show.assignment(self.names[target], source))

    def swap_code(self, moves: list[Move]) -> str:
        self.declare(target for target, _ in moves)
        spares = {f"swap_{number}": move for number, move in enumerate(moves, 1)}
        reads = (f"{declaration(t.type, n)} = {self.show.code(s)};" for n, (t, s) in spares.items())
        writes = (f"{self.names[target]} = {name};" for name, (target, _) in spares.items())
        return f"{{ {' '.join([*reads, *writes])} }}"

    def simple_code(self, op: Op) -> str:
        show = self.show
        match op.name:
            case "store":
                return f"{show.assignment(show.place(op), op.operands[0])};"
            case "assert":
                return self.check(show.code(op.operands[0]), op.attrs["message"])
            case "alloc":
                name, size = self.names[op.result], show.code(op.operands[0])
                self.statement(f"{name} = {self.prelude.use('zeros')}({size}, sizeof *{name});", op)
                return self.check(name, fits_in_memory(op.result))
            case "worker":
                number = show.computation(op).code if self.has_threads else "0"
                return self.declared(op.result, f"{self.names[op.result]} = {number}")
        return self.declared(op.result, show.definition(self.names[op.result], op))

    def check(self, condition: str, message: str) -> str:
        return self.prelude.check(condition, message, self.exit)

    # Control flow

    def body(self, block: Block, counters: Sequence[Value] = ()) -> None:
        with self.scope([*self.visible, *(self.names[counter] for counter in counters)]):
            self.print_statements(block)
            self.print_moves(block.terminator)

    def print_if(self, op: Op, start: str = "if") -> None:
        if start == "if":
            self.declare(self.assigned_results(op))
        self.statement(f"{start} ({self.show.listed(op.operands)}) {{", op, op.operands)
        self.body(op.blocks[0])
        if following := self.else_if(op):
            self.print_if(following, "} else if")
            return
        if self.has_else(op):
            self.statement("} else {", op)
            self.body(op.blocks[1])
        self.line("}")

    def assigned_results(self, op: Op) -> list[Value]:
        """The results that an `if` sets, with those of the `else if`s that follow it."""
        own = [target for side in op.blocks for target, _ in self.real_moves(side.terminator)]
        assigned = {self.names[v] for v in defined_inside(op) if v in self.names}
        own += [result for result in op.results if self.names[result] in assigned]
        return own + (self.assigned_results(inner) if (inner := self.else_if(op)) else [])

    def print_loop(self, op: Op) -> None:
        self.print_moves(op)
        if op.name == "while":
            self.print_while(op)
        elif op.name == "parallel":
            self.print_parallel(op)
        else:
            (axis,) = loop_ranges(op)
            self.statement(self.header(axis), op, axis[1:])
            self.body(op.blocks[0], [axis.iv])
            self.line("}")

    def header(self, axis: Range) -> str:
        name, step = self.names[axis.iv], self.show.code(axis.step)
        lower, upper = self.show.uncast(axis.lower), self.show.uncast(axis.upper)
        advance = f"{name}++" if step == "1" else f"{name} += {step}"
        test = f"{name} < {upper.within(Binding.SUM)}"
        return f"for ({declaration(axis.iv.type, name)} = {lower.code}; {test}; {advance}) {{"

    def print_while(self, op: Op) -> None:
        before, after = op.blocks
        go, found = before.terminator.operands[0], defined_inside(op)
        read_later = self.inlining.variables(v for v in op.results if v in self.users) & found
        self.declare(sorted(read_later, key=self.names.__getitem__))
        is_plain = not self.inlining.statements(before)
        self.statement(f"while ({self.show.code(go) if is_plain else 'true'}) {{", op)
        with self.scope(self.visible):
            if not is_plain:
                self.print_statements(before)
                self.statement(f"if ({self.show.opposite(go)}) break;", before.terminator, [go])
            self.print_statements(after)
            self.print_moves(after.terminator)
        self.line("}")

    # Threads

    def print_parallel(self, op: Op) -> None:
        """Prints a parallel loop. As in the machine code, only an outermost one gets threads."""
        axes, body = loop_ranges(op), op.blocks[0]
        gets_threads = op.attrs.get("threads", True) and not self.has_threads
        may_fail = gets_threads and _has_checks(body)
        self.prelude.use("omp")
        self.pack_pairs(op)
        self.statement(self.thread_pragma(op) if gets_threads else self.lane_pragma(op), op)
        for depth, axis in enumerate(axes):
            with self.indented(depth):
                self.statement(self.header(axis), op, axis[1:])
        outer = self.exit, self.has_threads
        self.exit = next(self.labels) if may_fail else self.exit
        self.has_threads |= gets_threads
        # No variable from outside is set in here, so one of the same name is declared afresh.
        with self.indented(len(axes) - 1), self.scope(self.names[axis.iv] for axis in axes):
            if may_fail:
                self.line("if (error) continue;")
            self.print_statements(body)
            self.print_reduce(op)
            if may_fail:
                self.print_label(f"{self.exit}:;")
        self.exit, self.has_threads = outer
        for depth in reversed(range(len(axes))):
            with self.indented(depth):
                self.line("}")
        if may_fail:
            self.line(f"if (error) goto {self.exit};")
        self.unpack_pairs(op)

    def thread_pragma(self, loop: Op) -> str:
        clauses = self.clauses(loop)
        if _has_checks(loop.blocks[0]):
            clauses.append(f"reduction({self.prelude.use('any_error')}:error)")
        # Fixed shares make a sum repeat to the bit. Otherwise rows of any length share out evenly.
        shares = share_count(loop)
        is_uneven = any(op.name in LOOPS for op in loop.blocks[0].walk())
        is_static = shares or loop.results or not is_uneven
        clauses.append(f"schedule({'static' if is_static else 'guided'})")
        if shares:
            clauses.append(f"num_threads({self.show.code(shares)})")
        return " ".join(["#pragma omp parallel for", *clauses])

    def lane_pragma(self, loop: Op) -> str:
        in_order = any(op.name in {*LOOPS, "assert", "worker"} for op in loop.blocks[0].walk())
        if in_order or not loop.attrs.get("independent", True):
            return "/* This loop is parallel too, but it stays on one thread. */"
        return " ".join(["#pragma omp simd", *self.clauses(loop)])

    def clauses(self, loop: Op) -> list[str]:
        depth = len(loop_ranges(loop))
        clauses = [f"collapse({depth})"] * (depth > 1)
        for kind, total, _ in _single_totals(loop):
            type = total.type.element
            if needs_helper(kind, type, total in self.flat.wrapping):
                operator = self.prelude.reduction(kind, type)
            else:
                operator = (_LOGICAL_REDUCTIONS if type == BOOL else _REDUCTIONS)[kind]
            clauses.append(f"reduction({operator}:{self.names[total]})")
        return clauses + [f"reduction({pair.function}:{pair.name})" for pair in self.pairs[loop]]

    def print_reduce(self, loop: Op) -> None:
        reduce = loop.blocks[0].terminator
        for kind, total, term in _single_totals(loop):
            step = Op(kind, [total, term], [total])
            self.statement(f"{self.show.definition(self.names[total], step)};", reduce, [term])
        for name, function, _, terms in self.pairs[loop]:
            pair = f"({function}_pair){{{self.show.listed(terms)}}}"
            self.statement(f"{name} = {function}({name}, {pair});", reduce, terms)

    def pack_pairs(self, loop: Op) -> None:
        """Puts each extreme and its place in a struct, since OpenMP reduces one variable."""
        self.pairs[loop] = []
        for kinds, totals, terms in (zip(*group) for group in _reductions(loop) if group[1:]):
            function = self.prelude.place_reduction(kinds[1], totals[0].type.element)
            self.pairs[loop].append(pair := _Pair(next(self.pair_names), function, totals, terms))
            self.line(f"{function}_pair {pair.name} = {{{self.show.listed(totals)}}};")

    def unpack_pairs(self, loop: Op) -> None:
        for pair in self.pairs[loop]:
            for total, field in zip(pair.totals, ("value", "place")):
                self.line(f"{self.names[total]} = {pair.name}.{field};")


def _reductions(loop: Op) -> list[list[tuple[str, Value, Value]]]:
    """The kind, total and term of each reduction, with each place's beside its extreme's."""
    reduce = loop.blocks[0].terminator
    return grouped(reduce, list(zip(reduce.attrs["kinds"], loop.results, reduce.operands)))


def _single_totals(loop: Op) -> list[tuple[str, Value, Value]]:
    return [first for first, *place in _reductions(loop) if not place]


def _kind(value: Value) -> Hashable:
    """Numbers of one type may share a variable. An array keeps its own until it is freed."""
    return value if isinstance(value.type, MemRef) else value.type.element.dtype


def _may_be(value: Value, array: Value) -> bool:
    """Whether a value is this array, or a choice that may give it."""
    match value.op:
        case Op("select", [_, *sides]) if value.type == array.type:
            return any(_may_be(side, array) for side in sides)
        case Op("if", results=results, blocks=blocks) if value.type == array.type:
            sides = [block.terminator.operands[results.index(value)] for block in blocks]
            return any(_may_be(side, array) for side in sides)
    return value is array


def _has_checks(block: Block) -> bool:
    return any(op.name == "assert" for op in block.walk())
