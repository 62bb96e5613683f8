"""The cell magics `%%sparse`, `%%loops` and `%%mlir`."""

import inspect
import keyword
from argparse import Namespace
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import IPython
from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand
from IPython.display import display

from sparsenb.api.calls import stored_inputs
from sparsenb.api.kernel import Kernel
from sparsenb.api.loops import Loops
from sparsenb.backend.processors import default_threads
from sparsenb.execution.binding import missing_inputs
from sparsenb.notation.program import Program
from sparsenb.notebook.options import (
    LOOPS_OPTIONS,
    MAGIC_OPTIONS,
    MLIR_OPTIONS,
    SPARSE_OPTIONS,
    read_line,
)
from sparsenb.notebook.progress import Progress
from sparsenb.notebook.python_lines import naming_python, refuse_python
from sparsenb.samples.inputs import sample_inputs
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import OPERATORS
from sparsenb.support.process import IMPORTING

_COMPLETES_CELLS = (8, 6)  # an older IPython shows a completer one line, and not its cell


def load(shell: Any) -> None:
    """Registers the magics and their completion, in place of any that were loaded before."""
    shell.register_magics(SparseMagics)
    if IPython.version_info < _COMPLETES_CELLS:
        return
    with IMPORTING:
        from sparsenb.notebook.completion import matcher

    matchers = shell.Completer.custom_matchers
    matchers[:] = [each for each in matchers if each.__module__ != matcher.__module__] + [matcher]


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

        Each result is assigned to its name, unless its statement starts with `let`. An index that
        is not on the left is summed. A line such as `A: csr` declares a format: dense, compressed,
        csr, csc, dcsr, dcsc, coo, csf or bsr(2,2). If no input is defined, it runs on sample data
        and assigns nothing.
        """
        namespace = self.shell.user_ns
        options = read_line(SPARSE_OPTIONS, line)
        source = _numbered_as_cell(cell)
        variables = {} if options.sample else namespace
        with Progress(self.shell) as progress, naming_python(source, variables):
            kernel = _kernel_for(line, source, default_threads()).given(variables)
            inputs = None if options.sample else inputs_of(kernel.program, namespace)
            if inputs is None:  # `n = len(x)` parses, with an undefined tensor `len`
                refuse_python(source, variables)
            perform = _quietly if options.quiet else _explored
            returned = perform(kernel, inputs, options, progress)
        # This comes last, so that a cell which fails or is interrupted assigns nothing.
        assigned = {options.alias: kernel} if options.alias else {}
        if not options.no_run and inputs is not None:
            results = kernel.program.results
            assigned.update(zip(results, returned if results[1:] else [returned]))
        namespace.update(assigned)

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
        with Progress(self.shell) as progress:
            compiled = Loops(
                _numbered_as_cell(cell),
                parallel_reductions=options.parallel_reductions,
                max_nested=options.max_nested,
                namespace=self.shell.user_ns,
            )
            if not options.quiet:
                progress.phase = "drawing"
                _show(compiled.explore(), progress)
        self.shell.user_ns[compiled.__name__] = compiled

    @no_var_expand
    @cell_magic
    def mlir(self, line: str, cell: str) -> None:
        """Reads MLIR, binds its public functions to their names, and explains one of them.

            %%mlir --function total
            func.func @total(%x: tensor<?xf64>, %start: tensor<f64>) -> tensor<f64> {
              %sum = linalg.reduce { arith.addf } ins(%x : tensor<?xf64>)
                  outs(%start : tensor<f64>) dimensions = [0]
              return %sum : tensor<f64>
            }

        Without `--function`, it explains the first that it can compile, on sample data.
        """
        with IMPORTING:
            from sparsenb.notebook.mlir_cells import read_cell  # with the whole reader

        options = read_line(MLIR_OPTIONS, line)
        with Progress(self.shell) as progress:
            chosen, bound = read_cell(_numbered_as_cell(cell), options)
            if not options.quiet:
                progress.phase = "drawing"
                _show(chosen.explore(), progress)
        self.shell.user_ns.update(bound)


for _name, _options in MAGIC_OPTIONS.items():
    _magic = getattr(SparseMagics, _name)
    _magic.__doc__ = f"{inspect.getdoc(_magic)}\n\n{_options.format_help()}"


@lru_cache(maxsize=_KEPT_CELLS)
def _kernel_for(line: str, source: str, processors: int) -> Kernel:
    """Makes a cell's kernel. It is cached, so running the cell again compiles nothing."""
    options = read_line(SPARSE_OPTIONS, line)
    names = ("strategy", "vectorize", "order", "tile", "threads")
    kernel = Kernel(source, **{name: getattr(options, name) for name in names})
    check_alias(options.alias, kernel.program)
    return kernel


