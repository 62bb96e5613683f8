"""Each operation of `arith` and `math` gives what mlir-opt folds it to.

SPARSENB_EVERY_TYPE tries more types than two.
"""

import os
from itertools import product

import numpy as np
import pytest

import sparsenb as snb
from sparsenb.importer.reading.modules import read_module
from sparsenb.importer.scalars import PREDICATES, SCALARS
from sparsenb.importer.tree import ElementType
from sparsenb.ir.mlir.syntax import number_text
from tests.helpers import run_mlir_opt

TYPES = ["i8", "f32", *["i1", "i32", "i64", "f64"] * bool(os.environ.get("SPARSENB_EVERY_TYPE"))]
CASTS = {
    "i8": {"extsi": "i64", "extui": "i32", "trunci": "i1", "sitofp": "f32", "uitofp": "f64"},
    "i1": {"extsi": "i8", "extui": "i8", "sitofp": "f32", "uitofp": "f32", "index_cast": "index"},
    "i32": {"index_cast": "index", "index_castui": "index", "trunci": "i8"},
    "f32": {"extf": "f64"},
}


def operands(name, type):
    """Pairs of numbers on which the operation is defined."""
    dtype = ElementType(type).dtype()
    if dtype.kind == "f":
        is_partial = any(word in name for word in ("log", "sqrt", "atan2"))
        numbers = [0.5, 2.5, 3, np.inf] + [-1.5, -2.5, 0, np.nan] * (not is_partial)
        left = right = np.array(numbers, dtype)
    else:
        left = right = np.array([0, 1, 2, 7, -1, -7, 100, -127]).astype(dtype)
        if "div" in name or "rem" in name:
            right = np.where(right == 0, right[1], right)
        if ".sh" in name:
            right = np.array([0, 1, 3, 7] * (type != "i1") or [0], dtype)
    return [np.resize(side, 64) for side in zip(*product(left, right))]


def lines(type):
    """Each operation on this type: its name, its text with a gap for operands, and its result."""
    tensor = f"tensor<64x{type}>"
    for name, (takes, gives, _) in SCALARS.items():
        target = CASTS.get(type, {}).get(name.removeprefix("arith."))
        if target:
            yield name, f"{name} {{}} : {tensor} to tensor<64x{target}>", target
        elif set(takes) == {type[0]} and len(takes) < 3 and gives in ("same", "truth"):
            for word in (f"{each}," for each in PREDICATES.get(name, ())):
                yield name, f"{name} {word} {{}} : {tensor}", "i1"
            if name not in PREDICATES:
                yield name, f"{name} {{}} : {tensor}", type if gives == "same" else "i1"


@pytest.mark.parametrize("type", TYPES)
def test_values(type):
    tensor, cases, body = f"tensor<64x{type}>", list(lines(type)), []
    arguments = {}
    for n, (name, text, _) in enumerate(cases):
        sides = operands(name, type)[: len(SCALARS[name].takes)]
        used = [arguments.setdefault(s.tobytes(), (f"%a{len(arguments)}", s))[0] for s in sides]
        body.append(f"%r{n} = {text.format(', '.join(used))}")
    types = ", ".join(f"tensor<64x{result}>" for *_, result in cases)
    body.append(f"return {', '.join(f'%r{n}' for n in range(len(cases)))} : {types}")

    def function(parameters, constants):
        return "\n".join([f"func.func @f({parameters}) -> ({types}) {{", *constants, *body, "}"])

    given = dict(arguments.values())
    results = snb.mlir(function(", ".join(f"{a}: {tensor}" for a in given), [])).f(*given.values())
    constants = (
        f"{name} = arith.constant dense<[{', '.join(map(number_text, values))}]> : {tensor}"
        for name, values in given.items()
    )
    folded = read_module(run_mlir_opt(function("", constants), "--canonicalize"))["f"]
    *operations, end = folded.blocks[0].operations
    known = {op.results[0]: op.attributes.get("value") for op in operations}
    expected = [known[value] for value in end.operands]
    assert sum(map(bool, expected)) > len(cases) / 2
    for (_, text, _), result, wanted in zip(cases, results, expected):
        if wanted and result.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted.values, rtol=1e-6, err_msg=text)
        elif wanted:
            np.testing.assert_array_equal(result, wanted.values, err_msg=text)
