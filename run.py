"""Sets sparsenb up in .venv, then opens its first tutorial or checks it.

python run.py lab  [JupyterLab's options]   opens the first tutorial
python run.py test [pytest's options]       runs the tests on all cores
python run.py test-notebooks [options]      runs those that drive JupyterLab and the tutorials
python run.py tutorials [numbers]           refreshes the tutorials and builds site/
python run.py lint                          checks style, types and layering
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
NOTEBOOK_TESTS = "tests/browser", "tests/tutorials"


def lab(arguments: list[str]) -> int:
    tutorial = min((ROOT / "notebooks").glob("01-*.ipynb"))
    # As the default URL, the tutorial also opens from the link that a container prints.
    options = [
        f"--notebook-dir={tutorial.parent}",
        f"--LabApp.default_url=/lab/tree/{tutorial.name}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--allow-root")
    return become("python", "-m", "jupyterlab", *options, *arguments)


def test(arguments: list[str]) -> int:
    others = (f"--ignore={folder}" for folder in NOTEBOOK_TESTS)
    return become("python", "-m", "pytest", "-n", "auto", *others, *arguments)


def test_notebooks(arguments: list[str]) -> int:
    return become("python", "-m", "pytest", "-n", "auto", *NOTEBOOK_TESTS, *arguments)


def tutorials(arguments: list[str]) -> int:
    return become("python", "-m", "notebooks.publishing", *arguments)


def lint(arguments: list[str]) -> int:
    checks = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]
    return max(call(*check) for check in checks)


COMMANDS = {
    "lab": lab,
    "test": test,
    "test-notebooks": test_notebooks,
    "tutorials": tutorials,
    "lint": lint,
}


def install(extra: str) -> None:
    """Installs the project with one of its extras, unless nothing has changed since it last did."""
    receipt = VENV / f"installed-{extra}"
    # An editable install points at this folder, so moving the folder is a change too.
    wanted = os.fsencode(ROOT) + b"\n" + (ROOT / "pyproject.toml").read_bytes()
    if receipt.exists() and receipt.read_bytes() == wanted:
        return
    print(f"Installing sparsenb[{extra}] in {VENV}", flush=True)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    quietly = ["--quiet", "--disable-pip-version-check"]
    if call("python", "-m", "pip", "install", *quietly, "--editable", f".[{extra}]"):
        sys.exit("The installation failed. pip's reason is above.")
    receipt.write_bytes(wanted)


def call(program: str, *arguments: str) -> int:
    """Runs a program from .venv. A signal that kills it counts as failure too."""
    return abs(subprocess.call([str(PROGRAMS / program), *arguments]))


def become(program: str, *arguments: str) -> int:
    """Hands this process over, so that the program itself hears Ctrl-C. Windows cannot do that."""
    if os.name == "posix":
        os.execv(PROGRAMS / program, [str(PROGRAMS / program), *arguments])
    return call(program, *arguments)


def main() -> int:
    if sys.version_info < (3, 15):  # noqa: UP036
        sys.exit(f"sparsenb needs Python 3.15 or later, and this is {sys.version.split()[0]}.")
    name, *arguments = sys.argv[1:] or ["--help"]
    if name not in COMMANDS:
        print(__doc__)
        return 0 if name in ("-h", "--help") else 2
    os.chdir(ROOT)
    os.environ["PATH"] = os.pathsep.join([str(PROGRAMS), *os.get_exec_path()])
    install(name.partition("-")[0])
    return COMMANDS[name](arguments)


if __name__ == "__main__":
    sys.exit(main())
