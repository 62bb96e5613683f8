"""The tutorials run, their answers are right, and what is committed is fit for GitHub."""

import re

import nbformat
import pytest

from notebooks.publishing.running import (
    FOLDER,
    METADATA,
    code_digest,
    content,
    executed,
    read,
    tutorials,
)
from notebooks.publishing.site import Entry

each_tutorial = pytest.mark.parametrize("path", tutorials(), ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def answer(notebook):
    exercise = notebook.cells[-1].source
    assert exercise.startswith("## Exercise")
    (code,) = re.findall(r"<details>.*```python\n(.*?)```.*</details>", exercise, re.DOTALL)
    return code


def kinds_of_output(notebook):
    return [(output.output_type, sorted(output.get("data", []))) for output in outputs(notebook)]


def test_they_are_numbered_in_order():
    numbers = [
        (int(path.name[:2]), int(Entry.of(path).title.split(".")[0])) for path in tutorials()
    ]
    assert numbers == [(n, n) for n in range(1, len(numbers) + 1)]


@each_tutorial
def test_it_runs_and_so_does_its_answer(path):
    notebook = read(path)
    assert "assert" in answer(notebook)
    notebook.cells.append(nbformat.v4.new_code_cell(answer(notebook)))
    assert kinds_of_output(executed(notebook, "plain")) == kinds_of_output(read(path))


@each_tutorial
def test_it_opens_with_a_question_and_its_links_lead_somewhere(path):
    assert Entry.of(path).question.endswith("?")
    prose = "".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")
    links = re.findall(r"\[[Tt]utorial (\d+)\]\((.*?)\)", prose)
    assert links
    for number, target in links:
        assert FOLDER / target == tutorials()[int(number) - 1]


@each_tutorial
def test_it_is_committed_in_the_plain_form(path):
    notebook = read(path)
    nbformat.validate(notebook)
    assert notebook.metadata == METADATA | {"code_digest": code_digest(notebook)}
    assert path.stat().st_size < 600_000
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))

    html = "".join(output.get("data", {}).get("text/html", "") for output in outputs(notebook))
    assert '<img alt="' in html
    assert not re.search(r"<(style|svg|script|input)\b", html)
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        assert set(output.get("data", [])) <= {"text/html", "text/plain"}
        text = output.get("text") or output.data["text/plain"]
        assert not re.search(r"/(home|tmp|usr|Users)/|site-packages| at 0x", text)
        assert str(FOLDER.parent) not in text


def test_two_runs_have_the_same_content_unless_the_code_differs():
    notebook = read(tutorials()[2])  # it has times, and a timeline
    first = content(executed(notebook, "plain"))
    assert content(executed(notebook, "plain")) == first
    notebook.cells[1].outputs = [nbformat.v4.new_output("stream", text="new")]
    assert content(notebook) != first
    digest = code_digest(notebook)
    notebook.cells[1].source += "\nseconds = 2"
    assert code_digest(notebook) != digest
