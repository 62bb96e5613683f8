"""Writes a program's steps as one C function, which calls a function for each nest and conversion.

For `C(i,j) = A(i,j) + B(j,i)` on csr matrices, it is roughly:

    const char *kernel(csr_f64 A, csr_f64 B, csr_f64 *C_out)
    {
        if ((error = convert_B_csc(B, &B_csc))) goto done;
        if ((error = compute_C(A.pos1, ..., B_csc.pos1, ..., &C.values))) goto done;
        *C_out = C;
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sparsenb.compiler.c_file import flat_nest
from sparsenb.compiler.kernels import CompiledNest, Compiler
from sparsenb.compiler.pipeline import Stages
from sparsenb.emission.checks import IN_RANGE, MODEST
from sparsenb.emission.parameters import Parameter
from sparsenb.execution.assembling import assembled_format
from sparsenb.execution.c_program.compiled import CompiledProgram
from sparsenb.execution.c_program.conversions import ConversionWriter
from sparsenb.execution.c_program.extents import Extents
from sparsenb.execution.c_program.tensors import CTensor, StructNames, StructType
from sparsenb.execution.c_program.writer import CWriter
from sparsenb.execution.steps import Compute, Convert, Finish, RunStep
from sparsenb.ir.c.flatten import FlatFunction, Slot
from sparsenb.ir.c.printer import CPrinter
from sparsenb.ir.c.syntax import identifier, type_name, wrapped
from sparsenb.ir.listing import Line
from sparsenb.ir.types import I64, Scalar
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access
from sparsenb.storage.stored import Stored
from sparsenb.support.names import fresh_name

_NARROW = """\
/* Moves indices to an array of another type. It gives NULL if they do not fit. */
static {new} *{name}({old} **from, int64_t count)
{{
    {new} *to = zeros(count, sizeof *to);
    for (int64_t n = 0; to && n < count; n++) {{
        to[n] = ({new})(*from)[n];
        if ((int64_t)to[n] != (int64_t)(*from)[n]) {{ free(to); return NULL; }}
    }}
    free(*from);
    *from = NULL;
    return to;
}}"""


@dataclass
class Functions:
    """The functions that entries call, and the arguments that they take besides tensors.

    `given` has each extent that no input's shape gives, by its statement and index.
    """

    structs: StructNames
    lines: list[Line] = field(default_factory=list)
    nests: dict[Stages, tuple[str, FlatFunction]] = field(default_factory=dict)
    conversions: dict[tuple[StructType, StructType, str], str] = field(default_factory=dict)
    given: dict[tuple[int, Index], str] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)

    def fresh(self, stem: str, spell: Callable[[str], str] = identifier) -> str:
        """A name that nothing else in the file has, outside the functions that entries call."""
        return fresh_name(stem, self.taken, "_", spell)

    def given_extent(self, statement: int, index: Index) -> str:
        if (statement, index) not in self.given:
            self.given[statement, index] = self.fresh(f"size_{index.name}")
        return self.given[statement, index]

    def nest(self, compiled: CompiledNest, sized: Sequence[int]) -> tuple[str, FlatFunction]:
        if (stages := compiled.part.stages) not in self.nests:
            name = self.function_name("compute", stages.source.name.removeprefix("compute_"))
            self.nests[stages] = name, (flat := flat_nest(stages, sized))
            self.lines += [*CPrinter(flat, name, self.structs.prelude, True).lines, Line("")]
        return self.nests[stages]

    def conversion(self, old: StructType, new: CTensor, combine: str) -> str:
        if (key := (old, new.type, combine)) not in self.conversions:
            name = self.conversions[key] = self.function_name("convert", new.name)
            self.lines += [*ConversionWriter(self.structs, name, *key).lines, Line("")]
        return self.conversions[key]

    def function_name(self, verb: str, tensor: str) -> str:
        return self.fresh(f"{verb}_{identifier(tensor).removesuffix('_')}", str)


class EntryWriter(CWriter):
    """Writes the body of a function that runs the steps. It frees all but its `results`."""

    def __init__(
        self,
        functions: Functions,
        compiler: Compiler,
        inputs: Mapping[str, CTensor],
        program: CompiledProgram,
    ) -> None:
        super().__init__(functions.structs)
        self.functions, self.tensors = functions, dict(inputs)
        self.declarations: list[str] = []
        self.scratch: list[str] = []  # arrays that nests return, before they are narrowed
        self.owned: list[CTensor] = []
        self.depth = 1
        self.extent = Extents(self, functions.given_extent, compiler, program.plans, inputs).spell
        for each in program.steps:
            self.write_step(*each)
        self.results = {name: self.tensors[name] for name in compiler.program.results}

    def variable(self, name: str, type: StructType) -> CTensor:
        """Declares a tensor that the function owns."""
        tensor = CTensor(self.functions.fresh(name), type)
        self.declarations.append(f"{self.structs[type]} {tensor.name} = {{0}};")
        self.owned.append(tensor)
        return tensor

    def call(self, function: str, arguments: Sequence[str]) -> None:
        for line in wrapped(f"error = {function}", arguments, ";", len(self.indent)):
            self.line(line)
        self.line("if (error) goto done;")

    def write_step(
        self, step: RunStep, nest: CompiledNest | None, made: Mapping[str, Stored]
    ) -> None:
        types = {name: StructType.of(stored) for name, stored in made.items()}
        if isinstance(step, Compute) and nest:
            self.tensors |= self.compute(step, nest, types)
        elif isinstance(step, Convert | Finish):
            source, wanted = self.tensors[step.reads[0]], types[step.name]
            is_ready = not source.shape or (isinstance(step, Finish) and source.type == wanted)
            self.tensors[step.name] = (
                source if is_ready else self.convert(source, step.name, wanted)
            )

    def convert(
        self, source: CTensor, name: str, type: StructType, combine: str = "add"
    ) -> CTensor:
        copy = self.variable(name, type)
        function = self.functions.conversion(source.type, copy, combine)
        self.call(function, [source.name, f"&{copy.name}"])
        return copy

    # Nests

    def compute(
        self, step: Compute, compiled: CompiledNest, types: Mapping[str, StructType]
    ) -> dict[str, CTensor]:
        """Calls a nest, and makes tensors of the arrays that it returns."""
        nest, wanted = step.nest, types[step.name]
        for name in sorted(nest.modest):
            self.require_modest(self.tensors[name])
        made = {other.name: self.variable(other.name, types[other.name]) for other in step.others}
        outputs = compiled.part.stages.source.entry.terminator.operands
        own = [value.type.element for value in outputs[len(made) :]]
        format = assembled_format(nest)
        # The positions of a first level that is a list of coordinates are not returned.
        is_list = len(format.index_arrays) == len(own)
        is_unordered = nest.assembly.mode == "unordered"
        is_final = format.levels == wanted.format.levels and not is_unordered
        raw = StructType(format, (*[I64] * is_list, *own))
        target = made[step.name] = self.variable(
            step.name + "_listed" * (not is_final), wanted if is_final else raw
        )
        for access in (*step.others, nest.target):
            self.set_shape(made[access.name], access, step)
        fields = [pair for each in made.values() for pair in zip(each.arrays, each.type.elements)]
        if is_list:
            del fields[len(step.others)]
        self.receive(step, compiled, fields, target if is_list else None)
        if not is_final:
            combine = nest.assignment.combine if is_unordered else None
            made[step.name] = self.convert(target, step.name, wanted, combine or "add")
        return made

    def set_shape(self, tensor: CTensor, access: Access, step: Compute) -> None:
        """Sets a new tensor's shape. A nest that was planned for small sizes writes i32 indices."""
        for size, subscript in zip(tensor.shape, access.subscripts):
            self.line(f"{size} = {self.extent(step.statement, subscript.spanned)};")
        if access.is_sparse and not step.nest.sizes.wide:
            fits = " && ".join(f"{size} <= INT32_MAX" for size in tensor.shape)
            self.require(fits, "the coordinates fit in 32 bits")

    def receive(
        self,
        step: Compute,
        compiled: CompiledNest,
        fields: Sequence[tuple[str, Scalar]],
        listed: CTensor | None,
    ) -> None:
        """Calls a nest, with its results bound for `fields`. `listed` needs its first positions."""
        outputs = compiled.part.stages.source.entry.terminator.operands
        given = [value.type.element for value in outputs]
        narrowed = {
            n: self.scratch_array(given[n])
            for n, (_, type) in enumerate(fields)
            if type.dtype != given[n].dtype
        }
        first = len(step.others)
        sized = sorted({*narrowed, *[first] * bool(listed)})
        name, flat = self.functions.nest(compiled, sized)
        lengths = {n: self.functions.fresh("length") for n in sized}
        self.declarations += [f"int64_t {length} = 0;" for length in lengths.values()]
        slots = flat.arguments.values()
        arguments = [self.argument(step, compiled.parameters[s.position], s) for s in slots]
        for n, role, _ in flat.results:
            arguments.append(f"&{lengths[n] if role == 'size' else narrowed.get(n, fields[n][0])}")
        self.call(name, arguments)
        for n, array in narrowed.items():
            function = self.narrowing(given[n], fields[n][1])
            self.line(f"{fields[n][0]} = {function}(&{array}, {lengths[n]});")
            self.require(fields[n][0], "the indices fit their type, and in memory")
        if listed:
            positions, most = listed.arrays[0], np.iinfo(listed.type.elements[0].dtype).max
            self.allocate(positions, "2")
            if most < np.iinfo(np.int64).max:
                self.require(f"{lengths[first]} <= {most}", "an index fits its type")
            self.line(f"{positions}[1] = {lengths[first]};")

    def scratch_array(self, type: Scalar) -> str:
        self.scratch.append(name := self.functions.fresh("indices"))
        self.declarations.append(f"{type_name(type)} *{name} = NULL;")
        return name

    def narrowing(self, old: Scalar, new: Scalar) -> str:
        name = f"{old.name}_to_{new.name}"
        self.prelude.use("zeros")
        text = _NARROW.format(name=name, old=type_name(old), new=type_name(new))
        return self.prelude.define(name, text)

    def argument(self, step: Compute, parameter: Parameter, slot: Slot) -> str:
        match parameter.kind:
            case "extent":
                return self.extent(step.statement, parameter.name)
            case "memory":
                return "INT64_MAX"
            case "formed":
                return "true"
        tensor = self.tensors[parameter.name]
        if parameter.kind == "size":
            return tensor.shape[parameter.number]
        if slot.role == "value":
            return tensor.arrays[parameter.number]
        if tensor.type.format.is_sparse:
            return tensor.length(parameter.number)
        return tensor.level_size(slot.axis)

    def require_modest(self, tensor: CTensor) -> None:
        """Checks that no value is huge or NaN, which lets a regrouped product go unchecked."""
        length, values = tensor.length(len(tensor.arrays) - 1), tensor.arrays[-1]
        n = self.functions.fresh("n")
        with self.block(f"for (int64_t {n} = 0; {n} < {length}; {n}++)"):
            value = f"{values}[{n}]" if tensor.shape else values
            self.require(f"fabs((double){value}) <= {MODEST!r}", IN_RANGE)
