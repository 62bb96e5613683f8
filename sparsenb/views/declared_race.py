"""Shows the race in a loop that its MLIR text calls parallel, as `race` does for a kernel."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from sparsenb.analysis.affine.dependences import Dependence
from sparsenb.analysis.samples import Sampler, best_sample, describe
from sparsenb.compiler.compilation import Part
from sparsenb.ir.core import Function, Op
from sparsenb.ir.interpreter.running import FAILURES, BoundedInterpreter, OutOfFuel, Stop
from sparsenb.ir.opcodes import REDUCTION_KINDS
from sparsenb.views.race import Writes, lose_an_update, lost_update_view
from sparsenb.views.running import MOST_OPERATIONS
from sparsenb.views.scene import Arguments, Scene

_SAMPLE_FUEL = 6_000  # operations


def declared_race_view(scene: Scene, arguments: Arguments) -> Markup | None:
    """Draws a lost update for the first such loop that has one, on the data or on a sample."""
    for part in scene.compilation.parts:
        for loop, witness in _refused_loops(part):
            if not (stores := _updates(loop, witness.array)):
                continue
            remedy = f"It runs `{loop.blocks[0].arguments[0].name}` in order, so no update is lost."
            for given, remark in _data(part, witness, arguments):
                writes = _watch(part.sequential, loop, stores, given)
                if lose_an_update(writes.updates, writes.combine):
                    return lost_update_view(scene, writes, remark, "sparsenb", remedy)
    return None


def _refused_loops(part: Part) -> Iterator[tuple[Op, Dependence]]:
    """The loops that are declared parallel, each with a dependence that it carries."""
    witnesses = {
        d.subject: d.evidence for d in part.decisions if isinstance(d.evidence, Dependence)
    }
    for op in part.sequential.walk():
        if op.attrs.get("declared") and op.label in witnesses:
            yield op, witnesses[op.label]


def _updates(loop: Op, array: str) -> list[Op]:
    """The loop's stores to an array, if it only ever updates elements, and by one operator."""
    accesses = (op for op in loop.walk() if op.name in ("load", "store"))
    own = [op for op in accesses if op.operands[op.name == "store"].name == array]
    loads, stores, kinds = own[::2], own[1::2], set()
    for load, store in zip(loads, stores):
        value, *place = store.operands
        is_update = load.name == "load" and store.name == "store" and load.operands == place
        if not (is_update and value.op and load.result in value.op.operands):
            return []
        kinds.add(value.op.name)
    is_uniform = len(loads) == len(stores) and len(kinds) == 1
    return stores if is_uniform and kinds.issubset(REDUCTION_KINDS) else []


def _data(
    part: Part, witness: Dependence, arguments: Arguments
) -> Iterator[tuple[Sequence[Any], str]]:
    """Arguments to try, each with a remark: the user's, and then samples."""
    if (given := arguments(part)) is not None:
        yield given, ""
    function, sampler = part.sequential, Sampler(part.sequential)
    start = "This is a sample" if given is None else "None was seen on your data. This is a sample"
    best = best_sample(function, [witness.arrow.carrier], [], _SAMPLE_FUEL)
    numbers = {**next(sampler.guesses()).numbers, **witness.guess.numbers}
    for guess in (*([best.guess] if best else []), replace(witness.guess, numbers=numbers)):
        words = describe(function, sampler.arguments(guess), sampler.steering)
        yield sampler.arguments(guess), f"{start}{': ' * bool(words)}{', '.join(words)}."


def _watch(function: Function, loop: Op, stores: Sequence[Op], given: Sequence[Any]) -> Writes:
    """Runs the function for as long as the budget lasts, and notes the updates."""
    value, array, *_ = stores[0].operands
    assert value.op
    writes = Writes(loop, loop.blocks[0].arguments[0], stores, value.op.name, array.name)
    with suppress(Stop, OutOfFuel, *FAILURES):
        BoundedInterpreter(function, 4 * MOST_OPERATIONS, writes).start(given)
    return writes
