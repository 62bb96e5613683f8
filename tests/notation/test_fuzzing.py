"""Whatever the text, reading and planning it raise nothing but SparseError."""

import re
from contextlib import suppress
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

import sparsenb as snb
from sparsenb.notation.reader import read_program

SOURCES = [
    "A, B: csr 4x4 f32\nC(i,j) = A(i,k) * B(k,j) - 2.5 ** -1",
    "W: (i, j) -> (j: dense, i: compressed) fill=inf crd=16\nd(j) min= d(i) + W(i,j)",
    "n: int\nx: compressed i8\ny(i) = where(stored(x(2*i+k)), x(n), ~3) * w(k) // 7",
    "A: bsr(2,2) bool\ny: 4 u8\ny(i) |= any[j](A(i,j) & (i > j))  # rows\nt = max[i](y(i) % 2)",
    "u: coo c64\nt += (abs(u(i)) * u(i) + 1j) / sqrt(prod[k](u(k) - 300))",
]
PIECES = re.compile(r"\w+|\s|.")
WORDS = sorted({piece for source in SOURCES for piece in PIECES.findall(source)})
WORDS += [
    "0",
    "1e999",
    "9" * 19,
    "9" * 400,
    "\\\n",
    "\r",
    "\0",
    "é",
    "²",
    "٣",
    "\ud800",
    "**",
    "True",
]
WORDS += ["out", "nan", "sum", "==", "u64", "csf", "dense", "99999999999x99999999999"]


def mutated(random):
    pieces = PIECES.findall(random.choice(SOURCES))
    for _ in range(random.choice([1, 1, 2, 4])):
        at = random.randrange(len(pieces))
        pieces[at : at + random.choice([0, 1, 1, 1, 3])] = [random.choice(WORDS)]
    return "".join(pieces)


def test_mutated_kernels():
    random, compiled = Random(0), 0
    for _ in range(800):
        try:
            compiled += bool(snb.kernel(mutated(random)).explain().statements)
        except snb.SparseError as error:
            assert str(error).strip()
    assert 10 < compiled < 400


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text() | st.lists(st.sampled_from(WORDS)).map("".join))
def test_any_text(text):
    for source, formats in ((text, {}), (f"A: {text}\nt = A(i,j)", {}), ("t = A(i)", {"A": text})):
        with suppress(snb.SparseError):
            assert read_program(source, formats).statements
