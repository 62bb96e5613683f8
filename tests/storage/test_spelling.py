import pickle
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsenb.notation.reader import read_program
from sparsenb.storage.formats import Format, coordinate_format, fortran_format, sparse_format
from sparsenb.storage.levels import Compressed, Dense
from sparsenb.storage.spelling import FORMAT_NAMES, format_name, parse_format
from sparsenb.support.errors import SparseError
from tests.storage.samples import formats

seeded = settings(max_examples=200, deadline=None, derandomize=True)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("compressed", "(x) -> (x: compressed)"),
        ("csr", "(i, j) -> (i: dense, j: compressed)"),
        ("csc", "(i,j)->(j:dense,i:compressed)"),
        ("dcsr", "(d0, d1) -> (d0 : compressed, d1 : compressed)"),
        ("dcsc", "(i, j) -> (j: compressed, i: compressed)"),
        ("coo", "(i, j) -> (i: compressed(nonunique), j: singleton(soa))"),
        (
            "coo",
            "(i,j,k) -> (i: compressed(nonunique), j: singleton(nonunique, soa), k: singleton)",
        ),
        ("coo", "(i,j,k) -> (i: compressed(nonunique), j: singleton, k: singleton)"),
        ("csf", "(i,j,k) -> (i: compressed, j: compressed, k: compressed)"),
        (
            "bsr(2,3)",
            "(i, j) -> (i floordiv 2: dense, j floordiv 3: compressed,\n"
            "           i mod 2: dense, j mod 3: dense)",
        ),
    ],
)
def test_names_and_level_maps_agree(name, levels):
    format = parse_format(levels)
    assert parse_format(name, format.rank) == format
    assert format_name(format) == name


def test_the_fields_of_a_format():
    levels = Dense(1), Compressed(0)
    assert parse_format("csc fill=-inf pos=8, crd = 16") == Format(levels, -np.inf, 8, 16)
    assert parse_format("dense", 2).plain
    assert not parse_format("(i, j) -> (i: dense, j: dense)").plain
    assert format_name(fortran_format(3)) == "dense"
    assert all(parse_format(name, 1 if name == "compressed" else 2) for name in FORMAT_NAMES)


def test_formats_from_an_order():
    assert sparse_format((1, 0), dense_first=False) == parse_format("dcsc")
    assert coordinate_format((0, 1), dense_first=True, fill=1) == parse_format("csr fill=1")
    assert coordinate_format((2, 0, 1), dense_first=True) == parse_format(
        "(i,j,k) -> (k: dense, i: compressed(nonunique), j: singleton)"
    )


FILLS = (0, True, -3, 2**64 - 1, 0.1, 1e300, np.inf, np.nan, -2j, complex(np.nan, 1), np.float32(2))


@seeded
@given(st.sampled_from([(6,), (6, 6), (6, 6, 6)]).flatmap(lambda shape: formats(shape, FILLS)))
def test_a_name_reads_back(format):
    assert {format: "found"}[parse_format(format_name(format), format.rank)] == "found"


def test_a_pickled_format_is_a_key_in_another_process():
    format = parse_format("csr fill=nan")
    hash(format)
    script = (
        "import pickle, sys; from sparsenb.storage.spelling import parse_format\n"
        "assert pickle.load(sys.stdin.buffer) in {parse_format('csr fill=nan')}"
    )
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(format), check=True)


@pytest.mark.parametrize(
    ("text", "rank", "message"),
    [
        ("CSR", 2, "Did you mean `csr`"),
        ("", 2, "No format"),
        (None, 2, "is a string"),
        ("csr", 3, "for rank 2, but the tensor has rank 3"),
        ("coo", None, "needs to know"),
        ("csf", 0, "scalar"),
        ("csf", 13, "12 dimensions at most"),
        ("bsr", 2, r"bsr\(2,2\)"),
        ("bsr(0,2)", 2, "not a block size"),
        ("csr fil=1", 2, "Did you mean `fill`"),
        ("csr fill=x", 2, "not a value"),
        ("csr fill=1 fill=1", 2, "twice"),
        ("csr pos=12", 2, "8, 16, 32 or 64"),
        ("(i) -> (i: compresed)", 1, "Did you mean `compressed`"),
        ("(i) -> (j: dense)", 1, "not one of the map's dimensions"),
        ("(i, i) -> (i: dense)", 2, "different names"),
        ("(i, j) -> (i: dense)", 2, "store `j` exactly once"),
        ("(i) -> (i: dense, i: dense)", 1, "store `i` exactly once"),
        ("(i) -> (i floordiv 2: dense, i mod 3: dense)", 1, "exactly once"),
        ("(i, j) -> (i: compressed, j: singleton)", 2, "must follow a nonunique"),
        ("(i, j) -> (i: compressed(nonunique), j: dense)", 2, "followed by a singleton"),
        ("(i) -> (i: compressed(nonordered))", 1, "not a supported property"),
        ("(i) -> (i: dense) dense", 1, "not a level map"),
        ("(i) -> (i: dense())))", 1, "not a level"),
        pytest.param("(" * 60000, 1, "not a level map", id="deep"),
        pytest.param("a" * 60000, 1, "not a format", id="long"),
        pytest.param("csr " * 20000, 2, "64 KiB", id="too long"),
    ],
)
def test_mistakes_are_explained(text, rank, message):
    with pytest.raises(SparseError, match=message):
        parse_format(text, rank)


PIECES = "( ) , -> : i j dense compressed singleton nonunique floordiv mod 2 0 -1 bsr = fill ² \0"


@seeded
@given(
    st.sampled_from(
        ["bsr(2,2) fill=1 pos=8", "(i)->(i floordiv 2:compressed(nonunique),i mod 2:singleton)"]
    ),
    st.integers(0, 60),
    st.integers(0, 9),
    st.lists(st.sampled_from([*PIECES.split(), " ", "9" * 5000]), max_size=3),
)
def test_only_sparse_errors_come_out(text, start, cut, pieces):
    with suppress(SparseError):
        format = parse_format(text[:start] + "".join(pieces) + text[start + cut :])
        assert parse_format(format_name(format), format.rank).levels == format.levels


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ("map = (i, j) -> (j : dense, i : compressed), posWidth = 32", "csc pos=32"),
        ("\n map = (a, b) -> (a : dense, // rows\n b : compressed(nonordered)),\n", "csr"),
        ("map = {r, c} (i = r, j = c) -> (r = i : dense, c = j : compressed), crdWidth = 0", "csr"),
    ],
)
def test_an_mlir_encoding_is_a_format(fields, name):
    encoding = f"#sparse_tensor.encoding<{{{fields}}}>"
    assert format_name(parse_format(encoding)) == name
    declared = read_program(f"A: {encoding} 4x4 f32  # a comment\nt = A(i,j)").declaration("A")
    assert (format_name(declared.format), declared.shape, declared.dtype) == (name, (4, 4), "f4")
