import pytest

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Block, LoopLabel, Value
from sparsenb.ir.types import BOOL, F64, I32, I64, INDEX, MemRef, Vector
from sparsenb.ir.verifier import VerificationError, verify
from sparsenb.lowering.control_flow import parallel_to_for, to_blocks
from sparsenb.lowering.outline import outline
from tests.ir.programs import parallel, random_program


def leak_from_a_loop(b, x, n):
    inside = []
    b.for_(0, n, lambda i: inside.append(b.load(x, i)))
    b.store(*inside, x, 0)


def use_own_result(b, x, n):
    op = b.add(n, 1).op
    op.operands[0] = op.result


def drop_a_terminator(b, x, n):
    b.for_(0, n, lambda i: b.store(0, x, i))
    b.block.ops[-1].blocks[0].ops.pop()


def share_an_op(b, x, n):
    b.block.ops.append(b.add(n, 1).op)


def load_lanes(b, x, n):
    b.emit("masked_load", [x, b.constant(True, Vector(BOOL, 2)), n], [Vector(F64, 4)])


MISTAKES = {
    "operand 0, from `load`, does not dominate": leak_from_a_loop,
    "operand 0, from `add`, does not dominate": use_own_result,
    "ends in `store`, not `yield`": drop_a_terminator,
    "defined twice": share_an_op,
    "vector<4xbool>, index), not": load_lanes,
    "should be (index, index), not (index, i64)": lambda b, x, n: b.add(n, b.cast(n, I64)),
    "not defined on f64": lambda b, x, n: b.op("xor", b.load(x, n), 1),
    "not defined on bool": lambda b, x, n: b.op("add", *[b.op("lt", n, 1)] * 2),
    "not (memref<?xf64>, i32)": lambda b, x, n: b.load(x, b.cast(n, I32)),
    "not (memref<?xf64>, index, index)": lambda b, x, n: b.load(x, n, n),
    "not (index, memref<?xf64>, index)": lambda b, x, n: b.store(n, x, n),
    "axis is out of range": lambda b, x, n: b.dim(x, 1),
    "no such opcode": lambda b, x, n: b.emit("frobnicate"),
    "the undeclared attribute `indepedent`": lambda b, x, n: b.for_(
        0, n, lambda i: None, indepedent=True
    ),
    "the undeclared attribute `zeroed`": lambda b, x, n: b.load(x, n, zeroed=True),
    "`dense` cannot be 'no'": lambda b, x, n: b.for_(0, n, lambda i: None, dense="no"),
    "`indices` cannot be 'ij'": lambda b, x, n: b.store(0, x, n, indices="ij"),
    "lacks the attribute `axis`": lambda b, x, n: b.emit("dim", [x], [INDEX]),
    "must end its block": lambda b, x, n: b.emit("yield"),
    "a step is below 1": lambda b, x, n: b.for_(0, n, lambda i: None, step=0),
    "`yield` should be (index), not ()": lambda b, x, n: b.for_(0, n, lambda i, s: [], [n]),
    "`yield` should be (index), not (f64)": lambda b, x, n: b.if_(
        b.op("lt", n, 1), lambda: [n], lambda: [b.load(x, n)]
    ),
    "`condition` should be (bool)": lambda b, x, n: b.while_([], lambda: n, list),
    "each block needs a kind": lambda b, x, n: (
        parallel(b, [(0, n, 1)], lambda i: [i], [n], ["add"])[0].op.blocks[0].ops[-1].attrs.clear()
    ),
    "at `for` (i) > `alloc` (w): it is inside a loop": lambda b, x, n: b.for_(
        0, n, lambda i: [b.alloc(F64, [i], "w")][:0], label=LoopLabel(("i",))
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_names_the_mistake(message):
    builder = Builder("f")
    MISTAKES[message](builder, builder.argument(MemRef(F64), "x"), builder.argument(INDEX, "n"))
    with pytest.raises(VerificationError) as caught:
        verify(builder.finish())
    assert message in str(caught.value)


def diamond(returns, passes):
    b = Builder("diamond")
    n = b.argument(INDEX, "n")
    side, join = Block(), Block([Value(INDEX, "joined")])
    b.function.blocks += [join, side]
    b.emit("branch", [b.op("lt", n, 0), n], targets=(side, join))
    b.block = side
    negated = b.op("neg", n)
    b.emit("jump", [negated] * passes, target=join)
    b.block = join
    return b.finish({"joined": join.arguments[0], "negated": negated}[returns])


def test_dominance_and_arguments_in_a_graph():
    verify(diamond("joined", passes=1))
    with pytest.raises(VerificationError, match="does not dominate"):
        verify(diamond("negated", passes=1))
    with pytest.raises(VerificationError, match="arguments for its target"):
        verify(diamond("joined", passes=2))


def test_accepts_every_stage_of_random_programs():
    for seed in range(40):
        outlined, _ = outline(random_program(seed))
        for function in outlined:
            verify(function, outlined)
            verify(to_blocks(parallel_to_for(function)))


def test_a_launch_must_fit_its_body():
    builder = Builder("f")
    x = builder.argument(MemRef(F64), "x")
    parallel(builder, [(0, 4, 1)], lambda i: builder.store(0, x, i))
    (main, body), _ = outline(builder.finish())
    body.arguments.pop()
    with pytest.raises(VerificationError, match=f"the arguments of {body.name}"):
        verify(main, [body])
