import numpy as np
import pytest

from sparsenb.ir.builder import Builder
from sparsenb.ir.interpreter.running import InterpreterError, Stop, interpret
from sparsenb.ir.numerics.arithmetic import apply
from sparsenb.ir.types import BOOL, F64, I32, INDEX, U64, MemRef, Vector, scalar_type
from sparsenb.ir.verifier import verify
from sparsenb.lowering.control_flow import parallel_to_for, to_blocks
from sparsenb.lowering.outline import outline
from sparsenb.support.errors import SubscriptError, TooLargeError
from tests.ir.programs import parallel, random_arguments, random_program


def evaluate(name, type, *numbers):
    builder = Builder("f")
    result = builder.op(name, *(builder.argument(type, "x") for _ in numbers))
    return interpret([builder.finish(result)], *numbers)[0]


@pytest.mark.parametrize(
    ("name", "type", "numbers", "expected"),
    [
        ("div", I32, (-7, 2), -3),
        ("rem", I32, (-7, 2), -1),
        ("add", I32, (2**31 - 1, 1), -(2**31)),
        ("shr", I32, (-8, 1), -4),
        ("shr", U64, (2**63, 63), 1),
        ("below", INDEX, (-1, 5), False),
        ("below", INDEX, (4, 5), True),
        ("popcount", I32, (-1,), 32),
        ("trailing_zeros", U64, (40,), 3),
        ("trailing_zeros", I32, (0,), 32),
        ("fma", F64, (1 + 2**-30, 1 - 2**-30, -1), -(2**-60)),
    ],
)
def test_primitives(name, type, numbers, expected):
    assert evaluate(name, type, *numbers) == expected


@pytest.mark.parametrize("numbers", [(1, 0), (-(2**31), -1)])
def test_a_division_that_would_trap_is_caught(numbers):
    with pytest.raises(InterpreterError, match="traps"):
        evaluate("div", I32, *numbers)


def test_every_stage_gives_the_same():
    for seed in range(60):
        function = random_program(seed)
        outlined, _ = outline(function)
        graphs = [to_blocks(parallel_to_for(each)) for each in outlined]
        outcomes = []
        for stage in ([function], outlined, graphs):
            arguments = random_arguments(seed)
            outcomes.append([*interpret(stage, *arguments, threads=2), *arguments])
        np.testing.assert_equal(outcomes[1:], outcomes[:1] * 2, f"seed {seed}")


@pytest.mark.parametrize("at", [(-1, 0), (0, 3), (2, 0)])
def test_each_subscript_is_checked(at):
    b = Builder("f")
    function = b.finish(b.load(b.argument(MemRef(F64, 2), "A"), *at))
    with pytest.raises(InterpreterError, match=r"load\(A, .*outside the shape \(2, 3\)"):
        interpret([function], np.zeros((2, 3)))


def test_arguments_must_fit():
    b = Builder("f")
    b.argument(MemRef(F64), "x")
    function = b.finish()
    for wrong in (np.zeros(2, np.float32), np.zeros((2, 2)), np.zeros(4)[::2], 1.0):
        with pytest.raises(InterpreterError, match="`x`"):
            interpret([function], wrong)


def test_allocation():
    b = Builder("f")
    n = b.argument(INDEX, "n")
    zeroed = b.alloc(F64, [n], "a", zeroed=True, error=lambda size: TooLargeError(str(size)))
    function = b.finish(zeroed, b.alloc(F64, [n], "b"), b.alloc(I32, [n], "c"))
    zeros, floats, integers = interpret([function], 2)
    assert zeros.tolist() == [0, 0] and np.isnan(floats).all() and integers.min() > 10**8
    with pytest.raises(TooLargeError, match=str(2**65)):
        interpret([function], 2**62)


def test_an_assertion_raises_its_own_error():
    b = Builder("f")
    n = b.argument(INDEX, "n")
    b.require(b.op("below", n, 3), "in range", lambda at: SubscriptError(f"{at} is outside"), n)
    function = b.finish()
    assert interpret([function], 2) == []
    with pytest.raises(SubscriptError, match="-1 is outside"):
        interpret([function], -1)


def test_masked_lanes_touch_nothing():
    b, data = Builder("f"), Vector(F64, 4)
    x, y = b.argument(MemRef(F64), "x"), b.argument(MemRef(F64, 2), "y")
    mask = b.op("lt", b.emit("iota", (), [Vector(I32, 4)]).result, b.argument(Vector(I32, 4), "n"))
    offsets, zero, one = b.argument(Vector(I32, 4), "offsets"), b.constant(0), b.constant(1)
    run = b.emit("masked_load", [x, mask, one], [data]).result
    picked = b.emit("gather", [x, mask, offsets, zero], [data]).result
    b.emit("masked_store", [run, y, mask, zero, one])
    b.emit("scatter", [run, y, mask, offsets, one, zero])
    function = b.finish(
        b.emit("shuffle", [run, picked], [data], lanes=(0, 3, 4, 5)).result,
        b.emit("horizontal", [picked], [F64], kind="add").result,
        b.emit("mask_bits", [mask], [U64]).result,
    )
    assert mask.type == Vector(BOOL, 4)
    x, y = np.array([1.0, 2, 3]), np.zeros((2, 3))
    results = interpret([function], x, y, [2] * 4, [2, 0, 99, -99])
    np.testing.assert_equal([*results, y], [[2, 0, 3, 1], 4, 0b11, [[0, 2, 3], [3, 0, 2]]])
    with pytest.raises(InterpreterError, match="masked_load"):
        interpret([function], x, y, [3] * 4, [0] * 4)


def test_shares_set_the_worker():
    b = Builder("f")
    y, threads = b.argument(MemRef(INDEX), "y"), b.emit("threads", (), [INDEX]).result

    def body(i):
        b.store(b.emit("worker", (), [INDEX]).result, y, i)

    parallel(b, [(0, 6, 1)], body, shares=threads)
    function = b.finish()
    for stage in ([function], outline(function)[0]):
        workers = np.full(6, -1)
        interpret(stage, workers, threads=3)
        assert workers.tolist() == [0, 0, 1, 1, 2, 2]


def test_an_observer_follows_iterations_and_can_stop_a_huge_loop():
    b = Builder("f")
    y = b.argument(MemRef(INDEX), "y")
    parallel(b, [(0, 10**12, 1), (0, 2, 1)], lambda i, j: b.store(j, y, i))
    seen = []

    def observer(op, environment):
        if environment.entered:
            seen.append(tuple(environment[counter] for counter in environment.entered.arguments))
        elif op.name == "store":
            seen.append(op.name)
        if len(seen) == 5:
            raise Stop

    assert interpret([b.finish()], np.zeros(2, np.int64), observer=observer) == []
    assert seen == [(0, 0), "store", (0, 1), "store", (1, 0)]


def test_complex_lanes():
    b = Builder("f")
    z, w = (b.argument(Vector(scalar_type(np.dtype(complex)), 2), name) for name in "zw")
    function = b.finish(apply(b, "div", [z, w]))
    verify(function)
    np.testing.assert_equal(interpret([function], [2j, 5], [1 + 1j, 2j]), [[1 + 1j, -2.5j]])
