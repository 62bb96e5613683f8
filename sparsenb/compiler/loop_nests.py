"""Compiles a user's loops: translates them to IR, and sends that down the pipeline."""

from dataclasses import dataclass

from sparsenb.compiler.affine_differences import affine_notes
from sparsenb.compiler.affine_printer import print_affine
from sparsenb.compiler.compilation import Compilation, Part
from sparsenb.compiler.pipeline import Settings, Stages
from sparsenb.ir.core import Function
from sparsenb.ir.listing import Listing
from sparsenb.planning.options import LoopOptions
from sparsenb.pyloops.definition import ArgumentType
from sparsenb.pyloops.scope import Namespace
from sparsenb.pyloops.translate import Returns, translate
from sparsenb.support.process import IMPORTING


@dataclass(frozen=True)
class CallSignature:
    """What a call's arguments tell the compiler. `overlapping` names arrays that share memory."""

    parameters: tuple[ArgumentType, ...]
    overlapping: tuple[str, ...] = ()


def compile_loops(
    scope: Namespace, signature: CallSignature, options: LoopOptions
) -> tuple[Compilation, Returns]:
    """The compilation, and how to read its results. Machine code is made when first asked for."""
    function, returns = translate(scope, signature.parameters)
    arguments = zip(function.arguments, signature.parameters)
    large = {argument.name for argument, parameter in arguments if parameter.large}
    overlapping = signature.overlapping
    settings = Settings("python", loop_options=options, large=large, overlapping=overlapping)
    return compile_function(scope.source.text, function, settings), returns


def compile_function(source: str, function: Function, settings: Settings) -> Compilation:
    """The compilation of a user's sequential loops, from Python or from MLIR."""
    stages = Stages(function, settings)
    part = Part(stages, stages.decisions("listed", "parallel"))
    printers = {
        "affine": lambda: print_affine(part.sequential, settings.large, settings.wraps),
        "affine-parallel": lambda: print_affine(part.listed, settings.large, settings.wraps),
    }
    return Compilation(
        source,
        [part],
        printers,
        mlir_notes=lambda: affine_notes(part, printers["affine"]()),
        c_file=lambda: _c_file(source, stages),
    )


def _c_file(source: str, stages: Stages) -> Listing:
    with IMPORTING:
        from sparsenb.compiler.c_file import print_loops  # few sessions want it

    return print_loops(source, stages)
