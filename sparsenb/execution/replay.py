"""Writes down what a call did as one straight-line Python function, for the calls that follow.

Binding, sizing and looking up plans take 20 µs, and a small kernel takes 1. The written function
only checks that the inputs are like the last ones, and returns `NotImplemented` if they are not:

    def replay(inputs):
        v0 = inputs['A']
        if type(v0) is not csr_array: return NotImplemented
        n0, n1 = v0._shape
        ...
        return call(2, v0.indptr, v0.indices, v0.data, v1, n0, n1)

Machine code checks each array's type and layout itself. Whatever is unusual or wrong is left to
the general path, which has the error messages.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sparsenb.backend.scratch import recycling
from sparsenb.compiler.kernels import CompiledNest, Compiler
from sparsenb.emission.parameters import Parameter
from sparsenb.execution.assembled import assembler
from sparsenb.execution.execution import Done
from sparsenb.execution.operands.converting import convert
from sparsenb.execution.preparation import NEVER_VAST, SLACK, WIDE
from sparsenb.execution.replay_inputs import Inputs, Operand
from sparsenb.execution.script import Script
from sparsenb.notation.sizes import Sizer
from sparsenb.notation.subscript import Index
from sparsenb.planning.plan import Conversion, Nest, Sizes
from sparsenb.storage.formats import Format, dense_format
from sparsenb.storage.memory import memory_limit
from sparsenb.storage.stored import Stored

Replay = Callable[[Mapping[str, Any]], Any]


def can_replay(history: Sequence[Done]) -> bool:
    """Plans for empty or vast indices are not worth guarding."""
    sizes = [done.prepared.sizes for done in history]
    return all(facts == Sizes(partial=facts.partial) for facts in sizes)


def write_replay(
    compiler: Compiler,
    history: Sequence[Done],
    inputs: Inputs,
    threads: int,
    publish: Callable[[Stored], Any],
    pack: Callable[[list[Any]], Any],
) -> Replay:
    """`publish` makes a result of a tensor, and `pack` makes one value of several results."""
    script = Script(threads)
    steps = (step for done in history for step in done.prepared.plan.steps)
    copied = {step.source for step in steps if isinstance(step, Conversion)}
    passed = {name for done in history for nest in done.nests for name in nest.nest.operands}
    operands = inputs.read(script, compiler.program, direct=passed - copied)
    for sizer, done in zip(compiler.sizers, history):
        statement = _Statement(script, compiler, sizer, done, operands)
        operands[sizer.statement.target.name] = statement.write()
    results = [
        operands[name].result or script.call(publish, operands[name].stored)
        for name in compiler.program.results
    ]
    result = results[0] if len(results) == 1 else script.call(pack, f"[{', '.join(results)}]")
    replay = script.finish(result)
    return replay if _makes_only_its_result(history) else recycling(replay)


def _makes_only_its_result(history: Sequence[Done]) -> bool:
    """Whether the program is one nest that allocates one array, and has no operand to sort."""
    if sum(len(done.prepared.plan.steps) for done in history) > 1 or not history[0].nests:
        return False
    nest, stages = history[0].nests[0].nest, history[0].nests[0].part.stages
    sparse = {name for name, access in nest.operands.items() if access.is_sparse}
    return len(stages.machine.program.sites.allocs) <= 1 and sparse.issubset(nest.unordered)


class _Statement:
    def __init__(
        self,
        script: Script,
        compiler: Compiler,
        sizer: Sizer,
        done: Done,
        operands: dict[str, Operand],
    ) -> None:
        self.script = script
        self.compiler = compiler
        self.sizer = sizer
        self.done = done
        self.variables = operands
        self.operands = dict(operands)
        self.extents: dict[Index, str] = {}

    def write(self) -> Operand:
        self.match_sizes()
        plan, nests = self.done.prepared.plan, iter(self.done.nests)
        for step in plan.steps:
            if isinstance(step, Conversion):
                self.operands[step.name] = self.convert(step.source, step.format)
            else:
                self.operands[step.name] = self.compute(next(nests))
        last, format = plan.steps[-1].name, plan.result.format
        result = self.operands[last]
        return result if result.format == format else self.convert(last, format)

    def match_sizes(self) -> None:
        """Extents that affine sums or a declaration decide are kept, so sizes must not change."""
        script, sizer, prepared = self.script, self.sizer, self.done.prepared
        target = sizer.statement.target.name
        is_fixed = sizer.affine or self.compiler.program.declaration(target).shape is not None
        continues = sizer.statement.update and target in prepared.shapes
        for use in (*sizer.uses, *(sizer.left if continues else ())):
            size, index = self.operands[use.access.name].shape[use.axis], use.subscript.plain
            if index is None or is_fixed:
                script.require(f"{size} == {use.size(prepared.shapes)}")
            elif self.extents.setdefault(index, size) != size:
                script.require(f"{size} == {self.extents[index]}")
        self.extents = {index: str(n) for index, n in prepared.extents.items()} | self.extents
        self.require_ordinary_extents()

    def require_ordinary_extents(self) -> None:
        """None is empty or vast, as `preparation` has it."""
        shapes = self.done.prepared.shapes
        tensors = [self.operands[name] for name, shape in shapes.items() if shape]
        data = " + ".join(f"{array}.size" for tensor in tensors for array in tensor.arrays) or "0"
        longest = f"min({WIDE - 1}, {SLACK} * ({data}))"
        for extent in dict.fromkeys(self.extents.values()):
            self.script.require(f"0 < {extent} <= {NEVER_VAST} or 0 < {extent} <= {longest}")

    def convert(self, name: str, format: Format) -> Operand:
        script, source = self.script, self.validated(name)
        call = script.call(convert, source.stored, script.constant(format), str(script.threads))
        return Operand.of_stored(script.assign(call), format, source.shape)

    def validated(self, name: str) -> Operand:
        if self.operands[name].validate:
            checked = self.operands[name].validated(self.script, name)
            self.operands[name] = self.variables[name] = checked
        return self.operands[name]

    def compute(self, compiled: CompiledNest) -> Operand:
        script, nest = self.script, compiled.nest
        for name, access in nest.operands.items():
            if name not in nest.unordered:
                self.validated(name)
            if access.is_sparse and not self.operands[name].validate:
                script.require(f"{self.operands[name].arrays[-1]}.size")  # or it needs padding
        for split in nest.splits:
            self.extents[split.block] = f"{self.extents[split.index]} // {split.size}"
            self.extents[split.within] = str(split.size)
        arguments = [str(script.threads), *map(self.argument, compiled.parameters)]
        outputs = script.assign(script.call(compiled.part.stages.native.call, *arguments))
        script.require(f"{outputs} is not NotImplemented")
        return self.result(nest, outputs)

    def result(self, nest: Nest, outputs: str) -> Operand:
        script, target, like = self.script, nest.target, nest.assembly.like
        shape = [self.extents[nest.whole_index(subscript)] for subscript in target.subscripts]
        listed = outputs if target.is_sparse else f"[{outputs}]"
        pattern = self.operands[like.name].stored if like else "None"
        sizes = "".join(f"{size}, " for size in shape)
        stored = script.call(assembler(nest, script.threads), listed, f"({sizes})", pattern)
        if target.is_sparse:
            return Operand.of_stored(script.assign(stored), target.format, shape)
        is_plain = target.format.levels == dense_format(len(shape)).levels
        return Operand(target.format, shape, [outputs], stored, result=outputs if is_plain else "")

    def argument(self, parameter: Parameter) -> str:
        match parameter.kind:
            case "array":
                return self.operands[parameter.name].arrays[parameter.number]
            case "extent":
                return self.extents[parameter.name]
            case "memory":
                return self.script.call(memory_limit)
            case "size":
                return self.operands[parameter.name].shape[parameter.number]
        return self.operands[parameter.name].arrays[0]
