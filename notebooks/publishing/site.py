"""The tutorials as pages that load nothing but themselves."""

import re
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pygments
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer
from pygments.token import Keyword

from notebooks.publishing.running import read, tutorials
from sparsenb.views.code import MlirLexer

_TEMPLATES = Path(__file__).parent / "templates"
_FORMATTER = HtmlFormatter(cssclass="highlight")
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
        if cell.cell_type == "code":
            cell.outputs = list(map(_with_mlir_highlighted, cell.outputs))
    return _write(site / entry.page, notebook, entry.title, before=before, after=after)


def write_index(site: Path) -> Path:
    entries = [Entry.of(path) for path in tutorials()]
    return _write(site / "index.html", nbformat.v4.new_notebook(), "Tutorials", entries=entries)


def _highlighted(source: str, **_: object) -> str:
    """A code cell as HTML. IPython's lexer alone would leave the body of our magics plain."""
    magic, body = source.partition("\n")[::2]
    if magic.startswith("%%"):
        lexer = MlirLexer() if magic.startswith("%%mlir") else PythonLexer()
        tokens = [(Keyword, f"{magic}\n"), *lexer.get_tokens(body)]
    else:
        tokens = list(PythonLexer().get_tokens(source))
    return pygments.format(tokens, _FORMATTER)


def _with_mlir_highlighted(output: NotebookNode) -> NotebookNode:
    """The output, as HTML if it is a printed function of MLIR."""
    if "func.func @" not in output.get("text", ""):
        return output
    html = pygments.highlight(output.text, MlirLexer(), _FORMATTER)
    return nbformat.v4.new_output("display_data", {"text/html": html})


def _write(page: Path, notebook: NotebookNode, title: str, **values: object) -> Path:
    exporter = HTMLExporter(
        template_file="page.html.j2",
        extra_template_paths=[str(_TEMPLATES)],
        filters={"highlight_code": _highlighted},
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    notebook.metadata["title"] = f"{title} · sparsenb"
    html, _ = exporter.from_notebook_node(notebook, resources=dict(values))
    page.parent.mkdir(exist_ok=True)
    page.write_text(html, encoding="utf-8")
    return page
