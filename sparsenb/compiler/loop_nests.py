"""A user's loop nest on its way to machine code.

    affine            sequential loops that carry scalars
    affine-parallel   the loops that may be are parallel
    parallel          subscripts and Python's integers are checked, and loops fuse into bands

From there on it takes the same stages as a sparse kernel.
"""

from dataclasses import dataclass

from sparsenb.analysis.affine.nests import Nests
from sparsenb.compiler.affine_differences import affine_notes
from sparsenb.compiler.affine_printer import print_affine
from sparsenb.compiler.compilation import Compilation, Part
from sparsenb.compiler.stages import Stages
from sparsenb.pyloops.scope import Scope
from sparsenb.pyloops.signature import Parameter
from sparsenb.pyloops.translate import Returns, translate
from sparsenb.transforms.checks.overflow import check_overflow
from sparsenb.transforms.checks.subscripts import check_subscripts
from sparsenb.transforms.cleanup.dead_code import remove_dead_code
from sparsenb.transforms.cleanup.simplify import simplify
from sparsenb.transforms.parallel.affine import LoopOptions, parallelize
from sparsenb.transforms.parallel.bands import fuse_bands


@dataclass(frozen=True)
class Signature:
    """What a call's arguments tell the compiler. `overlapping` names arrays that share memory."""

    parameters: tuple[Parameter, ...]
    overlapping: tuple[str, ...] = ()


def compile_loops(
    scope: Scope, signature: Signature, options: LoopOptions
) -> tuple[Compilation, Returns]:
    """Machine code is made when it is first asked for."""
    sequential, returns = translate(scope, signature.parameters)
    # An unused load can still be out of range, and reasons speak of the loops' own variables.
    keep = [op for op in sequential.walk() if op.name == "load" or "loop_variable" in op.attrs]
    remove_dead_code(sequential, keep)
    arguments = zip(sequential.arguments, signature.parameters)
    large = {argument.name for argument, parameter in arguments if parameter.large}
    overlap = bool(signature.overlapping)

    listed, decisions = parallelize(Nests(sequential, large), options, signature.overlapping)
    checked = check_subscripts(check_overflow(listed, large), large)
    parallel, bands = fuse_bands(simplify(checked, overlap))

    stages = Stages(parallel, arguments_overlap=overlap)
    printers = {
        "affine": lambda: print_affine(sequential, large),
        "affine-parallel": lambda: print_affine(listed, large),
    }
    part = Part(sequential, listed, stages, [*decisions, *bands])
    compilation = Compilation(
        scope.source.text,
        [part],
        printers,
        mlir_notes=lambda: affine_notes(part, printers["affine"]()),
    )
    return compilation, returns
