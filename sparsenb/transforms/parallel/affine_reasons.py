"""The sentences in which the affine pass explains each loop."""

from collections.abc import Sequence

from sparsenb.analysis.affine.witnesses import Dependence, Touch
from sparsenb.analysis.reductions import Reduction, Spoiled
from sparsenb.ir.core import Op
from sparsenb.support.decisions import in_words
from sparsenb.support.operators import OPERATORS


def overlap(names: Sequence[str]) -> str:
    arrays = in_words(f"`{name}`" for name in names)
    verb = "overlap" if names[1:] else "overlaps itself"
    return f"In this call {arrays} {verb} in memory, so every loop runs in order."


def capped(depth: int) -> str:
    return f"It could be parallel, but `max_nested` is {depth}."


def dependence(found: Dependence) -> str:
    verb = "overwrite" if found.second.writes else "read"
    action = f"may {verb}" if found.unknowns else f"{verb}s"
    element = f"`{found.array}[{', '.join(map(str, found.element))}]`"
    earlier = f"{_iteration(found.first)} {'wrote' if found.first.writes else 'read'}"
    sentence = f"iteration {_iteration(found.second)} {action} {element}, which iteration {earlier}"
    if found.unknowns:
        return f"Depending on {in_words(found.unknowns[:2])}, {sentence}."
    if found.parameters:
        return f"When {in_words(f'{n} = {v}' for n, v in found.parameters.items())}, {sentence}."
    return f"I{sentence[1:]}."


def _iteration(touch: Touch) -> str:
    names, values = (", ".join(map(str, column)) for column in zip(*touch.iteration))
    return f"({names}) = ({values})" if len(touch.iteration) > 1 else f"{names} = {values}"


def spoiled(loop: Op, verdicts: Sequence[Spoiled]) -> str:
    """The flags that track a variable's type are not the user's, so they are put in other words."""
    extra_slots = loop.attrs["extra_slots"]
    own = [verdict.reason for verdict in verdicts if _name(loop, verdict) not in extra_slots]
    clauses = [extra_slots[name] for v in verdicts if (name := _name(loop, v)) in extra_slots]
    if not own:
        return f"{clauses[0]}, depending on the iterations before."
    mixed = [clause for clause in clauses if not clause.endswith("unassigned")]
    return f"{own[0][:-1]}; note that {mixed[0]}." if mixed else own[0]


def reductions_off(loop: Op, reductions: Sequence[Reduction]) -> str:
    return f"It carries {_reductions(loop, reductions)}, and `parallel_reductions` is off."


def parallel(loop: Op, reductions: Sequence[Reduction]) -> str:
    written = dict.fromkeys(f"`{op.operands[1].name}`" for op in loop.walk() if op.name == "store")
    memory = "It writes no array"
    if written:
        memory = f"No iteration touches an element of {in_words(written, 'or')} that another writes"
    if not reductions:
        return f"{memory}, and it carries no scalar."
    return f"{memory}, and it carries only {_reductions(loop, reductions)}."


def _name(loop: Op, verdict: Reduction | Spoiled) -> str:
    return loop.blocks[0].arguments[1 + verdict.position].name


def _reductions(loop: Op, reductions: Sequence[Reduction]) -> str:
    shown = [r for r in reductions if _name(loop, r) not in loop.attrs["extra_slots"]] or reductions
    each = [f"`{_name(loop, r)}` (by `{OPERATORS[r.kind].spelling}`)" for r in shown]
    return f"the reduction{'s' * (len(each) > 1)} {in_words(each)}"
