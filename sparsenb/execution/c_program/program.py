"""A kernel as one C file: its entry `kernel`, the functions that it calls, and how to call it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from sparsenb.compiler.c_file import c_file
from sparsenb.compiler.kernels import Compiler
from sparsenb.emission.checks import IN_RANGE
from sparsenb.execution.c_program.compiled import CompiledProgram
from sparsenb.execution.c_program.entry import EntryWriter, Functions
from sparsenb.execution.c_program.tensors import CTensor, StructNames, StructType
from sparsenb.ir.c.prelude import Prelude
from sparsenb.ir.c.syntax import identifier, wrapped
from sparsenb.ir.listing import Line, Listing
from sparsenb.storage.stored import Stored

_SPARSE_INPUTS = (
    "A sparse tensor's arrays are numbered by level. In csr, row i has the entries from pos1[i] to "
    "pos1[i + 1], with their columns in crd1. Coordinates must be in range, sorted and free of "
    "duplicates, which is not checked, and each array needs room for at least one element."
)


def print_kernel(
    compiler: Compiler,
    stored: Mapping[str, Stored],
    planned: CompiledProgram,
    as_written: Callable[[], CompiledProgram],
) -> Listing:
    """The file for inputs of these types.

    If the plan has a product that may leave the range of floats, the file also has the program
    `as_written`, to run where that happens.
    """
    functions = Functions(StructNames(Prelude()))
    inputs = {n: CTensor(functions.fresh(n), StructType.of(s)) for n, s in stored.items()}
    entries = [EntryWriter(functions, compiler, inputs, planned)]
    if any(IN_RANGE in line.text for line in (*functions.lines, *entries[0].lines)):
        entries.append(EntryWriter(functions, compiler, inputs, as_written()))
    outputs = {
        name: CTensor(functions.fresh(f"{identifier(name).removesuffix('_')}_out", str), made.type)
        for name, made in entries[0].results.items()
    }
    structs, sizes = functions.structs, list(functions.given.values())
    parameters = {tensor.name: f"{structs[tensor.type]} " for tensor in inputs.values()}
    parameters |= dict.fromkeys(sizes, "int64_t ")
    parameters |= {tensor.name: f"{structs[tensor.type]} *" for tensor in outputs.values()}

    def function(start: str, body: Sequence[str]) -> list[str]:
        declared = (f"{type}{name}" for name, type in parameters.items())
        used = set(re.findall(r"\w+", "\n".join(body)))
        unused = (f"    (void){name};" for name in parameters if name not in used)
        return [*wrapped(start, declared, ""), "{", *unused, *body, "}"]

    bodies = [list(_body(entry, outputs)) for entry in entries]
    lines = []
    if bodies[1:]:
        for name, body in zip(("regrouped", "as_written"), bodies):
            lines += [*function(f"static const char *{name}", body), ""]
        bodies = [_fallback(", ".join(parameters))]
    lines += function("const char *kernel", bodies[0])
    usage = _usage(functions, planned, stored, inputs, outputs)
    code = [*functions.lines, *map(Line, lines)]
    return c_file(compiler.program.source, usage, structs.prelude, code)


def _body(entry: EntryWriter, outputs: Mapping[str, CTensor]) -> Iterator[str]:
    """An entry's lines, between its declarations and the freeing of its tensors."""
    yield from (f"    {line}" for line in ("const char *error = NULL;", *entry.declarations))
    yield from (line.text for line in entry.lines)
    for name, tensor in entry.results.items():
        yield f"    *{outputs[name].name} = {tensor.name};"
    yield "done:"
    yield from (f"    free({array});" for array in entry.scratch)
    for tensor in (tensor for tensor in entry.owned if tensor.shape):
        frees = " ".join(f"free({array});" for array in tensor.arrays)
        is_result = tensor in entry.results.values()
        yield f"    if (error) {{ {frees} }}" if is_result else f"    {frees}"
    yield "    return error;"


def _fallback(arguments: str) -> list[str]:
    return [
        "    /* Moving a factor out of a sum can overflow where the terms as written do not. */",
        f"    return regrouped({arguments}) ? as_written({arguments}) : NULL;",
    ]


def _usage(
    functions: Functions,
    planned: CompiledProgram,
    stored: Mapping[str, Stored],
    inputs: Mapping[str, CTensor],
    outputs: Mapping[str, CTensor],
) -> Iterator[str]:
    """The paragraphs on how to call the kernel, with an example."""
    structs, example = functions.structs, []
    for tensor in inputs.values():
        shape = ", ".join(f"{tensor.name}_size{axis}" for axis in range(len(tensor.shape)))
        arrays = ", ".join(array.replace(".", "_") for array in tensor.arrays)
        value = f"{{{{{shape}}}, {arrays}}}" if shape else f"{tensor.name}_value"
        example.append(f"{structs[tensor.type]} {tensor.name} = {value};")
    for (number, index), size in functions.given.items():
        extent = planned.plans[number].extents.get(index, "…")
        example.append(f"int64_t {size} = {extent};  // how far {index.name} runs")
    taken = {tensor.name for tensor in inputs.values()}
    stems = [tensor.name.removesuffix("_out") for tensor in outputs.values()]
    received = [identifier(f"new_{stem}" if stem in taken else stem) for stem in stems]
    example += [f"{structs[t.type]} {name};" for name, t in zip(received, outputs.values())]
    given = [*(tensor.name for tensor in inputs.values()), *functions.given.values()]
    call = ", ".join([*given, *(f"&{name}" for name in received)])
    yield "Call it like this. The structs are defined below."
    yield "\n".join(f"    {line}" for line in (*example, f"const char *error = kernel({call});"))
    yield (
        "It returns NULL, or the text of a check that failed. It changes no input"
        + ", and each array of a result is yours to `free`" * any(t.shape for t in outputs.values())
        + "."
    )
    if any(tensor.type.format.is_sparse for tensor in inputs.values()):
        yield _SPARSE_INPUTS
    yield from _assumptions(planned, stored)


def _assumptions(planned: CompiledProgram, stored: Mapping[str, Stored]) -> Iterator[str]:
    """What the loops take for granted about the inputs that they were planned for."""
    if any(each.sizes.fills for each in planned.plans):
        values = (f"{n} = {s.values}" for n, s in stored.items() if not s.shape and s.values.size)
        yield (
            f"The loops were planned for {', '.join(values)}. Other numbers are right only if they"
            " give an absent entry the same value."
        )
    if empty := sorted({index.name for each in planned.plans for index in each.sizes.empty}):
        yield f"The loops were planned for an extent of 0 along {', '.join(empty)}, and need that."
