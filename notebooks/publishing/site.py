"""The tutorials as pages that load nothing but themselves."""

import re
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter
from nbformat import NotebookNode

from notebooks.publishing.running import read, tutorials

_TEMPLATES = Path(__file__).parent / "templates"
_NOTEBOOK_LINK = re.compile(r"\]\((\d\d-[\w-]+)\.ipynb\)")


@dataclass(frozen=True)
class Entry:
    """A tutorial opens with its title, and then its question in bold."""

    page: str
    title: str
    question: str

    @classmethod
    def of(cls, path: Path) -> Entry:
        title, question, *_ = read(path).cells[0].source.split("\n\n")
        return cls(f"{path.stem}.html", title.removeprefix("# "), question.strip("*"))


def write_page(site: Path, path: Path, notebook: NotebookNode) -> Path:
    entries = [None, *map(Entry.of, tutorials()), None]
    number = tutorials().index(path)
    before, entry, after = entries[number : number + 3]
    assert entry
    for cell in notebook.cells:
        cell.source = _NOTEBOOK_LINK.sub(r"](\1.html)", cell.source)
    return _write(site / entry.page, notebook, entry.title, before=before, after=after)


def write_index(site: Path) -> Path:
    entries = [Entry.of(path) for path in tutorials()]
    return _write(site / "index.html", nbformat.v4.new_notebook(), "Tutorials", entries=entries)


def _write(page: Path, notebook: NotebookNode, title: str, **values: object) -> Path:
    exporter = HTMLExporter(
        template_file="page.html.j2",
        extra_template_paths=[str(_TEMPLATES)],
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    notebook.metadata["title"] = f"{title} · sparsenb"
    html, _ = exporter.from_notebook_node(notebook, resources=dict(values))
    page.parent.mkdir(exist_ok=True)
    page.write_text(html, encoding="utf-8")
    return page
