"""Prints a kernel's `linalg` stage, reads it back, and calls what was read."""

import re
from unittest import mock

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.compiler.linalg.printer import OperandPrinter
from sparsenb.execution.binding import bind
from sparsenb.execution.executor import Executor
from tests.helpers import run_mlir_opt


def printed(kernel, inputs):
    """The `linalg` stage, and its arguments: inputs, and sizes that no dimension gives."""
    plans, _ = Executor(kernel.compiler).plan(bind(kernel.program, stored_inputs(inputs)), {})
    extents = {id(each.plan.statement): each.extents for each in plans}
    known, extent = dict(inputs), OperandPrinter.extent

    def noted(printer, index):
        name = extent(printer, index)
        known[name[1:]] = extents[id(printer.sizer.statement)][index.written]
        return name

    with mock.patch.object(OperandPrinter, "extent", noted):
        text = kernel.explain(**inputs).text("linalg")
    return text, [known[name] for name in re.findall(r"^    %(\S+): ", text, re.MULTILINE)]


def read_back(kernel, inputs, *passes):
    """Calls the stage as it is printed, or as mlir-opt prints it again with these options."""
    text, arguments = printed(kernel, inputs)
    if passes:
        text = run_mlir_opt(text, *passes)
    return snb.mlir(text, threads=kernel.threads).kernel(*arguments)
