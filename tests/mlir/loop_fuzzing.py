"""Mutates functions of loops. Each mutant is refused clearly, or else compiles, runs and draws.

A long run: `python -m tests.mlir.loop_fuzzing FIRST COUNT`.
"""

import copy
import re
import sys
from contextlib import suppress
from random import Random

import numpy as np

import sparsenb as snb
from sparsenb.explorer.drawing import DRAW
from sparsenb.explorer.loops_session import loops_session
from sparsenb.importer.tree import ShapedType
from sparsenb.ir.interpreter.running import BoundedInterpreter, InterpreterError, OutOfFuel
from sparsenb.ir.verifier import verify
from tests.helpers import ROOT
from tests.mlir.read_back import first_function

_CASES = ROOT / "tests" / "cases"
TEXTS = [
    path.read_text()
    for path in sorted([*_CASES.glob("mlir/[as]_*.mlir"), *_CASES.glob("mlir_loops/*.mlir")])
]
_TOKEN = re.compile(r"%\w+(?:#\d)?|[A-Za-z_][\w.]*|\d+(?:\.\d+)?|\S")
_NUMBERS = ["0", "1", "2", "7", "-1", "-5", "100", "2147483648", "9223372036854775807"]
_TYPES = ["index", "i1", "i8", "i32", "i64", "f32", "f64", "ui32", "memref<?xf64>", "tensor<3xf64>"]


def mutant(seed, texts=TEXTS):
    """A text with a few tokens swapped for others of their kind, or a line moved or dropped."""
    random = Random(seed)
    text = re.sub("//.*", "", random.choice(texts))
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        tokens, lines = list(_TOKEN.finditer(text)), text.split("\n")
        if random.random() < 0.15:
            line = lines.pop(random.randrange(len(lines)))
            lines.insert(random.randrange(len(lines) + 1), line * random.randrange(2))
            text = "\n".join(lines)
            continue
        old = random.choice([t for t in tokens if t[0][-1].isalnum() or random.random() < 0.05])
        earlier = [t[0] for t in tokens if t[0][0] == "%" and t.start() < old.start()]
        if old[0] in _TYPES and random.random() < 0.5:
            text = re.sub(rf"{old[0]}\b", random.choice(_TYPES), text)
            continue
        alike = [t[0] for t in tokens if ("." in t[0]) == ("." in old[0])]
        choices = earlier if old[0][0] == "%" else _NUMBERS if old[0].isdigit() else alike
        text = text[: old.start()] + random.choice(choices or alike) + text[old.end() :]
    return text


def _argument(type, rng):
    dtype = type.element.dtype()
    if not isinstance(type, ShapedType):
        return dtype.type(rng.choice([0, 1, 5, 6]))
    shape = [6 if size is None else size for size in type.shape]
    if np.prod(shape, dtype=float) > 1e5:
        raise OutOfFuel
    return np.asarray(rng.integers(0, 5, shape), dtype)


def check(text, draws=False):
    """Returns whether the text compiled. Machine code must do what the checked interpreter does."""
    try:
        function = first_function(text, parallel_reductions=True, threads=2).compiled
    except snb.SparseError:
        return False
    compilation = function.explain()
    verify(compilation.parts[0].sequential)
    for stage in ("pseudocode", "affine-parallel", "cfg", "c"):
        compilation.text(stage)
    for name in ("Loops", "Dependences", "Reduce") * draws:
        assert "could not be drawn" not in DRAW[name](loops_session(function, None))
    with suppress(OutOfFuel):
        rng = np.random.default_rng(0)
        _check_run(function, [_argument(type, rng) for type in function.function.type.inputs])
    return True


def _check_run(function, arguments):
    theirs = function.ir_arguments(copy.deepcopy(arguments))
    interpreter = BoundedInterpreter(function.explain(*arguments).parts[0].sequential, 20_000)
    try:
        expected = interpreter.start(theirs)
    except InterpreterError, snb.SparseError:
        expected = None
    try:
        results = function(*arguments)
    except snb.SparseError as error:
        assert expected is None or "2**62" in error.message, error
        return
    assert expected is not None, "the machine code missed a bad subscript"
    results = results if isinstance(results, tuple) else [results] * (results is not None)
    for result, (number, is_argument) in zip(results, function._translation.results, strict=True):
        if not is_argument:
            np.testing.assert_allclose(np.ravel(result), np.ravel(expected[number]), rtol=1e-5)
    for position in function.definition.written:
        number = [piece.position for piece in function._pieces].index(position)
        np.testing.assert_allclose(np.ravel(arguments[position]), theirs[number].ravel(), rtol=1e-5)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(sum(check(mutant(seed), True) for seed in range(first, first + count)), "compiled")
