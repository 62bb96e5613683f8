"""Runs a short suite in other environments, from Debian on x86-64. Give their names, or none.

lowest      the lower bound of every dependency
newest      the newest Python that conda-forge has, with the newest dependencies
aarch64     Linux on ARM, emulated by qemu
windows     Windows' Python and wheels, under Wine
neighbours  PyTorch, pydata/sparse and pandas; a download of 3 GB, so it runs only if named

It needs `uv` and `micromamba` on PATH, and Debian's packages qemu-user-static and wine.
"""

import compileall
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PYTHON = (ROOT / ".python-version").read_text().strip()

EMULATED = ["tests/backend/test_pool.py", "tests/api/test_everywhere.py"]
NATIVE = [*EMULATED, "tests/api/test_solvers.py", "tests/notebook", "tests/explorer/test_widget.py"]

UNDER_WINE = """
import builtins, sys, types
sys.modules["_wmi"] = None  # Wine's WMI never answers the `platform` module
vars(builtins).setdefault("frozendict", lambda *a, **k: types.MappingProxyType(dict(*a, **k)))
"""


class Job(NamedTuple):
    """The command that starts an environment's Python, its tests, and the variables it needs."""

    python: Sequence[object]
    tests: Sequence[str]
    variables: Mapping[str, str] = {}


def lowest(folder: Path) -> Job:
    run("uv", "venv", "--quiet", "--python", sys.executable, folder)
    install("--python", folder, more=["--resolution", "lowest-direct"])
    return Job([folder / "bin/python"], NATIVE)


def newest(folder: Path) -> Job:
    conda(folder, "linux-64", f"python>={PYTHON}")
    install("--python", folder)
    return Job([folder / "bin/python"], NATIVE)


def aarch64(folder: Path) -> Job:
    conda(folder, "linux-aarch64", f"python={PYTHON}", "sysroot_linux-aarch64=2.28")
    packages = folder / f"lib/python{PYTHON}/site-packages"
    install_for("aarch64-manylinux_2_28", PYTHON, packages)
    compileall.compile_dir(packages, quiet=2)  # which would take minutes under qemu
    qemu = "qemu-aarch64-static", "-cpu", "neoverse-n1"
    sysroot = folder / "aarch64-conda-linux-gnu/sysroot"
    return Job([*qemu, "-L", sysroot, folder / "bin/python"], EMULATED)


def windows(folder: Path) -> Job:
    # conda-forge may not have the project's Python for Windows, and then this is the one before.
    conda(folder, "win-64", "python>=3.14")
    (record,) = folder.glob("conda-meta/python-3.*.json")
    version, packages = record.name.split("-")[1], folder / "Lib/site-packages"
    install_for("x86_64-pc-windows-msvc", version, packages)
    (packages / "sitecustomize.py").write_text(UNDER_WINE)
    variables = {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",  # Microsoft's C runtime, not Wine's
        "WINEPATH": f"Z:{folder}/Library/bin",
        "PYTHONUTF8": "1",
    }
    return Job(["wine", folder / "python.exe"], NATIVE, variables)


def neighbours(folder: Path) -> Job:
    run("uv", "venv", "--quiet", "--python", sys.executable, folder)
    install("--python", folder, more=["torch", "sparse", "pandas"])
    return Job([folder / "bin/python"], ["tests/api/test_neighbours.py"])


def conda(folder: Path, platform: str, *packages: str) -> None:
    options = "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"
    run("micromamba", "create", *options, "--prefix", folder, "--platform", platform, *packages)


def install(*options: object, more: Sequence[str] = ()) -> None:
    """Installs the dependencies from wheels alone, so that a missing one is an error."""
    command = "uv", "pip", "install", "--quiet", "--only-binary", ":all:", *options
    run(*command, "--requirements", ROOT / "pyproject.toml", *more)
    run(*command, "pytest", "pytest-xdist", "hypothesis")


def install_for(platform: str, version: str, packages: Path) -> None:
    wanted = "--python-platform", platform, "--python-version", version
    install("--python", sys.executable, *wanted, "--target", packages)


def run(*command: object) -> None:
    subprocess.run([str(part) for part in command], check=True)


def passes(job: Job) -> bool:
    """Runs the tests through pipes, since Wine's Python cannot use other kinds of stream."""
    command = [*map(str, job.python), "-m", "pytest", "-p", "no:cacheprovider", *job.tests]
    variables = os.environ | dict(job.variables) | {"PYTHONPATH": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "input": ""}
    done = subprocess.run(command, cwd=ROOT, env=variables, errors="replace", timeout=1800, **pipes)
    print(done.stdout, flush=True)
    return done.returncode == 0


def main() -> int:
    known = {each.__name__: each for each in (lowest, newest, aarch64, windows, neighbours)}
    names = sys.argv[1:] or list(known)[:-1]
    if not known.keys() >= set(names):
        print(__doc__)
        return 2
    failed = []
    for name in names:
        print(f"=== {name}", flush=True)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            if not passes(known[name](Path(folder) / name)):
                failed.append(name)
    print(f"Failed: {', '.join(failed)}" if failed else f"Passed: {', '.join(names)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
