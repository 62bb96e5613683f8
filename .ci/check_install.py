"""Installs sparsenb as a user would, from a wheel and from a git URL, and runs a cell.

It all happens outside the checkout, in a new environment whose PATH holds git and nothing else:
no compiler, and no `dot`. The graphs must draw all the same. The git URL gives the last commit, and
the wheel the working tree.
"""

import os
import shutil
import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

NOTEBOOK = """
import sys
from importlib.resources import files

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from scipy import sparse

import sparsenb

assert sparsenb.__file__.startswith(sys.prefix), sparsenb.__file__
assert files("sparsenb").joinpath("py.typed").is_file()

A, B = sparse.csr_array([[1.0, 0], [0, 2]]), sparse.csr_array([[0, 3.0], [0, 4]])
shell = InteractiveShell.instance(user_ns={"A": A, "B": B})
shell.run_cell("%load_ext sparsenb").raise_error()
shell.run_cell("%%sparse -s 4 --as add\\nC(i,j) = A(i,j) + B(i,j)\\nt = C(i,j)").raise_error()
np.testing.assert_array_equal(shell.user_ns["C"].toarray(), [[1, 3], [0, 6]])

explorer = shell.user_ns["add"].explore(A=A, B=B)
figures = explorer.figures
for name, label in {"graph": ">j<", "lattice j": "{A, B}", "cfg": "entry:"}.items():
    figures[name].save("figure.svg")
    assert label in open("figure.svg", encoding="utf-8").read()
    assert label in figures[name].graph._repr_mimebundle_()["image/svg+xml"]
try:
    figures["graph"].save("figure.png")
    assert open("figure.png", "rb").read(4) == b"\\x89PNG"
except sparsenb.SparseError as error:
    assert "fonts" in str(error), error

# A slim container has none of these libraries, so drawing must not have loaded them.
loaded = open("/proc/self/maps").read()
assert not [name for name in ("libglib", "libX11", "libcairo", "libfontconfig") if name in loaded]
assert sparsenb.loops("def f(a):\\n for i in range(9): a[i] = i").explain().skeleton == "parallel"
"""


def check(folder: Path) -> None:
    programs = folder / "programs"
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git") or "git")
    environment = os.environ | {"PATH": str(programs), "IPYTHONDIR": str(folder / "ipython")}
    venv.create(folder / "venv", with_pip=True, symlinks=True)

    def python(*arguments: object) -> None:
        command = [str(part) for part in (folder / "venv/bin/python", "-I", *arguments)]
        subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)

    python("-m", "pip", "wheel", "--no-deps", ROOT)
    (wheel,) = folder.glob("sparsenb-*.whl")
    for source in (wheel, f"git+{ROOT.as_uri()}"):
        python("-m", "pip", "install", "--no-compile", source)
        python("-c", NOTEBOOK)
        python("-m", "pip", "uninstall", "--yes", "sparsenb")
        print(f"It runs and draws when installed from {source}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch).resolve())
