import gzip
import io
import os
import pickle
import random
import re
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from scipy import sparse

from sparsenb.api.tensor import Tensor, read, write
from sparsenb.storage.files import matrix_market, tables
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import DTYPES

REAL = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = REAL + "% comment\n2 3 3\n1 1 2.5\n2 3 -150.0\n1 2 0\n"


@pytest.fixture
def parse(tmp_path):
    def parse(text, name="a.mtx", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / name, **options)

    return parse


def banner(words):
    return f"%%MatrixMarket matrix {words}\n"


def entries(tensor):
    coordinates, values = tensor.to_coordinates()
    return dict(zip(zip(*(axis.tolist() for axis in coordinates)), values.tolist()))


def test_sample_matrices_agree_with_scipy(shared_data, tmp_path):
    paths = [path for path in shared_data.glob("*.mtx*") if "vector" not in path.name]
    assert paths
    for path in paths:
        lines = (gzip.open if path.suffix == ".gz" else open)(path, "rt")
        with lines:  # SciPy takes no comments among the entries
            kept = [next(lines)] + [line for line in lines if line.strip()[:1] not in "%"]
        (tmp_path / "clean.mtx").write_text("".join(kept))
        expected = sparse.csr_array(scipy.io.mmread(tmp_path / "clean.mtx", spmatrix=False))
        tensor = read(path)
        assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype), path
        ours = tensor.to_scipy() if tensor.format == "csr" else sparse.csr_array(tensor.to_numpy())
        for name in ("indptr", "indices", "data"):
            assert_array_equal(getattr(ours, name), getattr(expected, name), path.name)
        write(tmp_path / "again.mtx", tensor)
        np.testing.assert_equal(read(tmp_path / "again.mtx").stored.arrays, tensor.stored.arrays)
    for name in ("fmm_vector_array.mtx", "fmm_vector_coordinate.mtx"):
        assert read(shared_data / name).to_numpy().tolist() == [101, 202, 0, 404]


@pytest.mark.parametrize(
    ("name", "shape", "header", "base"),
    [
        ("mlir_test", (7, 3, 3, 3, 3, 3, 5, 3), 2, 1),
        ("parti_3D_12031", (100, 80, 60), 2, 1),
        ("parti_4d_3_16", (3, 3, 3, 3), 0, 1),
        ("splatt_small", (2, 3, 2), 0, 1),
        ("splatt_small4", (2, 2, 3, 3), 0, 1),
        ("splatt_small4_zeroidx", (3, 3, 4, 3), 0, 0),
        ("taco_3tensor", (1073, 1, 7), 0, 1),
    ],
)
def test_sample_tensors(shared_data, tmp_path, name, shape, header, base):
    path, expected = shared_data / f"{name}.tns", np.zeros(shape)
    rows = [line.split() for line in path.read_text().splitlines() if line.strip()[:1] not in "#"]
    for *place, value in rows[header:]:
        expected[tuple(int(word) - base for word in place)] += float(value)
    write(tmp_path / "again.tns", read(path))
    for tensor in (read(path), read(tmp_path / "again.tns")):
        assert_array_equal(tensor.to_numpy(), expected, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.upper(),
        CLEAN.rstrip(),
        "\n" + CLEAN.replace("\n", " \n\n  "),
        CLEAN.replace("2.5", "+2.5 % note\n% d, more"),
        CLEAN.replace("-150.0", "-1.5D+02"),
        CLEAN.replace("2 3 ", "2.0 3.000e+00 "),
        CLEAN.replace("% comment\n", "% "),
        CLEAN.replace("comment", "9 9 4"),
        CLEAN.replace("comment", "2 3 3"),
        CLEAN.replace("comment", "caf\xe9").encode("latin-1"),
    ],
)
def test_other_spellings_read_like_the_clean_file(parse, text):
    tensor = parse(text)
    assert (tensor.shape, entries(tensor)) == ((2, 3), {(0, 0): 2.5, (0, 1): 0, (1, 2): -150})


