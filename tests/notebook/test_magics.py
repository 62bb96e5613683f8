import subprocess
import sys
from dataclasses import replace

import IPython
import numpy as np
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.utils.capture import capture_output

from sparsenb import Kernel, SparseError, kernel
from sparsenb.explorer import runner
from sparsenb.explorer.cell_text import cell_text
from sparsenb.explorer.widget import Explorer
from sparsenb.storage.spelling import format_name
from tests.widgets import OPEN_WIDGETS, WIDGET

SPMV = "y(i) = A(i,j) * x(j)"


def run(shell, line, cell, magic="sparse"):
    with capture_output() as captured:
        shell.run_cell_magic(magic, line, cell)
    return captured


def shown(shell, line, cell, magic="sparse"):
    return run(shell, line, cell, magic).outputs[0].data


def test_it_assigns_and_shows_a_page_and_a_widget(shell):
    outputs = run(shell, "-s 4 --threads 2 --as spmv", SPMV).outputs
    bundle, widget = (output.data for output in outputs)
    assert shell.user_ns["y"].tolist() == [201, 30]
    assert set(bundle) == {"text/html", "text/plain"} and WIDGET in widget
    assert "parallel+reduce j" in bundle["text/plain"]
    assert runner.wait(60)
    assert "agrees with a sequential run" in repr(OPEN_WIDGETS[widget[WIDGET]["model_id"]])
    assert shell.ev("spmv(A=A, x=2 * x).tolist()") == [402, 60]


def test_a_let_is_not_assigned(shell):
    shell.user_ns["t"] = "mine"
    run(shell, "--quiet", "let t(i) += A(i,j) * x(j)\ny(i) = t(i) + 1")
    assert (shell.user_ns["t"], shell.user_ns["y"].tolist()) == ("mine", [202, 31])


def test_several_results_with_order_and_tiles(shell):
    shell.user_ns["P"] = matrix = np.arange(6.0).reshape(2, 3)
    cell = "Q(i,j) = P(i,k) * P(j,k)\nt = Q(i,j)"
    run(shell, "-q --order k,i,j --tile 'i=2, j=4' --as f  # a comment", cell)
    np.testing.assert_array_equal(shell.user_ns["Q"], matrix @ matrix.T)
    assert shell.user_ns["t"] == (matrix @ matrix.T).sum()
    assert shell.user_ns["f"].options.tile == (("i", 2), ("j", 4))


@pytest.mark.parametrize("quiet", ["", "-q"])
@pytest.mark.parametrize(
    ("line", "cell"), [("--sample", SPMV), ("", "y(i) += B(i,j) * z(j)"), ("", "y(i) = z(i)")]
)
def test_sample_data_is_announced_and_assigns_nothing(shell, quiet, line, cell):
    shell.user_ns["y"] = "mine"
    captured = run(shell, f"{line} {quiet}", cell)
    assert "sample data" in (captured.stdout if quiet else captured.outputs[0].data["text/plain"])
    assert shell.user_ns["y"] == "mine"


def test_the_cell_line_reproduces_the_state(shell):
    explorer = kernel(f"A: csr 2x3 f32\n{SPMV}").explore(**shell.ev("dict(A=A, x=x)"))
    explorer.controls["format A"].value = "dcsc"
    explorer.controls["strategy"].value = "any-storage-any-loop"
    line, cell = explorer.session.cell().removeprefix("%%sparse").split("\n", 1)
    assert cell == f"A: dcsc 2x3 f32\n{SPMV}"
    run(shell, f"{line} -q --as again", cell)
    expected = explorer.session.scene.compilation.text("parallel")
    assert shell.ev("again.explain(A=A, x=x).text('parallel')") == expected


@pytest.mark.parametrize("declared", ["pad=wrap", "pad=-1.5", "csr fill=inf pad=0 f32", "[n, n]"])
def test_the_cell_line_keeps_every_part_of_a_declaration(declared):
    chosen = kernel(f"u: {declared}\nv(i,j) = u(i,j)").replace(formats={"u": "dcsr"})
    again = kernel(cell_text(chosen, ()).removeprefix("%%sparse"))
    ours, theirs = (replace(k.program.declaration("u"), span=None) for k in (again, chosen))
    assert ours == theirs


