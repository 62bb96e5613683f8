"""A user's loop nest, with or without arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparsenb.backend.processors import default_threads
from sparsenb.compiler.compilation import Compilation, Loop, Part
from sparsenb.execution.operands.loop_arguments import overlapping
from sparsenb.execution.operands.taking import take
from sparsenb.explorer.session import Choice, Session, snapshot
from sparsenb.ir.types import MemRef, Type
from sparsenb.planning.options import LoopOptions
from sparsenb.storage.stored import Stored

_ANY = "any"  # stands for None, which a widget takes to mean that nothing is chosen


def loops_session(loops: Any, arguments: Sequence[Any] | None) -> LoopsSession:
    """Opens a session on copies of the arguments. One without arguments cannot run."""
    if arguments is None:
        hint = f"To time it, call `{loops.__name__}.explore(…)` with arguments."
        about = "Values are" if loops.declared_types else "Types are guessed, and values are"
        return LoopsSession(loops, (), (f"{about} samples. {hint}",))
    _explain(loops, arguments)  # bad arguments get the function's own errors
    if overlapping(arguments, loops.definition.written):
        remark = "The arguments overlap, which copies would not, so nothing is run here."
        return LoopsSession(loops, tuple(arguments), (remark,))
    kept, shared = snapshot(dict(zip(loops.definition.names, arguments)))
    return LoopsSession(loops, tuple(kept.values()), shared, can_run=True)


@dataclass(eq=False)
class LoopsSession(Session):
    """A loop nest with its arguments. `loops` is the public `Loops` or `MlirLoops`."""

    loops: Any
    given: tuple[Any, ...]
    remarks: tuple[str, ...] = ()
    can_run: bool = False

    views = ("Loops", "Dependences", "Reduce", "Compare", "Code")
    baseline = "sequential"

    def explain(self) -> Compilation:
        return _explain(self.loops, self.given)

    @property
    def strategy(self) -> str:
        """The options in words, as a switch shows them."""
        options = self.loops.options
        named = {None: "every safe loop", 0: self.baseline, 1: "one level"}
        depth = named.get(options.max_nested, f"{options.max_nested} levels")
        return depth + ", with reductions" * options.parallel_reductions

    @property
    def threads(self) -> int:
        return self.loops.threads or default_threads()

    @property
    def input_size(self) -> int:
        return sum(map(np.size, self.given))

    def operands(self) -> dict[str, str]:
        (part,) = self.scene.compilation.parts
        found = {value.name: _type_name(value.type) for value in part.listed.arguments}
        return self.loops.declared_types or found

    def choices(self) -> list[Choice]:
        options, compilation = self.loops.options, self.scene.compilation
        depth = _depth(compilation.loop_tree(compilation.parts[0]))
        caps = sorted({*range(depth), options.max_nested or 0})
        switch, nested = {"off": False, "on": True}, {_ANY: _ANY} | {str(n): n for n in caps}
        cap = _ANY if options.max_nested is None else options.max_nested
        reduces = options.parallel_reductions
        return [
            Choice("parallel_reductions", "parallel reductions", switch, reduces, as_buttons=True),
            Choice("max_nested", "nested parallel loops", nested, cap, as_buttons=True),
        ]

    def choose(self, name: str, value: Any) -> LoopsSession:
        return replace(self, loops=self.loops.replace(**{name: None if value == _ANY else value}))

    def variants(self) -> dict[str, Session]:
        settings = [(False, 0), (False, 1), (False, None), (True, 1), (True, None)]
        each = (self._with(*setting) for setting in settings)
        return {session.strategy: session for session in (*each, self)}

    def reference(self) -> LoopsSession:
        return self._with(False, 0)

    def _with(self, parallel_reductions: bool, max_nested: int | None) -> LoopsSession:
        if self.loops.options == LoopOptions(parallel_reductions, max_nested):
            return self
        changed = self.loops.replace(parallel_reductions=parallel_reductions, max_nested=max_nested)
        return replace(self, loops=changed)

    def cell(self) -> str:
        options = self.loops.options
        cap = "" if options.max_nested is None else f" --max-nested {options.max_nested}"
        return f"{self.loops.magic}{' --parallel-reductions' * options.parallel_reductions}{cap}"

    def ready(self) -> Callable[[], Any]:
        arguments = self._fresh()
        positional, keywords = _spread(self.loops, arguments)
        return lambda: (self.loops(*positional, **keywords), arguments)

    def _fresh(self) -> list[Any]:
        """The arguments for one call, with copies of those that it writes to."""
        written = self.loops.definition.written
        return [np.array(value) if n in written else value for n, value in enumerate(self.given)]

    def outputs(self, returned: Any) -> list[Stored]:
        result, arguments = returned
        scalars = result if isinstance(result, tuple) else [] if result is None else [result]
        arrays = [arguments[position] for position in self.loops.definition.written]
        return [take("result", getattr(each, "stored", each)) for each in (*scalars, *arrays)]

    def arguments(self, part: Part) -> Sequence[Any] | None:
        return self.loops.ir_arguments(self._fresh()) if self.can_run else None


def _spread(loops: Any, arguments: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Splits a value for each parameter into positional and keyword arguments."""
    named = zip(loops.__signature__.parameters.values(), arguments)
    keywords = {each.name: value for each, value in named if each.kind is each.KEYWORD_ONLY}
    return arguments[: len(arguments) - len(keywords)], keywords


def _explain(loops: Any, arguments: Sequence[Any]) -> Compilation:
    positional, keywords = _spread(loops, arguments)
    return loops.explain(*positional, **keywords)


def _depth(loops: Sequence[Loop]) -> int:
    return max((1 + _depth(loop.children) for loop in loops), default=0)


def _type_name(type: Type) -> str:
    name = type.element.name.replace("index", "int")
    return f"{name}[{', '.join(':' * type.rank)}]" if isinstance(type, MemRef) else name
