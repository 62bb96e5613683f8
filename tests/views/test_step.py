import re

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.storage.packing import to_dense
from sparsenb.views.step import view
from sparsenb.views.step.view import Stepper
from tests.kernels import dense
from tests.views.pictures import staged, words
from tests.views.reading import pictures

A = sparse.csr_array([[2.0, 0, 3], [0, 0, 0], [0, 5, 0]])
X = np.array([1.0, 10, 100])


def narrations(trace):
    found = (re.search(r"</b>(.*?)</div>", trace.frame(n), re.DOTALL) for n in range(len(trace)))
    return [words(match[1]) for match in found]


@pytest.mark.parametrize("strategy", ["auto", "none", "any-storage-any-loop"])
def test_matvec_is_told_line_by_line(strategy):
    told = narrations(Stepper(*staged("y(i) = A(i,j) * x(j)", {"A": A, "x": X}, strategy=strategy)))
    expected = [
        "Reads A.crd1[1] = 2, then sets j = 2.",
        "Reads A.values[1] = 3 and x[2] = 100, then sets sum = 302 (was 2).",
        "Writes y[0] = 302.",
        "Reads A.pos1[1] = 2 and A.pos1[2] = 2, then skips the loop, whose range is empty.",
        "Writes y[2] = 50.",
    ]
    assert [line for line in told if line in expected] == expected


@pytest.mark.parametrize("strategy", ["auto", "none"])
def test_a_merge_counts_its_points_and_shows_its_cursors(strategy):
    a, b = (snb.Tensor(v, "compressed") for v in ([1.0, 2, 0, 3, 0, 4], [5.0, 0, 6, 0, 0, 0]))
    trace = Stepper(*staged("c(i) = a(i) + b(i)", {"a": a, "b": b}, strategy=strategy))
    assert "{a, b} ×1 {a} ×3 {b} ×1" in words(trace.frame(-1))
    frames = [trace.frame(n) for n in range(len(trace))]
    adding = next(frame for frame in frames if "c.values[0] = 6" in words(frame))
    assert 'snb-now">{a, b} ×1' in adding and "▼pa" in words(adding) and "▼pb" in words(adding)


@pytest.mark.parametrize(
    ("source", "options", "seen"),
    [
        ("A, B: csr\nC(i,j) = A(i,k) * B(k,j)", {}, "workspace"),
        ("A: csr\nB: csc\nC(i,j) = A(i,j) + B(i,j)", {}, "is converted to"),
        ("A: csc\ny(i) = A(i,j) * x(j)", {}, "private copies"),
        ("A: bsr(2,2)\ny(i) = A(i,j) * x(j)", {}, "bsr(2,2)"),
        ("A: coo\nt(i) = A(i,j) * x(j)\ns = t(i) * t(i)", {"strategy": 4}, "reduce(+)"),
        ("C(i,j) = A(i,k) * B(k,j)", {"tile": {"i": 2, "j": 4}}, "step 4"),
        ("a: compressed\ny(i) = a(i+k) * w(k)", {}, "crd0"),
    ],
)
def test_the_last_frame_is_the_result(source, options, seen):
    scene, compiler, inputs = staged(source, **options)
    trace, expected = Stepper(scene, compiler, inputs), snb.kernel(source, **options)(**inputs)
    expected = dense(expected[-1] if isinstance(expected, tuple) else expected)
    assert np.array_equal(to_dense(list(trace.results.values())[-1]), expected)
    assert {f"{value:g}" for value in expected.flat if value} <= {*words(trace.frame(-1)).split()}
    assert any(seen in words(trace.frame(n)) for n in range(min(len(trace), 12)))


def test_large_data_is_traced_in_a_window_that_has_entries():
    big = sparse.random_array((50_000, 50_000), density=1e-4, format="csr", rng=0)
    x = np.arange(50_000.0)
    trace = Stepper(*staged("y(i) = A(i,j) * x(j)", {"A": big, "x": x}))
    rows, columns = trace.window.kept["A"]
    expected = big[rows][:, columns] @ x[columns]
    assert np.allclose(to_dense(trace.results["y"]), expected) and np.count_nonzero(expected) > 3
    assert "window" in words(trace.frame(0)) and len(trace) < 200


def test_a_window_keeps_the_coordinates_that_subscripts_name():
    big = np.arange(40_000.0).reshape(1000, 40)
    source = "row: int\ny(j) = A(row,j+1) - A(700,j)"
    trace = Stepper(*staged(source, {"A": sparse.csr_array(big), "row": 900}))
    result = to_dense(trace.results["y"])
    assert 3 < len(result) < 12 and set(result) == {200 * 40 + 1}


def test_a_long_trace_stops_early_and_still_ends_at_the_result(monkeypatch):
    monkeypatch.setattr(view, "MOST_OPERATIONS", 25)
    trace = Stepper(*staged("t(i) = A(i,j) * x(j)\ny(i) = 2 * t(i)", {"A": A, "x": X}))
    assert "stopped early" in narrations(trace)[-1] and len(trace) > 4
    assert np.array_equal(to_dense(trace.results["y"]), 2 * A @ X)