def test_the_cell_line_keeps_the_options_and_declares_each_name_once(shell):
    line, cell = "--sample --no-run --as k", "A, B: csr  # both\nC(i,j) = A(i,j) + B(i,j)"
    explorer = OPEN_WIDGETS[run(shell, line, cell).outputs[1].data[WIDGET]["model_id"]]
    explorer.controls["format B"].value = "coo"
    first, body = explorer.session.cell().split("\n", 1)
    assert first == f"%%sparse {line}" and explorer.outcome is None
    declared = kernel(body).program.declarations
    assert {name: format_name(declared[name].format) for name in "AB"} == {"A": "csr", "B": "coo"}


@pytest.mark.parametrize("quiet", ["", "-q"])
def test_an_interrupt_is_one_line_and_assigns_nothing(shell, quiet, monkeypatch, capsys):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    # With an explorer, it comes after the results are computed.
    monkeypatch.setattr(*(Kernel, "__call__") if quiet else (Explorer, "_draw"), interrupt)
    assert not shell.run_cell(f"%%sparse --as k {quiet}\n{SPMV}").success
    phase = "running" if quiet else "drawing"
    assert capsys.readouterr().out == f"Interrupted while {phase}. Nothing was assigned.\n"
    assert not {"y", "k"} & shell.user_ns.keys()


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        (f"{SPMV}\nprint(y)", "ordinary cell"),
        (f"{SPMV}\ny", "ordinary cell"),
        (f"import numpy as np\n{SPMV}", "ordinary cell"),
        ("for i in range(3):\n    y[i] = x[i]", "`%%loops`"),
        ("n = len(x)", "ordinary cell"),
        (f"{SPMV}\nplt.plot(y)", "ordinary cell"),
        ("y = A * x", f"`{SPMV}` for the matrix product"),
        ("y = A @ x", f"Write `{SPMV}`"),
        ("t = np.sum(x)", "`t = sum[i](x(i))`"),
        ("z = 2 * x + 1", "`z(i) = 2 * x(i) + 1`"),
    ],
)
def test_python_in_a_cell_is_named(shell, cell, advice):
    with pytest.raises(SparseError, match="is Python") as raised:
        run(shell, "-q", cell)
    assert advice in str(raised.value)


@pytest.mark.parametrize(
    "cell", ["y(i) = A(i) * x(i)", "y(i) = sinn(x(i))", "A: crs\nt = A(i,j)", "y(i) = x(i) +"]
)
def test_a_mistake_in_notation_is_not_called_python(shell, cell):
    with pytest.raises(SparseError) as raised:
        run(shell, "-q", cell)
    assert "is Python" not in str(raised.value)


def test_a_masked_array_is_refused_before_it_is_copied(shell):
    shell.user_ns["x"] = np.ma.array([1.0, 2, 3], mask=[0, 1, 0])
    with pytest.raises(SparseError, match="masked"):
        run(shell, "", SPMV)


def test_no_run_explains_only(shell):
    text = shown(shell, "--no-run", SPMV)["text/plain"]
    assert "parallel i" in text and "agrees" not in text and "y" not in shell.user_ns


def test_an_update_says_where_it_started(shell):
    update = "y(i) += A(i,j) * x(j)"
    assert "started from zero" in shown(shell, "", update)["text/plain"]
    assert "Continued from `y`" in run(shell, "-q", update).stdout
    assert shell.user_ns["y"].tolist() == [402, 60]


@pytest.mark.parametrize(
    ("line", "cell", "words"),
    [
        ("", "y(i) = A(i,j) * X(j)", ["`X`", "Did you mean `x`", "--sample", "line 2"]),
        ("", "y(i) = A(i,j) *", ["line 2", "^"]),
        ("", "t = x(j)\ny(i) = A(j,i) * x(j)", ["line 3"]),
        ("--stratgy none", SPMV, ["`--strategy`"]),
        ("-s fastest", SPMV, ["dense-outer-loop"]),
        ("-s {name}", SPMV, ["'{name}'"]),
        ("-s $name", SPMV, ["'$name'"]),
        ("--tile i", SPMV, ["i=2,j=4"]),
        ("--threads many", SPMV, ["--threads"]),
        ("--threads 0", SPMV, ["threads"]),
        ("--as y", SPMV, ["another name"]),
        ("--as 2k", SPMV, ["'2k'"]),
    ],
)
@pytest.mark.parametrize("quiet", ["", "-q"])
def test_a_mistake_is_named_and_assigns_nothing(shell, quiet, line, cell, words):
    shell.user_ns["name"] = "none"
    with pytest.raises(SparseError) as raised:
        run(shell, f"--as kept {line} {quiet}", cell)
    assert all(word in str(raised.value) for word in words), raised.value
    assert not {"y", "t", "kept"} & shell.user_ns.keys()


