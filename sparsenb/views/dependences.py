"""The Dependences view: the iteration space of each nest, and the choice of a run to draw.

The arrows come from a run: on the user's arguments where its start shows enough, and otherwise on
samples. A conflict that is too far off for either is drawn from the solver's witness.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from sparsenb.analysis.affine.dependences import Dependence
from sparsenb.analysis.samples import Sampler, best_sample, describe
from sparsenb.analysis.tracer import LoopTrace, Tracer
from sparsenb.compiler.compilation import Loop, Part
from sparsenb.ir.interpreter.running import FAILURES
from sparsenb.support.caching import cached_property
from sparsenb.support.decisions import in_words
from sparsenb.views.figure import Figure
from sparsenb.views.iteration_space import IterationSpace
from sparsenb.views.markup import render
from sparsenb.views.scene import Arguments, Scene

_FUEL = 6_000  # operations, for one run

Chain = tuple[Loop, ...]  # the loops down to an innermost one


@dataclass(frozen=True)
class Space:
    """A picture of the iterations of `loops`."""

    loops: Chain
    figure: Figure | None
    caption: str


def dependences_view(scene: Scene, arguments: Arguments) -> Markup:
    return render("dependences.html", spaces=list(spaces(scene, arguments)))


def spaces(scene: Scene, arguments: Arguments) -> Iterator[Space]:
    for part in scene.compilation.parts if not scene.compilation.plans else ():
        runs = _Runs(scene, part, arguments(part))
        for top in scene.compilation.loop_tree(part):
            for chain in _chains(top):
                yield from runs.spaces(chain)


def _chains(loop: Loop) -> Iterator[Chain]:
    for child in loop.children:
        yield from ((loop, *chain) for chain in _chains(child))
    if not loop.children:
        yield (loop,)


class _Runs:
    """One function's runs, and the choice among them for each picture."""

    def __init__(self, scene: Scene, part: Part, given: Sequence[Any] | None) -> None:
        self.scene, self.function = scene, part.sequential
        self.witnesses = {
            d.evidence.arrow.carrier: d.evidence
            for d in part.decisions
            if isinstance(d.evidence, Dependence)
        }
        # Whether these loops carry a dependence is up to the data. The other carriers always do.
        self.doubtful = {label for label, witness in self.witnesses.items() if witness.unknowns}
        scalars = (op.attrs["label"] for op in self.function.walk() if op.label and op.results)
        self.carriers = {*scalars, *self.witnesses}
        self.real: LoopTrace | None = None
        self.fails = False
        if given is not None:
            tracer = Tracer(self.function, _FUEL)
            try:
                tracer.start(given)
                self.real = tracer.trace
            except FAILURES:
                self.fails = True

    @cached_property
    def sample(self) -> tuple[LoopTrace, str]:
        """A run on sample arguments, and words for those that steer it."""
        hints = [witness.guess for witness in self.witnesses.values() if not witness.unknowns]
        if not (sample := best_sample(self.function, self.carriers, hints, _FUEL)):
            return LoopTrace(), ""
        sampler = Sampler(self.function)
        words = describe(self.function, sampler.arguments(sample.guess), sampler.steering)
        return sample.trace, f"on sample arguments{': ' * bool(words)}{', '.join(words)}"

    def spaces(self, chain: Chain) -> Iterator[Space]:
        space, origin, is_real = self.choose(chain)
        missing = [loop for loop in chain if loop.label in self.witnesses.keys() - space.carriers]
        if space.points:
            sentences = [origin, *space.remarks()]
            if is_real and (unseen := _not_in(space.trace, missing)):
                extent = "On these arguments" if space.is_finished else "In the start of this run"
                sentences.append(f"{extent}, no conflict ties {unseen}.")
                missing = []
            yield Space(chain, space.figure(self.scene.palette), " ".join(sentences))
        else:
            yield Space(chain, None, origin)
        for loop in missing:
            yield from self.witness_alone(chain, self.witnesses[loop.label])

    def choose(self, chain: Chain) -> tuple[IterationSpace, str, bool]:
        """The iterations to draw, where they come from, and whether that is the user's data."""
        real = self.real and IterationSpace(chain, self.real)
        on_real = "Each dot is an iteration, on your arguments."
        if real and real.points and (real.is_finished or real.shows(self.carriers - self.doubtful)):
            return real, on_real, True
        reason = "The function fails on your arguments. " * self.fails
        if real and real.is_finished:
            reason = "On your arguments, the innermost loop has no iterations. "
        elif real:
            reason = "Your arguments make the loops too long to follow. "
        trace, words = self.sample
        space = IterationSpace(chain, trace)
        if space.points:
            return space, f"{reason}Each dot is an iteration, {words}.", False
        if real and real.points:
            return real, on_real, True
        if trace.unfinished:
            return space, "Too much runs before this loop for its iterations to be drawn.", False
        return space, f"{reason}No sample arguments were found on which it runs.", False

    def witness_alone(self, chain: Chain, witness: Dependence) -> Iterator[Space]:
        """Draws only the two iterations that a loop's reason names, if they lie in this chain."""
        arrow = witness.arrow
        deepest = max(arrow.source, arrow.target, key=lambda point: len(point.loops))
        loops = chain[: len(deepest.loops)]
        is_its_chain = tuple(loop.label for loop in loops) == deepest.loops
        if is_its_chain and chain[-1] is next(_chains(loops[-1]))[-1]:
            space = IterationSpace(loops, LoopTrace([arrow.source, arrow.target], {arrow: None}))
            index = arrow.carrier.indices[0]
            caption = f"These are only the two iterations that the reason for `{index}` names."
            caption += " They conflict on some data." * bool(witness.unknowns)
            yield Space((), space.figure(self.scene.palette), caption)


def _not_in(trace: LoopTrace, loops: Sequence[Loop]) -> str:
    """Names the iterations of those loops that carry nothing in the trace."""
    names = [f"`{loop.indices[0]}`" for loop in loops if loop.label not in trace.carriers]
    return f"two iterations of {in_words(names, 'or')}" if names else ""