def _numbered_as_cell(body: str) -> str:
    """Puts an empty line in place of the magic's, so that errors give the editor's numbers."""
    return f"\n{body}"


def _quietly(
    kernel: Kernel, inputs: dict[str, Any] | None, options: Namespace, progress: Progress
) -> Any:
    """Runs the kernel, unless the options say not to, and returns its results."""
    if options.no_run:
        return kernel.explain(**(inputs or {}))
    remarks = update_remarks(kernel.program, inputs)
    if inputs is None:
        inputs, remarks = sample_inputs(kernel.program), (SAMPLE_REMARK,)
    progress.phase = "running"
    returned = kernel(**inputs)
    for remark in remarks:
        print(remark)
    return returned


def _explored(
    kernel: Kernel, inputs: dict[str, Any] | None, options: Namespace, progress: Progress
) -> Any:
    """Does what `_quietly` does, and shows the explorer."""
    with IMPORTING:  # -q loads no view
        from sparsenb.explorer.kernel_session import kernel_session
        from sparsenb.explorer.measuring import compile_session, timed
        from sparsenb.explorer.opening import explorer_for

    runs = not options.no_run
    remarks = update_remarks(kernel.program, inputs) if runs else ()
    flags = ("--no-run",) * options.no_run + (f"--as {options.alias}",) * bool(options.alias)
    session = kernel_session(kernel, inputs and stored_inputs(inputs), remarks, flags)
    first = None
    if runs:
        compile_session(session)
        progress.phase = "running"
        first = timed(session.ready())
    progress.phase = "drawing"
    _show(explorer_for(session, first, runs), progress)
    return first[0] if first else None


def _show(explorer: Any, progress: Progress) -> None:
    progress.may_display = False  # a widget's output must come right after its saved page
    try:
        display(explorer)
    except KeyboardInterrupt:
        getattr(explorer, "close", lambda: None)()  # or a widget's job would start all the same
        raise


# The notebook's variables

SAMPLE_REMARK = "This ran on sample data, and assigned nothing."
_IDENTITIES = {"add": "zero", "sub": "zero", "mul": "one"}


def inputs_of(program: Program, namespace: Mapping[str, Any]) -> dict[str, Any] | None:
    """The variables that a program reads, or None if the notebook defines none of them."""
    inputs = {name: namespace[name] for name in program.inputs if name in namespace}
    if program.inputs and not inputs:
        return None
    if len(inputs) < len(program.inputs):
        hint = "To try the kernel on sample data, add `--sample`."
        raise missing_inputs(program, namespace, hint)
    return inputs | {name: namespace[name] for name in program.updated if name in namespace}


def update_remarks(program: Program, inputs: Mapping[str, Any] | None) -> tuple[str, ...]:
    if inputs is None:
        return ()
    return tuple(_update_remark(program, name, name in inputs) for name in program.updated)


def _update_remark(program: Program, name: str, is_defined: bool) -> str:
    if is_defined:
        return f"Continued from `{name}`. Running the cell again updates it again."
    update = next(s.update or "" for s in program.statements if s.target.name == name)
    start = _IDENTITIES.get(update) or f"the identity of `{OPERATORS[update].spelling}`"
    return f"`{name}` was not defined, so it started from {start}."


def check_alias(alias: str | None, program: Program) -> None:
    if alias is not None and (not alias.isidentifier() or keyword.iskeyword(alias)):
        raise SparseError(f"`--as` takes a variable's name, not {alias!r}.")
    if alias in program.mentions:
        hint = "Give the kernel another name."
        raise SparseError(f"`--as {alias}` would replace the kernel's own `{alias}`.", hint=hint)
