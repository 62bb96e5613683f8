"""Prints the IR as MLIR: functions and control flow here, single operations beside it."""

from collections.abc import Sequence
from dataclasses import replace

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Block, Function, Op
from sparsenb.ir.listing import Line, Listing
from sparsenb.ir.mlir.operations import elementwise_text, lanes_text, memory_text
from sparsenb.ir.mlir.pairs import declared, listed, packed, unpack
from sparsenb.ir.mlir.syntax import (
    MlirWriter,
    Names,
    has_complex_lanes,
    loop_header,
    only_changes_sign,
    result_types_text,
    string_text,
    symbol_text,
    type_text,
    types_text,
)
from sparsenb.ir.opcodes import ELEMENTWISE, LANE_OPS
from sparsenb.ir.places import best_place, grouped
from sparsenb.ir.structure import (
    captured_values,
    initial_values,
    loop_ranges,
    share_count,
    successors,
)
from sparsenb.ir.types import INDEX


def print_mlir(functions: Sequence[Function]) -> Listing:
    return MlirPrinter().print_module(functions)


class MlirPrinter(MlirWriter):
    """Prints functions as MLIR. A subclass may define or override `print_<opcode>`."""

    def __init__(self) -> None:
        super().__init__()
        self.declarations: dict[tuple[str, str], str] = {}
        self.symbols = Names()

    def print_module(self, functions: Sequence[Function]) -> Listing:
        for number, function in enumerate(functions):
            if number:
                self.line("")
            self.print_function(function)
        return Listing((*self.lines, *self.declared()))

    def callee(self, stem: str, signature: str) -> str:
        """The symbol of a function that is only declared."""
        if (stem, signature) not in self.declarations:
            self.declarations[stem, signature] = f"@{self.symbols.fresh(stem)[1:]}"
        return self.declarations[stem, signature]

    def declared(self) -> list[Line]:
        declarations = self.declarations.items()
        return [Line(f"func.func private {symbol}{types}") for (_, types), symbol in declarations]

    def print_function(self, function: Function) -> None:
        self.start_function()
        self.labels = {block: f"^bb{number}" for number, block in enumerate(function.blocks)}
        ends = (block.terminator for block in function.blocks)
        returned = next((end.operands for end in ends if end.name == "return"), [])
        arrow = f" -> {result_types_text(returned)}" if returned else ""
        signature = f"{symbol_text(function.name)}({self.parameters(function.arguments)}){arrow}"
        self.line(f"func.func {signature} {{")
        top = len(self.lines)
        for block in function.blocks:
            if block is not function.entry:
                self.print_label(self.labels[block], block)
            self.print_body(block)
        self.line("}")
        # Only now is it known which constants MLIR's spellings need besides the IR's own.
        self.lines[top:top] = self.constant_lines()

    def constant_lines(self) -> list[Line]:
        constants = self.constants.items()
        return [Line(f"{self.indent}{name} = {text}", op, 1) for text, (name, op) in constants]

    def print_label(self, label: str, block: Block, op: Op | None = None) -> None:
        self.line(f"{label}({self.parameters(block.arguments)}):".replace("():", ":"), op)

    def print_body(self, block: Block, yield_as: str = "scf.yield") -> None:
        """A block's operations, indented. As in MLIR, a yield of nothing is left out."""
        with self.indented():
            for op in block.ops:
                if op.name != "yield":
                    self.print_op(op)
                elif op.operands:
                    self.line(f"{yield_as} {self.typed(op.operands)}", op)

    def print_op(self, op: Op) -> None:
        if method := getattr(self, f"print_{op.name}", None):
            method(op)
        elif any(has_complex_lanes(value.type) for value in op.operands + op.results):
            self.print_as_call(op)
        elif op.name in LANE_OPS:
            self.define(op, lanes_text(self, op))
        elif op.name not in ELEMENTWISE:
            self.define(op, memory_text(self, op))
        elif not only_changes_sign(op):
            self.define(op, elementwise_text(self, op))

    # Operations that are not one expression

    def print_constant(self, op: Op) -> None:
        self.name(op.result)

    def print_alloc(self, op: Op) -> None:
        self.define(op, f"memref.alloc({self.names(op.operands)}) : {types_text(op.results)}")
        if op.attrs.get("zeroed"):
            element = op.result.type.element
            zero = f"{self.constant(0, element)} : {type_text(element)}"
            self.line(f"linalg.fill ins({zero}) outs({self.typed(op.results)})", op)

    def print_assert(self, op: Op) -> None:
        self.line(f"cf.assert {self.name(op.operands[0])}, {string_text(op.attrs['message'])}", op)

    def print_as_call(self, op: Op) -> None:
        """Prints an operation that MLIR lacks as a call to a function that is only declared."""
        signature = f"({types_text(op.operands)}) -> {result_types_text(op.results)}"
        details = (str(op.attrs[key]) for key in ("kind", "lane") if key in op.attrs)
        callee = self.callee("_".join([f"sparsenb.{op.name}", *details]), signature)
        self.define(op, f"func.call {callee}({self.names(op.operands)}) : {signature}")

    print_threads = print_worker = print_among = print_as_call

    def print_launch(self, op: Op) -> None:
        """Prints a launch as one call that covers the whole loop, since MLIR has no thread pool."""
        arguments = [op.operands[0], *captured_values(op)]
        body = symbol_text(op.attrs["body"])
        callee = f"{body}({self.constant(0, INDEX)}, {self.names(arguments)})"
        types = f"(index, {types_text(arguments)}) -> {result_types_text(op.results)}"
        self.define(op, f"func.call {callee} : {types}  // cut into chunks for the threads")

    def print_for(self, op: Op) -> None:
        lower, upper, step = map(self.name, op.operands[:3])
        self.names(op.results)  # results get the plainer names
        variable, *carried = op.blocks[0].arguments
        header = f"scf.for {self.name(variable)} = {lower} to {upper} step {step}"
        if carried:
            header += self.iter_args(op)
        self.open_loop(op, header)
        self.print_body(op.blocks[0])
        self.line("}", op)

    def iter_args(self, loop: Op) -> str:
        carried = loop.blocks[0].arguments[1:]
        return f" iter_args({self.bindings(carried, loop.operands[3:])}) -> ({types_text(carried)})"

    def print_while(self, op: Op) -> None:
        before, after = op.blocks
        self.names(op.results)
        bindings = f" ({self.bindings(before.arguments, op.operands)})" if op.operands else ""
        types = f"({types_text(op.operands)}) -> {result_types_text(op.results)}"
        self.open_loop(op, f"scf.while{bindings} : {types}")
        self.print_body(before)
        self.line("} do {", op)
        if after.arguments:
            self.print_label("^bb0", after, op)
        self.print_body(after)
        if not after.terminator.operands:
            with self.indented():
                self.line("scf.yield", after.terminator)
        self.line("}", op)

    def print_condition(self, op: Op) -> None:
        go, *passed = op.operands
        test = f"scf.condition({self.name(go)})"
        self.line(f"{test} {self.typed(passed)}" if passed else test, op)

    def print_if(self, op: Op) -> None:
        then, otherwise = op.blocks
        arrow = f" -> ({types_text(op.results)})" if op.results else ""
        self.define(op, f"scf.if {self.names(op.operands)}{arrow} {{")
        self.print_body(then)
        if op.results or len(otherwise.ops) > 1:
            self.line("} else {", op)
            self.print_body(otherwise)
        self.line("}", op)

    def print_parallel(self, op: Op) -> None:
        reduce, shares = op.blocks[0].terminator, share_count(op)
        initial = [packed(self, group) for group in grouped(reduce, initial_values(op))]
        results = [(declared(self, group), group) for group in grouped(reduce, op.results)]
        groups = map(self.names, zip(*loop_ranges(op)))
        header = "scf.parallel ({}) = ({}) to ({}) step ({})".format(*groups)
        if initial:
            (starts, types), (names, _) = listed(initial), listed([whole for whole, _ in results])
            types = f"({types})" if initial[1:] else types
            header = f"{names} = {header} init ({starts}) -> {types}"
        note = f"in {self.name(shares)} fixed shares" if shares else ""
        self.line(loop_header(op, header, note), op)
        self.print_body(op.blocks[0])
        self.line("}", op)
        for whole, group in results:
            unpack(self, whole, group)

    def print_reduce(self, op: Op) -> None:
        names, types = listed([packed(self, group) for group in grouped(op, op.operands)])
        for number, (first, *others) in enumerate(grouped(op, op.blocks)):
            self.line("}, {" if number else f"scf.reduce({names} : {types}) {{", op)
            if others:
                self._print_pair_block(op, first, *others)
            else:
                self.print_label("^bb0", first, op)
                self.print_body(first, "scf.reduce.return")
        if op.blocks:
            self.line("}", op)

    def _print_pair_block(self, reduce: Op, extreme: Block, place: Block) -> None:
        """Prints the blocks of an extreme and of its place as one."""
        sides = {}
        for side, own, at, seen in zip(
            ("lhs", "rhs"), extreme.arguments, place.arguments, place.arguments[2:]
        ):
            sides[declared(self, [own, at], side)] = own, at
            self.value_names[own] = self.value_names[seen] = self.supply.fresh(f"{side}_value")
            self.value_names[at] = self.supply.fresh(f"{side}_place")
        self.line(f"^bb0({', '.join(map(': '.join, sides))}):", reduce)
        with self.indented():
            for whole, group in sides.items():
                unpack(self, whole, group)
            for op in (*extreme.ops[:-1], *place.ops[:-1]):
                self.print_op(op)
            both = packed(self, [*extreme.terminator.operands, *place.terminator.operands])
            self.line(f"scf.reduce.return {both.name} : {both.type}", place.terminator)

    def print_argmax(self, op: Op) -> None:
        """Prints the comparisons and choices that it stands for."""
        builder, first = Builder("place"), len(self.lines)
        with builder.inside(Block()) as block:
            result = best_place(builder, op.name, op.operands)
        for inner in block.ops:
            if inner.result is result:
                self.value_names[result] = self.name(op.result)
            self.print_op(inner)
        self.value_names[op.result] = self.name(result)
        self.lines[first:] = [replace(line, op=op) for line in self.lines[first:]]

    print_argmin = print_argmax

    def print_return(self, op: Op) -> None:
        self.line(f"return {self.typed(op.operands)}" if op.operands else "return", op)

    def print_jump(self, op: Op) -> None:
        self.line(f"cf.br {self._targets(op)}", op)

    def print_branch(self, op: Op) -> None:
        self.line(f"cf.cond_br {self.name(op.operands[0])}, {self._targets(op)}", op)

    def _targets(self, op: Op) -> str:
        return ", ".join(
            self.labels[block] + (f"({self.typed(passed)})" if passed else "")
            for block, passed in successors(op)
        )