@pytest.mark.parametrize(
    ("words", "body", "expected"),
    [
        ("coordinate real symmetric", "2 2 2\n1 2 3\n1 1 4", [[4.0, 3], [3, 0]]),
        ("coordinate integer symmetric", "3 3 2\n1 2 3\n3 1 4", [[0, 3, 4], [3, 0, 0], [4, 0, 0]]),
        ("coordinate pattern symmetric", "2 2 1\n2 1", [[0.0, 1], [1, 0]]),
        ("coordinate complex hermitian", "2 2 1\n2 1 1 2", [[0, 1 - 2j], [1 + 2j, 0]]),
        ("coordinate complex symmetric", "2 2 1\n2 1 1 2", [[0, 1 + 2j], [1 + 2j, 0]]),
        ("coordinate integer general", "1 1 2\n1 1 3\n1 1 4", [[7]]),
        ("coordinate pattern symmetric", "% 2 2 1\n2 1", [[0.0, 1], [1, 0]]),
        ("coordinate integer general", "% 2 2 2\n1 1 1\n2 2 5", [[1, 0], [0, 5]]),
        ("coordinate real general", "% 2 2 2\n2 2 1.0\n1 1 5", [[5.0, 0], [0, 1]]),
        ("coordinate real general", "% 1 2 0", [[0.0, 0]]),
        ("array real general", "% 1 2\n1\n2", [[1.0, 2]]),
        ("array integer general", "1 2\n-1.000e+00\n12.", [[-1, 12]]),
        ("array integer general", f"1 2\n{2**53 + 1}.0\n-1e18", [[2**53 + 1, -(10**18)]]),
        ("array double general", "2 2\n1\n2\n3\n4", [[1.0, 3], [2, 4]]),
        ("array integer skew-symmetric", "3 3\n1\n2\n3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
    ],
)
def test_fields_and_symmetries(parse, words, body, expected):
    assert_array_equal(parse(banner(words) + body).to_numpy(), np.array(expected), strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.5", "2,5"), "(?s)Line 4 .*'1 1 2,5'.*2.5"),
        (CLEAN.replace("2.5", "2.5%"), "Line 4 "),
        (CLEAN.replace("2.5", "2.5 7"), "Line 4 "),
        (CLEAN.replace("-150.0", ""), "Line 5 "),
        (CLEAN.replace("1 2 0", "\n1.5 2 0"), "Line 7 "),
        (CLEAN.replace("real", "integer"), "(?s)Line 4 .*says `integer`.*make it `real`"),
        (CLEAN.replace("real", "pattern"), "(?s)Line 4 .*says `pattern`.*make it `real`"),
        (CLEAN.replace("% comment\n2 3 3", "% 2 3 4"), "line 2 .*4 entries, but it ends after 3"),
        (CLEAN.replace("% comment\n2 3 3", "% 2 2 3"), "Line 4 has the coordinate 3"),
        (REAL + "% 2 2 2\n2 2 2\n1 1 5", "claims 2 entries, but it ends after 1"),
        (banner("array integer general") + f"1 1\n{2**53}.5", "Line 3 "),
        (banner("array integer general") + "1 1\n1e19", "Line 3 "),
        (banner("array integer general") + "1 1\ninf", "Line 3 "),
        (banner("array unsigned-integer general") + "1 1\n-1.0", "Line 3 "),
        (banner("array real general") + "1 1\n1\n2", "Line 4 is past"),
        (CLEAN.replace("real", "reel"), "(?s)Line 1 .*Did you mean `real`"),
        (CLEAN.replace(" general", ""), "Line 1 "),
        (CLEAN.replace("1 2 0", "%\n\n0 2 0"), "Line 8 has the coordinate 0, outside 1 to 2"),
        (CLEAN.replace("1 2 0", "1 4 0"), "Line 6 has the coordinate 4, outside 1 to 3"),
        (CLEAN.replace("2 3 3", "2 3 2"), "Line 6 is past the 2 entries"),
        (CLEAN.replace("2 3 3", "2 3 4"), "claims 4 entries, but it ends after 3"),
        (CLEAN.replace("2 3 3", "2 -3 3"), "Line 3 "),
        (CLEAN.replace("general", "symmetric"), "Line 3 .*square"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("", "does not start with"),
        (REAL, "ends before"),
        (banner("coordinate integer general") + f"1 1 1\n1 1 {2**63}", "Line 3 "),
        (banner("coordinate real symmetric") + "2 2 2\n2 1 5\n1 2 5", "Line 4 mirrors line 3"),
        (banner("coordinate real skew-symmetric") + "2 2 1\n1 1 5", "Line 3 .*diagonal"),
        (banner("array integer skew-symmetric") + f"2 2\n{-(2**63)}", "Line 3 .*negative"),
        (banner("array pattern general") + "1 1\n1", "Line 1 "),
        (banner("array real general") + f"{10**9} {10**9}\n1", "more than memory"),
        (banner("array real general") + f"0 {2**62}\n", "memory"),
        (REAL + f"2 2 {10**15}\n1 1 1", "more than memory"),
        (REAL + f"{10**30} 2 0", r"Line 2 .*2\^63"),
        pytest.param(REAL + "1 1 1\n" + "1" * 2**22, "Line 3 is longer", id="long line"),
    ],
)
def test_bad_matrix_market_files(parse, text, message):
    with pytest.raises(SparseError, match=message) as caught:
        parse(text)
    assert "a.mtx" in str(caught.value)


def test_lines_are_counted_across_chunks(parse, monkeypatch):
    monkeypatch.setattr(tables, "_CHUNK", 7)
    body = [f"{row} 1 {row}.5" if row % 3 else "" for row in range(1, 40)]
    assert parse(REAL + "40 1 26\n" + "\n".join(body)).to_numpy()[37] == 38.5
    for at in range(0, 39, 3):
        for bad in ("1 1 x", "41 1 1"):
            with pytest.raises(SparseError, match=f"Line {at + 3} "):
                parse(REAL + "40 1 26\n" + "\n".join([*body[:at], bad, *body[at + 1 :]]))


def test_a_vast_shape_with_few_entries(parse):
    text = REAL + f"{10**15} {10**15} 1\n{10**15} 1 2"
    assert entries(parse(text)) == {(10**15 - 1, 0): 2}
    with pytest.raises(MemoryError, match="dcsr"):
        parse(text, format="csr")


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("2 5\n3 4\n", (3,), {(1,): 5, (2,): 4}),
        ("2 5\n3 4\n1 1\n", (3,), {(0,): 1, (1,): 5, (2,): 4}),
        ("2 1\n3 4\n1 2 7\n", (3, 4), {(0, 1): 7}),
        ("2 0\n3 4\n", (3, 4), {}),
        ("1 1\n5\n2 7\n", (5,), {(1,): 7}),
        ("3\n2 2 9\n1 1 1 7\n", (2, 2, 9), {(0, 0, 0): 7}),
        ("\ufeff# note\r\n1\t0 +2.5\r\n\r\n1 0 1\r\n", (2, 1), {(1, 0): 3.5}),
    ],
)
def test_frostt_headers(parse, text, shape, expected):
    tensor = parse(text, "a.tns")
    assert (tensor.shape, entries(tensor)) == (shape, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "no entries"),
        ("1 1 1 2\n1 1 2\n", "Line 2 "),
        ("1,1,2.5\n2,2,1\n", "(?s)Line 1 .*spaces, not commas"),
        ("1, 1, 2.5\n2, 2, 1\n", "(?s)Line 1 .*spaces, not commas"),
        ("1 1 1 2\n1 -1 1 2\n", "Line 2 has the coordinate -1"),
        ("1 -1 1 2\n", "Line 1 has the coordinate -1"),
        ("2 2\n3 3\n1 1 2\n", "claims 2 entries"),
        ("2\n3 3\n4 1 2\n", "Line 3 has the coordinate 4"),
        ("3\n3 3\n", "Line 2 "),
        (f"{10**9}\n1\n", "limit is 12"),
        ("1 " * 14, "limit is 12"),
        ("# sparsenb shape 2\n# sparsenb dtype i8\n1 300\n", "cannot hold the value 300"),
    ],
)
def test_bad_frostt_files(parse, text, message):
    with pytest.raises(SparseError, match=message):
        parse(text, "a.tns")


