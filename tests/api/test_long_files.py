"""Long Matrix Market files go through SciPy, and must give what our own reader and writer do."""

import gzip
import io
import os
import random
import re

import numpy as np
import pytest
import scipy.io
from scipy import sparse

import sparsenb as snb
from sparsenb.execution.operands.plain_text import count_plain_lines
from sparsenb.storage.files import through_scipy

TRIES = int(os.environ.get("SPARSENB_FILES", 25))
FILES = [
    "coordinate real general\n3 4 4\n1 2 -0\n3 4 2.5e-3\n2 1 -.5E+2\n3 3 17.\n",
    "coordinate real skew-symmetric\n% a comment\n3 3 2\n  2\t1  1e-320 \r\n3 1 12345.678\r\n\n",
    "coordinate complex hermitian\n3 3 2\n2 1 1.5 -2\n3 3 4 0",
    "coordinate integer symmetric\n3 3 2\n2 1 -9007199254740993\n3 3 007\n",
    "coordinate unsigned-integer general\n2 5000000000 1\n2 4999999999 18446744073709551615\n",
    "coordinate pattern general\n3 3 2\n1 2\n3 1\n",
    "array real general\n% sparsenb last 0.25\n% sparsenb dtype f32\n2 2\n-0.0\n-1e-999\n0\n0.25\n",
    "array complex symmetric\n2 2\n-0 0\n0 -0\n1.5 -2\n",
    "array integer general\n3 1\n1\n-2\n3\n",
]


def outcome(text):
    try:
        stored = snb.read(io.BytesIO(text.encode())).stored
    except snb.SparseError as error:
        return str(error)
    return stored.shape, stored.format, [(a.dtype, a.tobytes()) for a in stored.arrays]


def damaged(text, rng):
    at = rng.randrange(max(0, len(text) - 40), len(text) + 1)
    return (
        text[:at]
        + rng.choice([*"0123.,-+eEdD%x \t\r\n\0é", "", "nan"])
        + text[at + rng.randrange(2) :]
    )


@pytest.mark.parametrize("body", FILES)
def test_both_readers_give_the_same_bits_or_the_same_error(body, monkeypatch):
    rng, whole = random.Random(body), f"%%MatrixMarket matrix {body}"
    texts = [whole, whole[:-2], *(damaged(whole, rng) for _ in range(TRIES))]
    expected, answers, parse = list(map(outcome, texts)), [], through_scipy.parse

    def watched(*arguments):
        answers.append(parse(*arguments))
        return answers[-1]

    monkeypatch.setattr(through_scipy, "LEAST_ENTRIES", 1)
    monkeypatch.setattr(through_scipy, "parse", watched)
    for text, own in zip(texts, expected):
        assert outcome(text) == own, text
    assert answers[0] is not None


def test_the_check_of_plain_text_agrees_with_a_regular_expression():
    rng = random.Random(0)
    line = re.compile(r"[ \t]*\d+[ \t]+\d+[ \t]+-?(\d+\.?\d*|\.\d*)([eE][+-]?\d+)?[ \t]*\r?", re.A)
    for _ in range(20 * TRIES):
        lines = (
            f"{rng.randrange(999)} 7 {rng.gauss() * 1e-4}\n" for _ in range(rng.randrange(1, 9))
        )
        text = damaged("".join(lines), rng)
        *lines, rest = text.split("\n")
        expected = len(lines) if not rest and all(map(line.fullmatch, lines)) else 0
        assert count_plain_lines(text.encode(), 2, 1, are_floats=True) == expected, text


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "i8", "u8", "?"])
def test_long_files_keep_every_value(dtype, tmp_path):
    count, rng = through_scipy.LEAST_ENTRIES, np.random.default_rng(0)
    values = rng.integers(0, 2 if dtype == "?" else 256, 16 * count, "u1").view(dtype)[:count]
    if values.dtype.kind in "fc":
        values = np.where(np.isfinite(values), values, -0.0)
    matrix = sparse.csr_array((values, np.arange(count) % 100, np.arange(0, count + 1, 100)))
    for tensor in (matrix, values.reshape(-1, 100)):
        snb.write(tmp_path / "long.mtx", tensor)
        found = snb.read(tmp_path / "long.mtx").stored.values
        assert (found.dtype, found.tobytes()) == (values.dtype, values.tobytes())
        theirs = sparse.csr_array(scipy.io.mmread(tmp_path / "long.mtx", spmatrix=False))
        np.testing.assert_array_equal(theirs.toarray(), matrix.toarray())


def test_a_long_file_with_odd_values_or_cut_short(tmp_path):
    values = np.tile([np.nan, -np.inf, 0.1, 12.25], through_scipy.LEAST_ENTRIES // 4)
    snb.write(path := tmp_path / "long.mtx.gz", values)
    np.testing.assert_array_equal(snb.read(path).stored.values, values)
    snb.write(path, np.nan_to_num(values))
    whole = path.read_bytes()
    for cut in (whole[:-30], gzip.compress(gzip.decompress(whole)[:-2])):
        path.write_bytes(cut)
        with pytest.raises(snb.SparseError, match="cut short|ended before"):
            snb.read(path)


def test_a_full_disk_stops_a_long_table():
    class Full(io.StringIO):
        def write(self, text):
            if len(text) > 1000:
                raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        snb.write(Full(), np.ones(through_scipy.LEAST_ENTRIES))