def test_an_error_fails_the_cell_without_a_traceback(shell, capsys):
    assert not shell.run_cell("%%sparse\ny(i) = A(i,j) * z(j)").success
    assert ".py" not in capsys.readouterr().out


def test_loops_binds_the_function(shell):
    shell.user_ns["scale"] = 2.0
    cell = "def f(a):\n  s = 0.0\n  for i in range(len(a)):\n    s += scale * a[i]\n  return s"
    assert "parallel+reduce i" in shown(shell, "--parallel-reductions", cell, "loops")["text/plain"]
    assert not run(shell, "-q --parallel-reductions --max-nested 0", cell, "loops").outputs
    assert shell.ev("f(x), f.explain().skeleton") == (222, "for")
    with pytest.raises(SparseError, match="line 3"):
        run(shell, "", "def g(a):\n  print(a)", "loops")
    assert "g" not in shell.user_ns


def test_the_display_variable_picks_the_form(shell, monkeypatch):
    monkeypatch.setenv("SPARSENB_DISPLAY", "static")
    assert set(shown(shell, "", SPMV)) == {"text/html", "text/plain"}
    monkeypatch.setenv("SPARSENB_DISPLAY", "plain")
    html = shown(shell, "-s 1", f"A: csc\n{SPMV}")["text/html"]
    assert "<img" in html and "The race" in html and "<svg" not in html and "<style" not in html
    monkeypatch.setenv("SPARSENB_DISPLAY", "fancy")
    with pytest.raises(SparseError, match="live, static, plain"):
        run(shell, "", SPMV)


def test_a_terminal_gets_text(shell):
    shell.display_formatter.active_types = ["text/plain"]
    assert "parallel for i in 0 .. size_i:" in shown(shell, "", SPMV)["text/plain"]


@pytest.mark.skipif(IPython.version_info < (8, 6), reason="a completer sees only one line")
@pytest.mark.parametrize(
    ("text", "completed"),
    [
        ("%%sparse --str", "--strategy"),
        ("%%sparse --no-", "--no-run"),
        ("%%sparse -s dense-o", "-s dense-outer-loop"),
        ("%%sparse --vectorize any-storage-i", "any-storage-inner-loop"),
        ("%%loops --max", "--max-nested"),
        ("%%sparse\nA: dcs", "A: dcsr"),
        ("%%sparse\ny(i) = 2*wei", "2*weights"),
        ("%%sparse\ny(i) = x(i)-tan", "x(i)-tanh"),
    ],
)
def test_completion(shell, text, completed):
    shell.run_line_magic("reload_ext", "sparsenb")
    shell.user_ns["weights"], shell.Completer.use_jedi = np.ones(3), False
    with provisionalcompleter():
        found = [text[: c.start] + c.text for c in shell.Completer.completions(text, len(text))]
    assert sum(each.endswith(completed) for each in found) == 1, found
    assert len(shell.Completer.custom_matchers) == 1


def test_help_has_an_example_and_every_option(shell):
    help = shell.object_inspect("%%sparse")["docstring"]
    assert all(word in help for word in (SPMV, "--vectorize", "--as NAME", "dense-any-loop"))


def test_quiet_cells_load_no_views():
    script = f"""
import sys, scipy.sparse, llvmlite.binding
before = set(sys.modules)  # some versions of these load pygments themselves
import sparsenb
assert not {{"IPython", "jinja2", "pygments"}} & (sys.modules.keys() - before)
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config({{"HistoryManager": {{"enabled": False}}}}))
shell.run_line_magic("load_ext", "sparsenb")
shell.run_cell_magic("sparse", "-q", {SPMV!r})
assert not {{"ipywidgets", "jinja2", "graphviz", "wasmtime", "sparsenb.views"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