def awkward_values(dtype):
    if dtype.kind == "b":
        return np.array([True, False, True])
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max - 2, 0], dtype)
    info = np.finfo(dtype)
    values = np.array([1 / 3, info.max, info.smallest_subnormal, -np.inf, np.nan, 0.1], info.dtype)
    return values.view(dtype)


@pytest.mark.parametrize("dtype", DTYPES.values())
@pytest.mark.parametrize("name", ["a.mtx", "a.tns", "a.ttx"])
def test_round_trips_are_exact(tmp_path, dtype, name):
    values = awkward_values(dtype)
    steps = np.arange(len(values))
    for shape in [(9,), (9, 8), (9, 8, 7)][: 2 if name == "a.mtx" else 3]:
        tensor = Tensor.from_coordinates([steps] * len(shape), values, shape)
        for original in (tensor, Tensor(tensor, "dense"), Tensor(np.zeros((0, *shape[1:]), dtype))):
            write(tmp_path / name, original)
            assert_array_equal(read(tmp_path / name).to_numpy(), original.to_numpy(), strict=True)
        write(tmp_path / name, tensor)
        assert read(tmp_path / name).nnz == len(values)


@pytest.mark.parametrize("dtype", DTYPES.values())
@pytest.mark.parametrize("format", ["dense", "coo"])
def test_scipy_reads_what_we_write(tmp_path, dtype, format):
    values = awkward_values(dtype)
    for array in (values, values[None, :]):
        write(tmp_path / "a.mtx", Tensor(array, format))
        theirs = sparse.coo_array(scipy.io.mmread(tmp_path / "a.mtx", spmatrix=False)).toarray()
        assert np.can_cast(dtype, theirs.dtype)
        assert_array_equal(theirs, array.reshape(len(array), -1))
    for shape in [(0, 3), (3, 0)]:
        write(tmp_path / "a.mtx", Tensor(np.zeros(shape, dtype), format))
        assert scipy.io.mmread(tmp_path / "a.mtx", spmatrix=False).shape == shape


