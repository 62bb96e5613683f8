"""Which of the notebook's variables a cell reads."""

import keyword
from collections.abc import Mapping
from typing import Any

from sparsenb.execution.binding import missing_inputs
from sparsenb.notation.program import Program
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import OPERATORS

SAMPLE_REMARK = "This ran on sample data, and assigned nothing."
_IDENTITIES = {"add": "zero", "sub": "zero", "mul": "one"}


def inputs_of(program: Program, namespace: Mapping[str, Any]) -> dict[str, Any] | None:
    """None if the notebook defines no input, which asks for sample data."""
    inputs = {name: namespace[name] for name in program.inputs if name in namespace}
    if program.inputs and not inputs:
        return None
    if len(inputs) < len(program.inputs):
        hint = "To try the kernel on sample data, add `--sample`."
        raise missing_inputs(program, namespace, hint)
    return inputs | {name: namespace[name] for name in program.updated if name in namespace}


def update_remarks(program: Program, inputs: Mapping[str, Any] | None) -> tuple[str, ...]:
    if inputs is None:
        return ()
    return tuple(_update_remark(program, name, name in inputs) for name in program.updated)


def _update_remark(program: Program, name: str, is_defined: bool) -> str:
    if is_defined:
        return f"Continued from `{name}`. Running the cell again updates it again."
    update = next(s.update or "" for s in program.statements if s.target.name == name)
    start = _IDENTITIES.get(update) or f"the identity of `{OPERATORS[update].spelling}`"
    return f"`{name}` was not defined, so it started from {start}."


def check_alias(alias: str | None, program: Program) -> None:
    if alias is not None and (not alias.isidentifier() or keyword.iskeyword(alias)):
        raise SparseError(f"`--as` takes a variable's name, not {alias!r}.")
    if alias in program.mentions:
        hint = "Give the kernel another name."
        raise SparseError(f"`--as {alias}` would replace the kernel's own `{alias}`.", hint=hint)
