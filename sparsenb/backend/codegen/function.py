"""Writes whole functions: their blocks, the edges between them, and the module around them.

So that a kernel can be interrupted, its loops *pay* with fuel, and poll for signals whenever that
runs out. `loops.py` decides which loops pay, and when.
"""

from collections.abc import Sequence

from sparsenb.backend.codegen.calls import (
    RUNTIME_DECLARATIONS,
    BodyConvention,
    CallingConvention,
    CombineConvention,
    MainConvention,
    symbol,
)
from sparsenb.backend.codegen.loops import NaturalLoop, find_loops
from sparsenb.backend.codegen.operations import Operations, Sites
from sparsenb.backend.codegen.parts import Parts, part_types
from sparsenb.backend.codegen.permutes import table_definitions
from sparsenb.backend.records import FUEL
from sparsenb.backend.target import Target
from sparsenb.backend.writer import Register, identifier, word
from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.structure import successors
from sparsenb.support.records import record

_UNROLL = "!llvm.loop !0"
_KEEP_ROLLED = "!llvm.loop !1"
# A short loop that lies across two cache lines can take half as long again.
_START_A_LINE = "!llvm.loop !2"
_METADATA = """\
!0 = distinct !{!0, !{!"llvm.loop.unroll.full"}}
!1 = distinct !{!1, !{!"llvm.loop.unroll.disable"}}
!2 = distinct !{!2, !{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.align", i32 64}}
"""


@record
class LlvmModule:
    text: str
    main: str  # its symbol
    sites: Sites
    unrolls: bool


def write_program(functions: Sequence[Function], target: Target) -> LlvmModule:
    main, *outlined = functions
    combiners = {op.attrs["combine"] for op in main.walk() if op.name == "launch"}
    signatures = [
        MainConvention(main),
        *((CombineConvention if f.name in combiners else BodyConvention)(f) for f in outlined),
    ]
    sites = Sites()
    code = "\n".join(_FunctionWriter(each, sites, target).text() for each in signatures)
    used = [line for name, line in RUNTIME_DECLARATIONS.items() if f"{name}(" in code]
    used += table_definitions(code)
    return LlvmModule(
        "\n".join([code, *used, _METADATA]), symbol(main.name), sites, _UNROLL in code
    )


