"""Reads MLIR's loops, and runs kernels by printing their loops and reading them back."""

import numpy as np

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.api.results import named_results, public
from sparsenb.execution.binding import bind
from sparsenb.execution.executor import run
from sparsenb.ir.mlir.printer import print_mlir
from sparsenb.lowering.merges import as_scf

LONGEST = 2**16  # characters; a longer nest would take seconds to analyse, so it runs as it is
STAGES = {"scf": "sequential", "parallel": "parallel", "lowered": "lowered"}


def first_function(text, **options):
    return next(iter(snb.mlir(text, **options).values()))


def _own_error(functions, error):
    """What the check that failed would have raised, had it not been printed."""
    for op in (op for function in functions for op in function.walk() if op.name == "assert"):
        if error.message.endswith(op.attrs["message"]):
            return op.attrs["error"](*[0] * len(op.operands[1:]))
    return error


def call_read_back(kernel, inputs, stage, reprint=str):
    """The kernel's result, with each nest printed at a stage, read again, compiled and run."""

    def execute(compiled, threads, arguments):
        functions = [as_scf(function) for function in compiled.part.stages.at(STAGES[stage])]
        text = reprint(print_mlir(functions).text)
        if len(text) > LONGEST:
            results = compiled.native(threads, *arguments)
            return results if isinstance(results, tuple) else [results]
        try:
            results = first_function(text, threads=threads)(*arguments)
        except snb.SparseError as error:
            raise _own_error(functions, error) from None
        results = results if isinstance(results, tuple) else [results]
        declared = functions[0].entry.terminator.operands
        # MLIR's integers have no sign.
        return [np.asarray(r).view(v.type.element.dtype)[()] for r, v in zip(results, declared)]

    kernel = kernel.given(inputs)
    variables = bind(kernel.program, stored_inputs(inputs))
    results = [public(each) for each in run(kernel.compiler, variables, 2, execute).values()]
    return named_results(kernel.program.results, results) if results[1:] else results[0]
