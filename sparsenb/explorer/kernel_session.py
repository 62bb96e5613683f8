"""The session of a kernel in index notation."""

import itertools
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparsenb.backend.processors import default_threads
from sparsenb.compiler.compilation import Compilation, Part
from sparsenb.execution.binding import bind
from sparsenb.execution.explaining import planned
from sparsenb.execution.operands.converting import export
from sparsenb.execution.operands.taking import canonical, take
from sparsenb.explorer.session import Choice, Session, snapshot
from sparsenb.notation.printing import show_subscript
from sparsenb.notation.program import Declaration, Program
from sparsenb.notation.reader import parse_declaration
from sparsenb.notation.tokens import logical_lines
from sparsenb.planning.options import STRATEGIES, VECTORIZATIONS
from sparsenb.samples.inputs import sample_inputs
from sparsenb.storage.spelling import fill_name, format_name
from sparsenb.storage.stored import Stored, walk, whole_coordinates
from sparsenb.support.caching import cached_property
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import dtype_name
from sparsenb.views.header import WorkLine, describe, work_lines
from sparsenb.views.running import run_until

SAMPLE_REMARK = "This uses sample data, and assigns nothing."


def kernel_session(
    kernel: Any,
    inputs: Mapping[str, Any] | None,
    remarks: tuple[str, ...] = (),
    flags: tuple[str, ...] = (),
) -> KernelSession:
    """Opens a session on copies of the inputs, or on sample data if they are None."""
    if inputs is None:
        sample = Operands(sample_inputs(kernel.program))
        return KernelSession(kernel, sample, (SAMPLE_REMARK,), ("--sample", *flags))
    kept, shared = snapshot(inputs)
    return KernelSession(kernel, Operands(kept), (*remarks, *shared), flags)


@dataclass(eq=False)
class KernelSession(Session):
    """A kernel with its inputs. `kernel` is the public `Kernel`, so users' calls are timed.

    `flags` are the options of its cell that a kernel does not hold, such as `--no-run`.
    """

    kernel: Any
    data: Operands
    remarks: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    views = ("Loops", "Plan", "Lattice", "Reduce", "Compare", "Step", "Storage", "Code")
    baseline = "none"
    can_run = True
    cell_caption = "For this state, run"

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return self.data.declared(self.kernel.program)

    @cached_property
    def stored(self) -> dict[str, Stored]:
        return bind(self.kernel.program, self.inputs).stored

    def explain(self) -> Compilation:
        return self.kernel.explain(**self.inputs)

    @property
    def strategy(self) -> str:
        return self.kernel.options.strategy

    @property
    def threads(self) -> int:
        return self.kernel.threads or default_threads()

    @property
    def input_size(self) -> int:
        return sum(stored.values.size for stored in self.stored.values())

    def operands(self) -> dict[str, str]:
        return {name: describe(stored) for name, stored in self.stored.items()}

    @cached_property
    def work(self) -> list[WorkLine]:
        compilations = []
        for strategy in "auto", self.baseline:  # the named strategies all have one plan
            with suppress(SparseError):  # choosing that strategy shows why it is refused
                compiler = self.kernel.replace(strategy=strategy).compiler
                compilations.append(planned(compiler, self.inputs))
        return work_lines(*compilations)

    def choices(self) -> list[Choice]:
        def choice(name: str, label: str, values: Sequence[Any], value: Any) -> Choice:
            return Choice(name, label, {str(v): v for v in values}, value, name == "strategy")

        threads = sorted({*range(1, default_threads() + 1), self.threads})
        return [
            choice("strategy", "", STRATEGIES, self.strategy),
            choice("vectorize", "vectorize", VECTORIZATIONS, self.kernel.options.vectorize),
            *(
                choice(f"format {name}", name, format_menu(stored), layout_name(stored))
                for name, stored in self.stored.items()
                if stored.shape
            ),
            choice("threads", "threads", threads, self.threads),
        ]

    def choose(self, name: str, value: Any) -> KernelSession:
        if name.startswith("format "):
            operand = name.removeprefix("format ")
            declared = self.kernel.program.declaration(operand)
            if declared.names_fill:
                value = f"{value} {fill_name(declared.format)}"
            name, value = "formats", self.kernel.formats | {operand: value}
        return replace(self, kernel=self.kernel.replace(**{name: value}))

    def variants(self) -> dict[str, Session]:
        return {name: self.choose("strategy", name) for name in STRATEGIES}

    def reference(self) -> KernelSession:
        plain = self.kernel.replace(strategy="none", vectorize="none", order=None, tile=None)
        return replace(self, kernel=plain)

    def cell(self) -> str:
        return cell_text(self.kernel, self.flags)

    def ready(self) -> Callable[[], Any]:
        return partial(self.kernel, **self.inputs)

    def outputs(self, returned: Any) -> list[Stored]:
        values = returned if isinstance(returned, tuple) else [returned]
        taken = (take("result", getattr(value, "stored", value)) for value in values)
        return [canonical("result", stored) for stored in taken]

    def arguments(self, part: Part) -> Sequence[Any] | None:
        """The part's arguments, found by running the nests before it."""
        variables = bind(self.kernel.program, self.inputs)
        reached = run_until(
            lambda each: each is part, self.kernel.compiler, variables, self.threads
        )
        return reached[1] if reached else None


# Operands, and the formats that a menu offers for them

_LARGEST_DENSE = 2**26  # elements; a menu offers nothing that could fill the memory
_BY_RANK = {
    1: ("dense", "compressed"),
    2: ("dense", "csr", "csc", "dcsr", "dcsc", "coo"),
}
_SIDES = (2, 3, 4, 5, 6, 7, 8, 16)
_MOST_SQUARES = 3
_WELL_FILLED = 0.85  # the share of its blocks' places that a matrix's entries take
_CORNER = 48  # rows, and entries in each, that stand for the matrix

