"""Whatever the text, reading and planning a tensor function raise nothing but SparseError.

SPARSENB_MUTANTS sets how many texts are tried.
"""

import os
import re
from pathlib import Path
from random import Random

import sparsenb as snb
from tests.helpers import run_mlir_opt

MUTANTS = int(os.environ.get("SPARSENB_MUTANTS", 150))
HERE = Path(__file__).parent
PIECES = re.compile(r'\s+|[%#!@^]?[\w.$]+|"[^"]*"|->|.')
ODD = ["0", "-1", "13", "1.0e999", "9" * 19, "9" * 5000, "0x", "?", "*", "\0", "é", "\ud800", '"']
ODD += ["i1", "i4", "f16", "ui8", "index", "true", "unit", "[]", "{}", "()", "tensor<0xf64>"]


def seeds():
    paths = [HERE / "assorted.mlir", *sorted((HERE.parent / "cases" / "mlir").glob("t_*.mlir"))]
    texts = [re.sub("//.*", "", path.read_text()) for path in paths]
    generic = run_mlir_opt(
        "\n// -----\n".join(texts), "--split-input-file", "--mlir-print-op-generic"
    )
    return [PIECES.findall(text) for text in (*texts, *generic.split("// -----"))]


def kind(piece):
    """Pieces of one kind can often replace each other, which takes a mutant past the reader."""
    return piece[0] if piece[0] in '%#!@^"' else piece[0].isdigit() or "." in piece or piece[:1]


def mutated(random, texts):
    pieces = list(random.choices(texts, map(len, texts))[0])
    for _ in range(random.choice([1, 1, 2, 3])):
        at = random.choice([n for n, piece in enumerate(pieces) if piece.strip()])
        others = random.choice([pieces, pieces, random.choice(texts)])
        alike = [piece for piece in others if piece and kind(piece) == kind(pieces[at])]
        new = random.choice(random.choice([alike or ODD] * 4 + [ODD, others, [" "]]))
        if random.random() < 0.2:
            pieces = [new if piece == pieces[at] else piece for piece in pieces]
        else:
            pieces[at : at + random.choice([1, 1, 1, 1, 0, 2, 3])] = [new]
    return "".join(pieces)


def translated(text):
    """How many of a text's functions become kernels."""
    count = 0
    try:
        functions = snb.mlir(text).values()
    except snb.SparseError as error:
        assert error.message
        return 0
    for function in functions:
        try:
            count += bool(function.source)
        except snb.SparseError as error:
            assert error.message
    return count


def test_mutated_modules():
    random, texts = Random(0), seeds()
    survivors = sum(bool(translated(mutated(random, texts))) for _ in range(MUTANTS))
    assert MUTANTS / 10 < survivors < MUTANTS
