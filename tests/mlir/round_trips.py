"""Prints a kernel's `linalg` stage, reads it back, and calls what was read."""

import re
from dataclasses import replace
from unittest import mock

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.compiler.linalg.printer import OperandPrinter
from sparsenb.execution.binding import bind
from sparsenb.execution.executor import Executor
from tests.helpers import run_mlir_opt
from tests.random_kernels import checks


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


def with_signs_of(original, result):
    """The result in the original's type, since MLIR's integers are neither signed nor unsigned."""
    if isinstance(result, tuple):
        return tuple(map(with_signs_of, original, result))
    if original.dtype.kind != "u" or result.dtype != f"i{original.dtype.itemsize}":
        return result
    if not isinstance(result, snb.Tensor):
        return result.astype(original.dtype)
    return snb.Tensor.wrap(replace(result.stored, values=result.stored.values.view(original.dtype)))


def check_read_back(case, *passes):
    """Checks a random case against NumPy, with each of its kernels printed and read back."""

    def call(kernel, inputs):
        original = kernel(**inputs)  # it raises whatever NumPy would
        try:
            return with_signs_of(original, read_back(kernel, inputs, *passes))
        except snb.SparseError as error:
            raise AssertionError(f"{case!r}\ndoes not read back: {error}") from error

    # A `linalg.generic` does not say which zeros its result stores, so only values are compared.
    with mock.patch.object(checks, "_compare_patterns"):
        checks.check(case, call)