Block = tuple[int, ...]  # rows and columns


class Operands:
    """A kernel's inputs. Each is converted once for all strategies."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = dict(given)
        self._latest: dict[str, tuple[tuple[Any, ...], Any]] = {}

    def declared(self, program: Program) -> dict[str, Any]:
        """Each input in the format and type that the program declares."""
        return {name: self._converted(name, program) for name in self.given}

    def _converted(self, name: str, program: Program) -> Any:
        declared = program.declaration(name)
        is_declared = declared.format is not None or declared.dtype is not None
        if not is_declared or not program.rank(name):
            return self.given[name]
        key = declared.format, declared.dtype, declared.names_fill
        latest = self._latest.get(name)  # read once, since a job's thread may replace it
        if latest is None or latest[0] != key:
            stored = take(name, self.given[name], declared)
            # SciPy's arrays stay as they are, so that a timed call checks them like any other.
            is_borrowed = not stored.canonical
            latest = self._latest[name] = key, self.given[name] if is_borrowed else export(stored)
        return latest[1]


def layout_name(stored: Stored) -> str:
    """The name of a tensor's format, without the fill."""
    return format_name(replace(stored.format, fill=0))


def format_menu(stored: Stored) -> list[str]:
    """The layouts worth trying. None names a fill, so the operand keeps its own."""
    shape = stored.shape
    names = list(_BY_RANK.get(len(shape), ("dense", "csf", "coo")))
    if len(shape) == 2:
        names += [f"bsr({rows},{columns})" for rows, columns in _block_sizes(stored)]
    if stored.format.is_sparse and math.prod(shape) > _LARGEST_DENSE:
        names.remove("dense")
    if max(shape) > _LARGEST_DENSE:
        names = [name for name in names if not name.startswith(("csr", "csc", "bsr"))]
    return list(dict.fromkeys([*names, layout_name(stored)]))


def _block_sizes(stored: Stored) -> list[Block]:
    """Small blocks that divide the matrix's shape, and the largest that its entries fill well."""
    sides = ([side for side in _SIDES if size % side == 0] for size in stored.shape)
    blocks = sorted(itertools.product(*sides), key=math.prod)
    if not blocks:
        return []
    try:
        entries = _first_entries(canonical("", stored))
    except SparseError:  # a run reports the fault, under the operand's name
        return []
    squares = [block for block in blocks if block[0] == block[1]][:_MOST_SQUARES]
    # At worst, each entry takes a block of its own.
    room = _LARGEST_DENSE // max(1, stored.values.size)
    small = [block for block in squares or blocks[:1] if math.prod(block) <= room]
    filled = [block for block in blocks if _occupancy(entries, block) >= _WELL_FILLED]
    return sorted({*small, *filled[-1:]})


def _first_entries(stored: Stored) -> np.ndarray:
    """The row and column of the first entries that differ from the fill."""
    corner = itertools.islice(walk(stored, lambda _, keys: keys[:_CORNER]), _CORNER**2)
    values, fill = stored.values.reshape(-1), stored.format.fill
    places = [whole_coordinates(stored, keys) for keys, at in corner if values[at] != fill]
    return np.array(places, np.int64).reshape(-1, 2)


def _occupancy(entries: np.ndarray, block: Block) -> float:
    """The share of the touched blocks' elements that are entries."""
    touched = set(zip(*(entries // block).T.tolist()))
    return len(entries) / max(1, len(touched) * block[0] * block[1])


# The kernel as a `%%sparse` cell


def cell_text(kernel: Any, flags: Sequence[str]) -> str:
    """Writes a cell that makes this kernel, with further `flags` such as `--no-run`."""
    alike: dict[str, list[str]] = {}
    for name in kernel.formats:
        alike.setdefault(_spelled(kernel.program.declaration(name)), []).append(name)
    declarations = [f"{', '.join(names)}: {spelled}" for spelled, names in alike.items()]
    source = _without_declarations(kernel.source, set(kernel.formats))
    first = " ".join(["%%sparse", *_options(kernel), *flags])
    return "\n".join([first, *declarations, textwrap.dedent(source).strip()])


def _options(kernel: Any) -> list[str]:
    options = kernel.options
    given = {
        "strategy": options.strategy != "auto" and options.strategy,
        "vectorize": options.vectorize != "auto" and options.vectorize,
        "order": ",".join(options.order),
        "tile": ",".join(f"{index}={size}" for index, size in options.tile),
        "threads": kernel.threads,
    }
    return [f"--{name} {value}" for name, value in given.items() if value]


def _without_declarations(source: str, names: set[str]) -> str:
    """The source with no declaration of these names. All else stays as the user wrote it."""
    for line in reversed(list(logical_lines(source))):
        declared = parse_declaration(line) or {}
        if declared.keys() & names:
            others = ", ".join(name for name in declared if name not in names)
            before, after = source[: line.start], source[line.end :]
            if others:
                source = f"{before}{others}:{line.text.partition(':')[2]}{after}"
            else:
                source = before[: before.rfind("\n") + 1] + after.partition("\n")[2]
    return source


def _spelled(declared: Declaration) -> str:
    format = declared.format
    words = (
        declared.is_integer and "int",
        format and format_name(format),
        format and declared.names_fill and format.fill == 0 and fill_name(format),
        declared.shape and "x".join(map(str, declared.shape)),
        declared.sizes and f"[{', '.join(map(show_subscript, declared.sizes))}]",
        declared.dtype is not None and dtype_name(declared.dtype),
    )
    return " ".join(word for word in words if isinstance(word, str))