class _FunctionWriter(Operations):
    """Writes one function. Block arguments become phi nodes, filled in once all edges are known."""

    def __init__(self, signature: CallingConvention, sites: Sites, target: Target) -> None:
        super().__init__(sites, target)
        self.signature = signature
        self.blocks = signature.function.blocks
        self.labels = {block: f"block{number}" for number, block in enumerate(self.blocks)}
        self.edges: dict[Block, list[tuple[str, list[Parts]]]] = {b: [] for b in self.blocks}
        self.first_lines: dict[Block, int] = {}
        loops = find_loops(signature.function, target.tuning)
        self.loop_after = {loop.before: loop for loop in loops}
        self.loop_ending = {loop.blocks[-1]: loop for loop in loops}
        self.stripped = {loop.blocks[0]: loop for loop in loops if loop.pays == "in strips"}
        # Paying at the top of the body leaves the rest of it in one piece for LLVM to schedule.
        self.paying = {loop.body for loop in loops if loop.pays == "each time"}
        self.strip_end = self.writer.stack_slot(8, "strip_end")

    def text(self) -> str:
        writer = self.writer
        self.parts.update(zip(self.blocks[0].arguments, self.signature.receive(writer)))
        for block in self.blocks:
            if block is not self.blocks[0]:
                self.start(block)
            for op in block.ops[:-1]:
                self.write(op)
            if block is self.blocks[0]:
                self.point_to_parts(self.signature.function)
            self.end(block)
        self.frame.finish()
        for block, line in self.first_lines.items():
            writer.lines[line] = "\n".join([writer.lines[line], *self.phis(block)])
        # A function with no loop only sets others going, so compiling it quickly matters more.
        effort = "" if self.loop_after else " noinline optnone"
        return writer.text(self.signature.header + effort)

    def start(self, block: Block) -> None:
        writer = self.writer
        self.first_lines[block] = len(writer.lines)
        writer.start(self.labels[block])
        for argument in block.arguments:
            hint, types = identifier(argument.name), part_types(argument.type)
            self.parts[argument] = [Register(type, f"%{writer.fresh(hint)}") for type in types]
        if block in self.paying:
            self.frame.burn(word(1))

    def phis(self, block: Block) -> list[str]:
        lines = []
        for number, argument in enumerate(block.arguments):
            for at, part in enumerate(self.parts[argument]):
                edges = self.edges[block]
                incoming = (f"[{values[number][at].name}, %{label}]" for label, values in edges)
                lines.append(f"  {part.name} = phi {part.type} {', '.join(incoming)}")
        return lines

    def end(self, block: Block) -> None:
        op, note = block.terminator, ""
        if op.name == "return":
            self.return_(op)
            return
        if block in self.stripped:
            self.test_strip(self.stripped[block])
            return
        if block in self.loop_after:
            self.enter_loop(self.loop_after[block])
        if block in self.loop_ending:
            loop = self.loop_ending[block]
            self.repeat_loop(loop)
            note = _UNROLL if loop.unrolled else _START_A_LINE if loop.innermost else _KEEP_ROLLED
        for target, arguments in successors(op):
            self.note_edge(target, arguments)
        if op.name == "jump":
            self.writer.jump(self.labels[op.attrs["target"]], note)
        else:
            then, otherwise = (self.labels[target] for target in op.attrs["targets"])
            is_rare = bool(op.attrs.get("unlikely"))
            self.writer.branch(self.register(op.operands[0]), then, otherwise, is_rare)

    def note_edge(self, target: Block, arguments: Sequence[Value]) -> None:
        self.edges[target].append((self.writer.label, self.all_parts(arguments)))

    def return_(self, op: Op) -> None:
        types = [value.type for value in op.operands]
        self.signature.hand_back(self.writer, types, self.all_parts(op.operands))
        self.frame.leave_fuel()
        self.writer.do("ret i64 0")

    def enter_loop(self, loop: NaturalLoop) -> None:
        if loop.range and loop.pays in ("in advance", "in strips"):
            self.pay_ahead(loop, *self.indices([loop.range.lower, loop.range.upper]))

    def pay_ahead(self, loop: NaturalLoop, start: Register, end: Register) -> None:
        writer = self.writer
        if loop.pays == "in strips":
            furthest = writer.call("i64", "@llvm.sadd.sat", start, word(FUEL))
            end = writer.call("i64", "@llvm.smin", end, furthest)
            writer.store(end, self.strip_end)
        self.frame.burn(writer.call("i64", "@llvm.smax", writer.binary("sub", end, start), word(1)))

    def test_strip(self, loop: NaturalLoop) -> None:
        """Writes the test of a strip-mined loop: go on in this strip, start another, or leave."""
        assert loop.range
        writer, test = self.writer, loop.blocks[0]
        iv, upper = self.indices([loop.range.iv, loop.range.upper])
        with writer.when(writer.compare("icmp slt", iv, writer.load("i64", self.strip_end))):
            writer.jump(self.labels[loop.body])
        with writer.when(writer.compare("icmp slt", iv, upper), "strip", rare=True):
            self.pay_ahead(loop, iv, upper)
            self.note_edge(test, test.arguments)
            writer.jump(self.labels[test])
        _, (after, results) = successors(test.terminator)
        self.note_edge(after, results)
        writer.jump(self.labels[after])

    def repeat_loop(self, loop: NaturalLoop) -> None:
        if loop.range:
            # The sum is written again, with what is known about its overflow.
            iv, step = self.indices([loop.range.iv, loop.range.step])
            if loop.may_overflow:
                following = self.writer.call("i64", "@llvm.sadd.sat", iv, step)
            else:
                following = self.writer.binary("add nsw" if step == word(1) else "add", iv, step)
            self.parts[loop.blocks[-1].terminator.operands[0]] = [following]
