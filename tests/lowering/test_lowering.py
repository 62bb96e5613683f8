"""Each stage of lowering verifies, and means what the stage before it meant."""

import itertools

import numpy as np
import pytest

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import LoopLabel
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.types import INDEX
from sparsenb.ir.verifier import verify
from sparsenb.lowering.control_flow import parallel_to_for, to_blocks
from sparsenb.lowering.outline import outline
from tests.backend.programs import compiled, lower, parallel, spmv
from tests.ir.text import read

BIG = 2**63 - 1


def check_stages(function, cases):
    """`cases` maps arguments to results."""
    sequential = parallel_to_for(function)
    stages = [[function], [sequential], [to_blocks(sequential)], outline(function)[0]]
    stages.append(lower(function))
    for functions in stages:
        for each in functions:
            verify(each, functions)
        for (arguments, expected), threads in itertools.product(cases.items(), (1, 4)):
            assert interpret(functions, *arguments, threads=threads) == expected
    call = compiled(function)
    for arguments, expected in cases.items():
        assert np.atleast_1d(call(4, *arguments)).tolist() == expected


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_band_visits_each_point_once(rank):
    builder = Builder("band")
    ranges = [[builder.argument(INDEX, name) for name in "lus"] for _ in range(rank)]

    def body(*ivs):
        mixed = builder.combine("mul", [builder.add(iv, 7 * n) for n, iv in enumerate(ivs)])
        return [builder.constant(1), mixed]

    initial = [builder.constant(10), builder.constant(0)]
    totals = parallel(builder, ranges, body, initial, ["add", "xor"])
    axes = [(0, 3, 1), (-4, 5, 4), (2, 2, 1), (5, -5, 2), (BIG - 4, BIG, 3), (-BIG, BIG, BIG - 1)]
    cases = {}
    for chosen in list(itertools.product(axes, repeat=rank))[:: 1 if rank < 3 else 5]:
        points = np.array(list(itertools.product(*(range(*axis) for axis in chosen))), np.int64)
        mixed = np.prod(points.reshape(-1, rank) + 7 * np.arange(rank), axis=1)
        cases[sum(chosen, ())] = [10 + len(points), np.bitwise_xor.reduce(mixed)]
    function = builder.finish(*totals)
    check_stages(function, {key: value for key, value in cases.items() if max(key) < BIG})
    call = compiled(function)  # the interpreter's blocks let iv + step wrap
    assert {arguments: list(call(4, *arguments)) for arguments in cases} == cases


COLLATZ = """func.func @collatz(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %all = scf.for %start = %c1 to %n step %c1 iter_args(%total = %c0) -> index {
    %end:2 = scf.while (%x = %start, %steps = %total) : (index, index) -> (index, index) {
      %more = arith.cmpi sgt, %x, %c1 : index
      scf.condition(%more) %x, %steps : index, index
    } do {
    ^bb0(%x: index, %steps: index):
      %low = arith.andi %x, %c1 : index
      %even = arith.cmpi eq, %low, %c0 : index
      %next = scf.if %even -> index {
        %half = arith.shrsi %x, %c1 : index
        scf.yield %half : index
      } else {
        %odd = affine.apply affine_map<(x) -> (3 * x + 1)>(%x)
        scf.yield %odd : index
      }
      %count = arith.addi %steps, %c1 : index
      scf.yield %next, %count : index, index
    }
    scf.yield %end#1 : index
  }
  return %all : index
}"""


def test_loops_and_conditions_become_blocks():
    check_stages(read(COLLATZ), {(0,): [0], (4,): [0 + 1 + 7], (8,): [0 + 1 + 7 + 2 + 5 + 8 + 16]})


@pytest.mark.parametrize("step", [1, 3, 40_000])
def test_a_long_loop_is_whole_after_running_in_strips(step):
    function = read(f"""func.func @sum(%lower: index, %upper: index) -> index {{
      %c0 = arith.constant 0 : index
      %sum = affine.for %i = %lower to %upper step {step} iter_args(%s = %c0) -> index {{
        %more = arith.addi %s, %i : index
        affine.yield %more : index
      }}
      return %sum : index
    }}""")
    call = compiled(function)
    for lower_, upper in [(0, 32768), (0, 32769), (-5, 200_000), (9, 3), (BIG - 70_000, BIG)]:
        assert int(call(1, lower_, upper)) % 2**64 == sum(range(lower_, upper, step)) % 2**64


def nested_loops(**outer_attrs):
    builder = Builder("nest")
    n, zero = builder.argument(INDEX, "n"), builder.constant(0)
    labels = LoopLabel(("i",)), LoopLabel(("j",))

    def repeat(t, total):
        def row(i):
            term = lambda j: [builder.mul(builder.add(i, t), j)]  # noqa: E731
            return parallel(builder, [(0, i, 1)], term, [zero], ["add"], label=labels[1])

        return parallel(builder, [(0, n, 1)], row, [total], ["add"], label=labels[0], **outer_attrs)

    return builder.finish(*builder.for_(0, 3, repeat, [zero])), labels


@pytest.mark.parametrize(
    ("attrs", "outcomes"),
    [({}, ["threads", "parent's thread"]), ({"threads": False}, ["parent's thread", "threads"])],
)
def test_only_the_outermost_willing_loop_gets_threads(attrs, outcomes):
    function, labels = nested_loops(**attrs)
    functions, decisions = outline(function)
    assert [(d.subject, d.outcome) for d in decisions] == list(zip(labels, outcomes))
    assert sum(op.name == "launch" for each in functions for op in each.walk()) == 1
    expected = sum((i + t) * j for t in range(3) for i in range(6) for j in range(i))
    check_stages(function, {(6,): [expected], (0,): [0]})


def test_labels_and_origins_survive():
    function, labels = nested_loops()
    origins = [op.origin for op in function.walk() if op.label]
    sequential = parallel_to_for(function)
    for lowered, name in [(sequential, "for"), (to_blocks(sequential), "branch")]:
        kept = [(op.name, op.label, op.origin) for op in lowered.walk() if op.label]
        assert kept == [(name, label, origin) for label, origin in zip(labels, origins)]


def test_a_loop_over_segments_is_cut_by_stored_entries():
    (main, _), (decision,) = outline(spmv())
    (launch,) = (op for op in main.walk() if op.name == "launch")
    assert launch.attrs["balanced"] and launch.operands[-3] is main.arguments[0]
    assert "stored entries" in decision.reason
