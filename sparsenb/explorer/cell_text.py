"""Writes a kernel as the `%%sparse` cell that would make it."""

import textwrap
from collections.abc import Sequence
from typing import Any

from sparsenb.notation.printing import show_subscript
from sparsenb.notation.program import Declaration
from sparsenb.notation.reader import parse_declaration
from sparsenb.notation.tokens import logical_lines
from sparsenb.storage.spelling import fill_name, format_name
from sparsenb.support.promotion import dtype_name


def cell_text(kernel: Any, flags: Sequence[str]) -> str:
    """Writes a cell that makes this kernel, with further `flags` such as `--no-run`."""
    alike: dict[str, list[str]] = {}
    for name in kernel.formats:
        alike.setdefault(_spelled(kernel.program.declaration(name)), []).append(name)
    alike.pop("", None)  # such a name is only marked as a tensor, which a cell finds for itself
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
        declared.pad is not None and f"pad={declared.pad}",
        declared.dtype is not None and dtype_name(declared.dtype),
    )
    return " ".join(word for word in words if isinstance(word, str))
