"""Runs a tutorial in a fresh kernel, and leaves nothing in it but its cells and their outputs."""

import hashlib
import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbformat import NotebookNode

FOLDER = Path(__file__).resolve().parents[1]
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}
_SPENT_PROGRESS = {"text/plain": ""}  # what a cell leaves if it took over a second this time
_TIME = re.compile(r" *\d[\d.]* (?:µs|ms|s)\b")
_TIMELINE = "<Figure 'Timeline"


def tutorials() -> list[Path]:
    return sorted(FOLDER.glob("[0-9][0-9]-*.ipynb"))


def read(path: Path) -> NotebookNode:
    return nbformat.read(path, as_version=4)


def executed(notebook: NotebookNode, form: str) -> NotebookNode:
    """`form` is a value of SPARSENB_DISPLAY. A cell that fails raises an error."""
    # With no folders to search, "python3" is this interpreter, whatever kernels the user has.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, manager, record_timing=False, coalesce_streams=True)
    with TemporaryDirectory() as private:
        if os.name == "posix":  # sockets in a private folder, so that no port is opened
            manager.transport, manager.ip = "ipc", os.path.join(private, "kernel")
        client.execute(cwd=FOLDER, env=os.environ | {"SPARSENB_DISPLAY": form}, cleanup_kc=True)
    notebook.metadata = nbformat.from_dict(METADATA | {"code_digest": code_digest(notebook)})
    for cell in notebook.cells:
        cell.metadata.clear()
        if cell.cell_type == "code":
            cell.outputs = [o for o in cell.outputs if o.get("data") != _SPENT_PROGRESS]
    return notebook


def code_digest(notebook: NotebookNode) -> str:
    """Tells the code that made a notebook's outputs from code that was edited since."""
    sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return hashlib.sha256("\0".join(sources).encode()).hexdigest()[:16]


def content(notebook: NotebookNode) -> str:
    """A notebook's text, less what differs on every run: times, and drawings of them."""
    kept = nbformat.from_dict(notebook)
    for cell in kept.cells:
        for output in cell.get("outputs", []):
            if output.get("data", {}).get("text/plain", "").startswith(_TIMELINE):
                del output.data["text/html"]
    return _TIME.sub(" …", nbformat.writes(kept))