@pytest.mark.parametrize("kind", ["mtx", "ttx", "tns"])
@pytest.mark.parametrize("last", [125, 12.5, 1 + 12.5j])
def test_a_file_that_is_cut_short_is_refused(kind, last):
    for tensor in (Tensor(np.array([[0, 3], [4, last]]), "csr"), Tensor(np.array([last]))):
        write(file := io.StringIO(), tensor, kind=kind)
        text = file.getvalue().rstrip()
        assert entries(read(io.StringIO(text))) == entries(tensor)
        for end in range(len(text)):
            with pytest.raises(SparseError):
                read(io.StringIO(text[:end]))


@pytest.mark.parametrize("spelling", ["%.18e", "%.3e", "%.1f"])
def test_tables_from_savetxt(tmp_path, spelling):
    array = np.arange(-5, 19).reshape(2, 3, 4)
    np.savetxt(tmp_path / "a.tns", np.c_[np.argwhere(array) + 1, array[array != 0]], spelling)
    assert_array_equal(read(tmp_path / "a.tns").to_numpy(), array)


def test_tacos_tensors(parse):
    start = "%%MatrixMarket tensor {} real general\n%\n4 3 2".format
    tensor = parse(start("coordinate") + " 2\n1 2 1 5\n4 3 2 6\n", "a.ttx")
    assert (tensor.shape, entries(tensor)) == ((4, 3, 2), {(0, 1, 0): 5, (3, 2, 1): 6})
    text = "\n".join([start("array"), *map(str, range(24))])
    expected = np.arange(24.0).reshape((4, 3, 2), order="F")
    assert_array_equal(parse(text, "a.ttx").to_numpy(), expected, strict=True)
    with pytest.warns(UserWarning, match="from line 28 on are skipped") as caught:
        assert_array_equal(parse(text + "\n24", "a.ttx").to_numpy(), expected)
    assert caught[0].filename == __file__


