"""What a `%%mlir` cell binds, and which function it explores."""

import keyword
import re
from argparse import Namespace

from sparsenb.api.mlir import CompiledFunction, mlir
from sparsenb.support.errors import SparseError


def read_cell(source: str, line: Namespace) -> tuple[CompiledFunction, dict[str, CompiledFunction]]:
    """The function to explore, and the public functions by their names in Python."""
    options = {name: v for name, v in vars(line).items() if name not in ("function", "quiet")}
    module = mlir(source, **options)
    public = [function for function in module.values() if function.is_public]
    private = [function for function in module.values() if not function.is_public]
    candidates = [module[line.function.lstrip("@")]] if line.function else public + private
    bound = {_python_name(function.__name__): function for function in public}
    return _first_compiled(candidates), bound


def _first_compiled(candidates: list[CompiledFunction]) -> CompiledFunction:
    """The first function that compiles. If none does, the first one's refusal is raised."""
    refusals = []
    for function in candidates:
        try:
            function.explain()
        except SparseError as refusal:
            refusals.append(refusal)
        else:
            return function
    raise refusals[0]


def _python_name(name: str) -> str:
    """`@conv.2d` is bound as `conv_2d`, and `@lambda` as `lambda_`."""
    return re.sub(r"\W|^(?=\d)", "_", name) + "_" * keyword.iskeyword(name)
