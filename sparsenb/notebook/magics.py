"""The cell magics `%%sparse` and `%%loops`."""

import inspect
from argparse import Namespace
from functools import lru_cache
from typing import Any

from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand
from IPython.display import display

from sparsenb.api.calls import stored_inputs
from sparsenb.api.kernel import Kernel
from sparsenb.api.loops import Loops
from sparsenb.backend.processors import default_threads
from sparsenb.driver.samples.inputs import sample_inputs
from sparsenb.notebook.options import LOOPS_OPTIONS, SPARSE_OPTIONS, read_line
from sparsenb.notebook.variables import SAMPLE_REMARK, check_alias, inputs_of, update_remarks
from sparsenb.support.forks import IMPORTING

_KEPT_CELLS = 128


@magics_class
class SparseMagics(Magics):
    shell: Any

    @no_var_expand
    @cell_magic
    def sparse(self, line: str, cell: str) -> None:
        """Compiles index notation, runs it on the notebook's variables, and explains its loops.

            %%sparse --strategy any-storage-any-loop
            A: csr
            y(i) = A(i,j) * x(j)

        Each result is assigned to its name. An index that is not on the left is summed. A line
        such as `A: csr` declares a format: dense, compressed, csr, csc, dcsr, dcsc, coo, csf or
        bsr(2,2). If no input is defined, it runs on sample data and assigns nothing.
        """
        options, kernel = _read_cell(line, cell, default_threads())
        namespace = self.shell.user_ns
        inputs = None if options.sample else inputs_of(kernel.program, namespace)
        runs = not options.no_run
        remarks = update_remarks(kernel.program, inputs) if runs else ()
        assigned: dict[str, Any] = {}
        explorer = None
        if not options.quiet:
            returned, explorer = _explored(kernel, inputs, remarks, runs)
        else:
            returned = _quietly(kernel, inputs, remarks, runs)
        if runs and inputs is not None:
            results = kernel.program.results
            assigned.update(zip(results, returned if results[1:] else [returned]))
        namespace.update(assigned | ({options.alias: kernel} if options.alias else {}))
        if explorer is not None:
            display(explorer)

    @no_var_expand
    @cell_magic
    def loops(self, line: str, cell: str) -> None:
        """Compiles a Python function of `for … in range(…)` loops, and explains which are parallel.

            %%loops --parallel-reductions
            def total(a):
                s = 0.0
                for i in range(len(a)):
                    s += a[i]
                return s

        The compiled function is bound to its name, and is called as the Python one would be.
        """
        options = read_line(LOOPS_OPTIONS, line)
        compiled = Loops(
            _numbered_as_cell(cell),
            parallel_reductions=options.parallel_reductions,
            max_nested=options.max_nested,
            namespace=self.shell.user_ns,
        )
        explorer = None if options.quiet else compiled.explore()
        self.shell.user_ns[compiled.__name__] = compiled
        if explorer is not None:
            display(explorer)


for _magic, _options in (
    (SparseMagics.sparse, SPARSE_OPTIONS),
    (SparseMagics.loops, LOOPS_OPTIONS),
):
    _magic.__doc__ = f"{inspect.getdoc(_magic)}\n\n{_options.format_help()}"


@lru_cache(maxsize=_KEPT_CELLS)
def _read_cell(line: str, cell: str, processors: int) -> tuple[Namespace, Kernel]:
    """A cell that is run again on as many processors keeps its kernel."""
    options = read_line(SPARSE_OPTIONS, line)
    names = ("strategy", "vectorize", "order", "tile", "threads")
    kernel = Kernel(_numbered_as_cell(cell), **{name: getattr(options, name) for name in names})
    check_alias(options.alias, kernel.program)
    return options, kernel


def _numbered_as_cell(body: str) -> str:
    """An empty line stands for the magic's own, so that errors give the editor's line numbers."""
    return f"\n{body}"


def _quietly(
    kernel: Kernel, inputs: dict[str, Any] | None, remarks: tuple[str, ...], runs: bool
) -> Any:
    if not runs:
        return kernel.explain(**(inputs or {}))
    if inputs is None:
        inputs, remarks = sample_inputs(kernel.program), (SAMPLE_REMARK,)
    returned = kernel(**inputs)
    for remark in remarks:
        print(remark)
    return returned


def _explored(
    kernel: Kernel, inputs: dict[str, Any] | None, remarks: tuple[str, ...], runs: bool
) -> tuple[Any, Any]:
    with IMPORTING:
        from sparsenb.explorer.opening import explore_kernel  # -q loads no view

    return explore_kernel(kernel, inputs and stored_inputs(inputs), remarks, runs)
