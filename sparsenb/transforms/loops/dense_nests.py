"""Unroll-and-jam for dense nests: several iterations of an outer loop share the loops inside it.

Terms that are added to the same elements then load and store each of them once:

    for k:                                 for k step 4:
      for j:                        =>       for j:
        y[j] += x[k] * B[k,j]                  y[j] = y[j] + x[k] * B[k,j] + x[k+1] * B[k+1,j] + ...

Rows of a product share their loads of the other matrix, which is register blocking:

    for i:                                 for i step 4:
      for j:                        =>       for j:
        C[i,j] = sum k: A[i,k] * B[k,j]        C[i,j], C[i+1,j], ... = sum k: ...

Each element gets the same terms in the same order.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from sparsenb.analysis.lanes import Uniformity, subscripts_of
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.opcodes import LIBRARY_MATH, PURE
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_dense_loop, is_sparse_loop
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning
from sparsenb.transforms.loops.jam import copies_of, jam

_PLAIN = (PURE - LIBRARY_MATH) | {"load", "store", "yield"}


def jam_dense_nests(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if not any(_inner_loops(op) for op in function.walk()):
        return function, []
    function, terms = _TermJammer(Builder(function.name), tuning).decided(function)
    function, rows = _RowJammer(Builder(function.name), tuning).decided(function)
    return function, terms + rows


def _inner_loops(loop: Op) -> list[Op]:
    """The loops inside one that carries nothing, if all are dense and do only plain arithmetic."""
    if not is_dense_loop(loop) or loop.results:
        return []
    others = [op for op in loop.blocks[0].walk() if op.name not in _PLAIN]
    return others if all(op.name == "for" and not is_sparse_loop(op) for op in others) else []


def _accesses(scope: Op, name: str) -> list[Op]:
    return [op for op in scope.walk() if op.name == name]


def _adds_terms(loop: Op) -> bool:
    """Whether each iteration updates the same elements, one in each iteration of a nest inside."""
    nest, stores = _inner_loops(loop), _accesses(loop, "store")
    if not nest or len(stores) != 1 or stores[0] not in nest[-1].blocks[0].ops:
        return False
    is_nested = all(inner in outer.blocks[0].ops for outer, inner in pairwise(nest))
    if not is_nested or not all(op.attrs.get("independent") and not op.results for op in nest):
        return False
    element = stores[0].operands[1:]
    reads = [op for op in _accesses(loop, "load") if op.operands[0] is element[0]]
    bounds = (bound for op in nest for bound in op.operands)
    if [read.operands for read in reads] != [element] or Uniformity(loop).varies(*element, *bounds):
        return False
    return all(_moves_along(inner, stores[0]) for inner in nest)


def _moves_along(loop: Op, store: Op) -> bool:
    """Whether a store's subscripts count with a loop, unlike those of a worker's scratch row."""
    return not Uniformity(loop).strides.keys().isdisjoint(subscripts_of(store))


def _shared_loops(loop: Op) -> list[Op]:
    """The innermost loops of a product's row, if other rows would load the same matrix in them."""
    nest = _inner_loops(loop)
    if len(nest) < 2 or not loop.attrs.get("independent"):
        return []
    rows = Uniformity(loop)
    if rows.varies(*(bound for op in nest for bound in op.operands[:3])):
        return []
    if not rows.scattered("store") + rows.scattered("load"):  # the rows themselves suit lanes
        return []
    if not all(_moves_along(loop, store) for store in _accesses(loop, "store")):
        return []
    pairs = [(outer, inner) for outer in nest for inner in nest if inner in outer.blocks[0].ops]
    return [
        inner
        for outer, inner in pairs
        if outer in loop.blocks[0].ops and _accesses(inner, "for") == [inner]
        for load in _accesses(inner, "load")
        if not rows.varies(load.result)
        and all(op.blocks[0].arguments[0] in load.operands for op in (outer, inner))
    ]


class _NestJammer(DecidingRewriter):
    def __init__(self, builder: Builder, tuning: Tuning) -> None:
        super().__init__(builder)
        self.tuning = tuning

    def unrolled(self, loop: Op, times: int, registers: int) -> Values:
        """Builds a loop over groups of iterations, and then one over those that are left.

        In both, a loop on lanes fills so many `registers` at a time, and so adds in one order.
        """
        b, (body,), (lower, upper, _) = self.builder, loop.blocks, self.all_new(loop.operands)
        end = b.add(lower, b.op("and", b.op("max", b.sub(upper, lower), 0), -times))
        name, group = body.arguments[0].name, partial(self.group, loop, times)
        b.for_(lower, end, group, step=times, name=name, label=loop.label)
        b.for_(end, upper, lambda iv: self.inline(body, [iv]), name=name, label=loop.label)
        for inner in (op for built in b.block.ops[-2:] for op in _accesses(built, "for")):
            inner.attrs["registers"] = min(registers, inner.attrs.get("registers", registers))
        return []

    def group(self, loop: Op, times: int, first: Value) -> None:
        jam(loop.blocks[0], copies_of(self, loop, first, times))


class _TermJammer(_NestJammer):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not _adds_terms(op):
            return super().rewrite(op)
        times = self.tuning.jammed_terms
        self.decide("interleave", op, "jammed", f"Its terms are added {times} at a time.")
        return self.unrolled(op, times, registers=2)

    def group(self, loop: Op, times: int, first: Value) -> None:
        super().group(loop, times, first)
        *_, innermost = (op for op in self.builder.block.walk() if op.name == "for")
        _forward_stores(innermost.blocks[0])


def _forward_stores(body: Block) -> None:
    """Keeps an element in a register from a block's first load of it to its last store."""
    *early, last = (op for op in body.ops if op.name == "store")
    _, *reloads = (op for op in body.ops if op.operands[:1] == last.operands[1:2])
    stored: dict[Value, Value] = {}
    for load, store in zip(reloads, early):
        stored[load.result] = stored.get(store.operands[0], store.operands[0])
    body.ops[:] = [op for op in body.ops if op not in (*early, *reloads)]
    for op in body.ops:
        op.operands[:] = [stored.get(operand, operand) for operand in op.operands]


class _RowJammer(_NestJammer):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (shared := _shared_loops(op)):
            return super().rewrite(op)
        # Rows that are updated in memory already hold a factor for each of their jammed terms.
        times, registers = (self.tuning.jammed_rows, 2) if shared[0].results else (2, 1)
        self.decide("interleave", op, "jammed", f"It runs {times} rows at a time, sharing loads.")
        return self.unrolled(op, times, registers)

    def group(self, loop: Op, times: int, first: Value) -> None:
        super().group(loop, times, first)
        for row in (op for op in self.builder.block.ops if op.name == "for"):
            for total in (op for op in row.blocks[0].ops if op.results and op.name == "for"):
                self.prefetch_columns(row, total.blocks[0])

    def prefetch_columns(self, row: Op, body: Block) -> None:
        """Prefetches further down the columns that a sum walks, since each step is a long one."""
        b, place = self.builder, [body.arguments[0], row.blocks[0].arguments[0]]
        reads = (op for op in body.ops if op.name == "load" and op.operands[1:] == place)
        matrices = [] if "width" in row.attrs else dict.fromkeys(op.operands[0] for op in reads)
        end = body.ops.pop()
        with b.inside(body), b.at(housekeeping="prefetch"):
            for matrix in matrices:
                b.emit("prefetch", [matrix, b.add(place[0], self.tuning.column_distance), place[1]])
        body.ops.append(end)