def test_counting_from_0_or_1(parse):
    text = REAL + "2 2 2\n0 0 5\n1 0 6\n"
    with pytest.raises(SparseError, match="(?s)Line 3 .*count from 0.*base=0"):
        parse(text)
    assert parse(text, base=0).to_numpy().tolist() == [[5, 0], [6, 0]]
    assert parse("1 1 5\n", "a.tns", base=0).to_numpy().tolist() == [[0, 0], [0, 5]]
    for text, name, base, message in [
        (CLEAN, "a.mtx", 0, "base=1"),
        ("0 1 5\n", "a.tns", 1, "Line 1 has the coordinate 0"),
        (CLEAN, "a.mtx", 2, "0 or 1"),
    ]:
        with pytest.raises(SparseError, match=message):
            parse(text, name, base=base)


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 3, 2)])
@pytest.mark.parametrize("kind", [None, "tns"])
def test_open_files(shape, kind):
    array = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    named = [partial(tempfile.NamedTemporaryFile, mode) for mode in ("w+", "w+b")]
    for make in (partial(io.StringIO, newline="\r\n"), io.BytesIO, tempfile.TemporaryFile, *named):
        with make() as file:
            write(file, array, kind=kind)
            file.seek(0)
            assert_array_equal(read(file).to_numpy(), array, strict=True)
            assert not file.closed


def test_open_files_by_name_and_mode(tmp_path):
    path = tmp_path / "a.tns.gz"
    with gzip.open(path, "wb") as file:
        write(file, np.eye(2))
    assert gzip.decompress(path.read_bytes()).endswith(b"\n1 1 1.0\n2 2 1.0\n")
    with gzip.open(path, "rt") as file:
        assert_array_equal(read(file).to_numpy(), np.eye(2))
    for mode, message in [("rb", "compressed"), ("r", "decode"), ("a", "not opened to read")]:
        with open(path, mode) as file, pytest.raises(SparseError, match=message):
            read(file)
    with pytest.raises(SparseError, match="closed"):
        write(file, np.eye(2))


def test_the_files_of_format_version_1():
    folder = Path(__file__).parent / "stored"
    a = np.array([[0, 2.5, 0, 0], [1, 0, 0, -3], [0, 0, 0, 0]])
    t = np.arange(24).reshape(2, 3, 4) % 3
    for name, expected in {
        "f32.mtx": a.astype(np.float32),
        "vector.mtx": a[1],
        "u64.mtx": np.array([[0, 2**63 + 5]], np.uint64),
        "empty_last_row.tns": a,
        "i16.tns": t.astype(np.int16),
    }.items():
        assert_array_equal(read(folder / name).to_numpy(), expected, strict=True)
    tensors = pickle.loads((folder / "tensors.pickle").read_bytes())
    for name, expected in {"csr": a, "filled": np.where(a == 0, np.inf, a), "csf": t}.items():
        assert_array_equal(tensors[name].to_numpy(), expected)


