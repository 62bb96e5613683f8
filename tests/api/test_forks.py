"""A fork is safe whatever sparsenb is doing for the first time on another thread."""

import ast
import os
import re

import pytest

from tests.helpers import ROOT, run_python

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

FIRST_USES = """
import os, signal, sys, threading
import numpy as np
from scipy import sparse
import sparsenb as snb

A, x = sparse.eye_array(4, format="csr"), np.ones(4)
SOURCE = "def f(a):\\n for i in range(1, len(a)): a[i] += a[i - 1]"

def first_loops():
    snb.loops(SOURCE)(a := np.ones(4))
    assert a[3] == 4

def first_kernel():
    assert snb.kernel("C(i,j) = A(i,k) * A(j,k)")(A=A).nnz == 4

def first_files():
    for name in ("a.mtx", "a.tns.gz", "a.mtx.xz", "a.mtx.bz2"):
        snb.write(os.path.join(FOLDER, name), A)
        assert snb.read(os.path.join(FOLDER, name)).nnz == 4

def first_drawings():
    spmv = snb.kernel("y(i) = A(i,j) * x(j)")
    assert snb.Tensor(A)._repr_html_() and spmv.explain(A=A, x=x).figures
    spmv.explore(A=A, x=x)
    snb.loops(SOURCE).explore(x)

def on_import(action):
    class Finder:
        def find_spec(self, name, *_):
            action(name)
    sys.meta_path.insert(0, Finder())
"""


@needs_fork
def test_a_fork_amid_the_first_loops_call():
    script = """
    import time
    from importlib.machinery import SourceFileLoader

    reached, execute = threading.Semaphore(0), SourceFileLoader.exec_module

    def slowly(loader, module):
        if module.__name__ in ("sparsenb.api.loops", "islpy"):
            reached.release()
            time.sleep(0.1)
        execute(loader, module)

    SourceFileLoader.exec_module = slowly
    threading.Thread(target=first_loops).start()
    for _ in range(2):
        assert reached.acquire(timeout=30)
        if (child := os.fork()) == 0:
            signal.alarm(30)
            first_loops()
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(FIRST_USES, script).split() == ["0", "0"]


@needs_fork
def test_first_uses_import_under_the_lock_and_change_no_setting(tmp_path):
    """This also sees the imports that our libraries put off."""
    script = """
    import warnings
    from sparsenb.support.process import IMPORTING

    def settings():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return dict(os.environ), list(warnings.filters), np.geterr(), handlers

    def register_at_fork(before=None, **_):
        assert "acquire" not in repr(before), "a fork would take this lock ahead of ours"

    os.register_at_fork = register_at_fork
    on_import(lambda name: IMPORTING._is_owned() or print(name))
    before = settings()
    first_kernel(), first_files(), first_loops(), first_drawings()
    assert settings() == before
    """
    assert run_python(FIRST_USES, f"FOLDER = {str(tmp_path)!r}", script) == ""


def unguarded_imports(node, is_deferred=False):
    if isinstance(node, ast.With) and ast.unparse(node.items[0]) == "IMPORTING":
        return
    if is_deferred and isinstance(node, ast.Import | ast.ImportFrom):
        yield node.lineno
    for child in ast.iter_child_nodes(node):
        yield from unguarded_imports(child, is_deferred or isinstance(node, ast.FunctionDef))


def test_every_import_in_a_function_holds_the_lock():
    for path in (ROOT / "sparsenb").rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        if re.search(r"(?m)^(?!import |from ).*\bimport\b", text):  # else all are at the top level
            assert not list(unguarded_imports(ast.parse(text))), path