def test_an_update_shows_its_target_before_and_after():
    old = np.asfortranarray([[1.0, 2, 3], [4, 5, 6]])
    trace = Stepper(*staged("Y(i,j) += A(i,j)", {"A": A[:2], "Y": old}))
    assert "held transposed" in words(trace.frame(-2)) and "Y result" in words(trace.frame(-2))
    assert np.array_equal(to_dense(trace.results["Y"]), old + A[:2])


@pytest.mark.parametrize("strategy", ["auto", "none"])
def test_a_merge_of_blocks_finds_its_points(strategy):
    source = "A, B: bsr(1,1)\nC: dense\nC(i,j) = A(i,j) + B(i,j)"
    trace = Stepper(*staged(source, {"A": A, "B": sparse.eye_array(3)}, strategy=strategy))
    assert "{A, B} ×1 {A} ×2 {B} ×2" in words(trace.frame(-1))


def scattered(block, seed, side=400):
    blocks = sparse.random_array((side, side), density=1.5 / side, rng=seed)
    return sparse.kron(blocks, np.ones(block)).tobsr(block)


@pytest.mark.parametrize("block", [(2, 2), (3, 5), (16, 16)])
def test_a_window_has_whole_blocks_with_entries(block):
    big = scattered(block, 0)
    x = np.arange(1.0, big.shape[1] + 1)
    trace = Stepper(*staged("y(i) = A(i,j) * x(j)", {"A": big, "x": x}))
    rows, columns = trace.window.kept["A"]
    expected = big.tocsr()[rows][:, columns] @ x[columns]
    assert np.allclose(to_dense(trace.results["y"]), expected) and expected.all()


@pytest.mark.parametrize(
    ("source", "block"),
    [
        ("C(i,j) = A(i,k) * B(k,j)", (4, 4)),
        ("A, B: csr\nC(i,j) = A(i,j) * B(j,i)", (1, 1)),
        ("A: dcsc\nB: coo\nt = A(i,j) * B(j,k) * A(i,k)", (1, 1)),
        ("A, B: csr\nd(i) = A(i,i) * B(i,j)", (1, 1)),
    ],
)
def test_the_operands_of_a_window_meet(source, block):
    inputs = {"A": scattered(block, 2), "B": scattered(block, 3)}
    assert dense(snb.kernel(source)(**inputs)).any()
    (result,) = Stepper(*staged(source, inputs)).results.values()
    assert result.values.any()


def test_numbers_add_up_as_they_are_told():
    trace = Stepper(*staged("t = x(i)", {"x": np.array([100.4, 0.3, 1 / 3])}, strategy="none"))
    sums = re.findall(
        r"x\[\d\] = (\S+), then sets \w+ = (\S+) \(was (\S+)\)", str(narrations(trace))
    )
    assert len(sums) == 3 and all(float(old) + float(x) == float(new) for x, new, old in sums)
    assert pictures(trace.frame(-1))[0].arrays == {"": {(0, 0): "≈101"}}


def test_a_narrow_card_still_says_that_it_is_transposed():
    inputs = dict.fromkeys("ABCDE", A) | {"F": np.asfortranarray(np.ones((3, 3), np.float32))}
    trace = Stepper(*staged(f"R(i,j) = {' + '.join(f'{n}(i,j)' for n in inputs)}", inputs))
    (card,) = (card for card in pictures(trace.frame(-2)) if card.name == "F")
    assert "held transposed" in card.words


@pytest.mark.parametrize("taps", [2, 8])
def test_a_window_has_room_for_a_whole_filter(taps):
    image, w = np.arange(900.0).reshape(30, 30), np.ones((taps, taps))
    trace = Stepper(*staged("Y(i,j) = X(i+k,j+l) * w(k,l)", {"X": image, "w": w}))
    result = to_dense(trace.results["Y"])
    expected = np.lib.stride_tricks.sliding_window_view(image, w.shape).sum((2, 3))
    assert min(result.shape) > 2
    assert np.array_equal(result, expected[: len(result), : result.shape[1]])


def test_an_f32_that_joins_a_wide_sum_is_told_in_full():
    told = " ".join(narrations(Stepper(*staged("t = x(i)", {"x": np.float32([0.5, 0.3])}))))
    assert told.count("As an f64") == 1 and f"0.3 is {float(np.float32(0.3))}." in told


def test_code_that_is_out_of_sight_is_counted():
    trace = Stepper(*staged("a, b, c: compressed\nt = a(i) + b(i) + c(i)", strategy="none"))
    totals = set()
    for markup in map(trace.frame, range(0, len(trace) - 1, 9)):
        unseen = sum(map(int, re.findall(r"[↑↓] (\d+) more line", markup)))
        totals.add(unseen + markup.count('style="padding-left'))
    assert len(totals) == 1 and totals.pop() > 30