@pytest.mark.parametrize("ending", ["", ".gz", ".bz2", ".xz"])
def test_compressed_files(tmp_path, ending):
    matrix, path = sparse.random_array((30, 20), density=0.2, rng=0), tmp_path / f"a.mtx{ending}"
    write(str(path), matrix)
    assert_array_equal(read(path, "csc").to_numpy(), matrix.toarray())
    if ending != ".xz":
        assert_array_equal(scipy.io.mmread(path, spmatrix=False).toarray(), matrix.toarray())
    whole = path.read_bytes()
    for damaged in (whole[:-40], whole[:50] + bytes(20) + whole[70:], b"junk"):
        path.write_bytes(damaged)
        with pytest.raises(SparseError):
            read(path)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "a.mtx"
    path.write_text(CLEAN)

    def disk_full(file, *table):
        file.write("1 1")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(matrix_market, "write_table", disk_full)
    for tensor, message in [
        (np.ones((2, 2, 2)), "rank is 3"),
        (Tensor(np.eye(2), "csr fill=inf"), "inf"),
        (np.eye(2), "No space left"),
    ]:
        with pytest.raises(SparseError, match=message):
            write(path, tensor)
    assert (path.read_text(), os.listdir(tmp_path)) == (CLEAN, ["a.mtx"])


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_write_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "a.mtx", tmp_path / "link.mtx"
    target.touch(0o600)
    link.symlink_to(target)
    write(link, np.eye(2))
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert read(target).shape == (2, 2)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe.mtx")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as end:
        write(path, np.eye(2))
        assert_array_equal(read(end), np.eye(2))
    assert path.is_fifo()


def test_a_links_own_name_says_how_to_compress(tmp_path):
    (link := tmp_path / "link.mtx.gz").symlink_to(tmp_path / "blob")
    write(link, np.eye(2))
    assert_array_equal(read(link), np.eye(2))


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing.mtx") as caught:
        read(tmp_path / "missing.mtx")
    assert isinstance(caught.value, SparseError)
    for path in (tmp_path, tmp_path / "a.txt", tmp_path / "no" / "a.mtx", np.eye(2), "a\0.mtx"):
        with pytest.raises(SparseError):
            read(path)
        with pytest.raises(SparseError):
            write(path, np.eye(2))


SEEDS = [
    (CLEAN, "a.mtx"),
    (banner("coordinate complex hermitian") + "3 3 2\n2 1 1 2\n1 3 0 1\n", "a.mtx"),
    (banner("array integer skew-symmetric") + "% sparsenb dtype i8\n3 3\n1\n2\n3\n", "a.mtx"),
    ("%%MatrixMarket vector coordinate pattern general\n4 1\n2\n", "a.mtx"),
    ("%%MatrixMarket tensor coordinate integer general\n% 2 2 2 1\n1 2.0 1 5e0\n", "a.ttx"),
    ("3 2\n2 2 2\n1 1 1 5\n2 2 2 6\n", "a.tns"),
    ("1 1 1 5\n2 2 2 6\n", "a.tns"),
    ("# sparsenb shape 2 2\n# sparsenb dtype c64\n1 1 5 1\n", "a.tns"),
]
NOISE = "0 1 2 -1 1e999 nan % # \0 ² ٣ array vector pattern symmetric hermitian bool u64 f32 c64"
NOISE = [
    *NOISE.split(),
    "",
    "\n",
    "\x1c",
    "\x85",
    "9" * 5000,
    *map(str, (2**63 - 1, -(2**63), 2**31)),
]


def mutated(text, dice):
    pieces = re.split(r"(\s)", text)
    for _ in range(dice.randint(1, 3)):
        pieces[dice.randrange(len(pieces))] = dice.choice(NOISE)
    return "".join(pieces)


@pytest.mark.filterwarnings("error")
def test_only_sparse_errors_come_out(parse):
    dice, accepted = random.Random(0), 0
    for text, name in SEEDS * 200:
        with suppress(SparseError):
            tensor = parse(mutated(text, dice), name)
            accepted += 1
            assert all(size >= 0 for size in tensor.shape)
    assert accepted > 20
