"""Reads MLIR as the IR that it spells, so that a pass can be tested with text in and text out.

The front end shares equal operations, adds checks, and decides which loops are parallel. Here all
that is left to the pass under test.
"""

import re
from unittest import mock

from sparsenb.analysis.reductions import recognize
from sparsenb.importer.loops import translator
from sparsenb.importer.loops.translate import declared_pieces, translate
from sparsenb.importer.reading.modules import read_module
from sparsenb.ir.builder import Builder
from sparsenb.ir.mlir.printer import print_mlir
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.verifier import verify
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.transforms.parallel.reduce_blocks import to_parallel


class _LiteralBuilder(NestBuilder):
    pure, load = Builder.pure, Builder.load

    def check(self, condition, *complaint):
        if condition.op in self.block.ops and condition.constant is None:
            self.block.ops.remove(condition.op)


class _AsDeclared(Rewriter):
    """Takes the text's word for which loops are parallel, and drops the sizes that nothing uses."""

    def __init__(self, function, labelled):
        super().__init__(Builder(function.name))
        self.labelled = labelled
        self.used = {value for op in function.walk() for value in op.operands}

    def rewrite(self, op):
        if op.name == "dim" and op.result not in self.used:
            return []
        is_parallel = op.attrs.pop("declared", False)
        for name in () if self.labelled else ("label", "extra_slots"):
            op.attrs.pop(name, None)
        return to_parallel(self, op, recognize(op)) if is_parallel else super().rewrite(op)


def read(text, labelled=False):
    """The text's first function. Its loops are housekeeping, unless they are `labelled`."""
    functions = read_module(text)
    first = next(iter(functions.values()))
    with mock.patch.object(translator, "NestBuilder", _LiteralBuilder):
        function = translate(first, functions, declared_pieces(first)).function
    function = _AsDeclared(function, labelled).run(function)
    verify(function)
    return function


def written(*functions):
    """The functions as MLIR, without comments."""
    for function in functions:
        verify(function, functions)
    return re.sub(r" *//.*", "", print_mlir(functions).text)
