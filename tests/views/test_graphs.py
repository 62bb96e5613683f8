"""Graphviz lays the graphs out, users get them, and figures are saved as what their names say."""

import json
import random
import re
import struct
from functools import partial
from xml.etree import ElementTree

import graphviz
import pytest
import resvg_py

import sparsenb as snb
from sparsenb.views import dot
from sparsenb.views.canvas import Canvas
from sparsenb.views.dot import GraphvizError, run_graphviz
from sparsenb.views.graphs import Diagram, DiagramEdge, DiagramNode, diagram_figure
from sparsenb.views.lattice import lattice_figures, lattice_view
from sparsenb.views.scene import Scene
from tests.helpers import run_python
from tests.mlir_sparsifier import random_kernel
from tests.views.pictures import words

TRANSPOSED = "A, B: csr\nC(i,j) = A(i,j) + B(j,i)"


@pytest.fixture(scope="module")
def figures():
    return snb.kernel(TRANSPOSED, strategy="none").explain().figures


def texts(svg):
    shown = (node for node in ElementTree.fromstring(svg).iter() if node.tag.endswith("}text"))
    return sorted(" ".join("".join(node.itertext()).split()) for node in shown)


def on_its_own(figure):
    return figure.graph._repr_mimebundle_()["image/svg+xml"]


def test_the_iteration_graph_has_an_edge_for_each_storage_order(figures):
    layout = json.loads(run_graphviz(figures["graph"].graph.source, "json0"))
    names = [node["label"] for node in layout["objects"]]
    edges = {(names[edge["tail"]], names[edge["head"]], edge["label"]) for edge in layout["edges"]}
    assert edges == {("i", "j", "A"), ("i", "j", "C"), ("j", "i", "B ✗")}


@pytest.mark.parametrize("name", ["graph", "lattice j", "cfg"])
def test_a_graph_on_its_own_says_what_its_figure_does(figures, name):
    assert isinstance(figures[name].graph, graphviz.Digraph)
    assert texts(on_its_own(figures[name])) == texts(figures[name].svg())


def test_a_block_that_is_read_row_by_row_breaks_no_order():
    compilation = snb.kernel("A: bsr(2,2)\nt = A(i,j) * x(j)").explain()
    source = compilation.figures["graph"].graph.source
    (backward,) = (line for line in source.splitlines() if '"j/2" -> "i%2"' in line)
    assert "dashed" in backward and "✗" not in source


def test_sums_in_different_orders_have_a_graph_each():
    compilation = snb.kernel("A, B: dcsr\nt = A(j,i) - B(i,j) * B(i,j)").explain()
    graphs = [f for name, f in lattice_figures(Scene(compilation)) if name == "graph"]
    assert [re.findall(r"(\w) -> (\w)", f.graph.source) for f in graphs] == [
        [("j", "i")],
        [("i", "j")],
    ]


def test_indices_stand_in_loop_order_in_random_kernels():
    rng = random.Random(0)
    for source, formats in (random_kernel(rng) for _ in range(12)):
        compilation = snb.kernel(source, formats=formats, strategy="none").explain()
        drawn = [f for name, f in lattice_figures(Scene(compilation)) if name == "graph"][-1]
        groups = ElementTree.fromstring(drawn.body).iterfind("g")
        labels = [group.find("text") for group in groups if "snb-index" in group.get("class")]
        labels.sort(key=lambda label: int(label.get("x")))
        order = dict.fromkeys(path[-1] for path, _ in compilation.parts[-1].nest.loop_paths())
        assert ["".join(label.itertext()) for label in labels] == [*map(str, order)], source
        assert len({label.get("y") for label in labels}) == 1, source


@pytest.mark.parametrize("text", ['a"]; b [label="', "<b>x</b>", r"\N \l", "\\", "&lt;", "α日本"])
def test_text_stays_text(text):
    line = [(text, "")]
    nodes = {"a": DiagramNode([line], tooltip=text), "b": DiagramNode([line, line])}
    figure = diagram_figure(Diagram(text, nodes, [DiagramEdge("a", "b", label=line)], {}))
    assert texts(figure.svg()) == texts(on_its_own(figure)) == [text] * 4


def test_names_may_be_keywords_of_dot():
    kernel = snb.kernel("graph: csr\nstrict(node) = graph(node,edge) * β(edge)")
    assert texts(on_its_own(kernel.explain().figures["graph"])) == ["edge", "graph", "node"]


def test_graphviz_still_works_after_it_refuses_a_graph():
    with pytest.raises(GraphvizError, match="parse"):
        run_graphviz("digraph { a -> ", "svg")
    assert texts(run_graphviz("digraph { a -> b }", "svg")) == ["a", "b"]


def test_without_graphviz_only_the_graphs_are_lost(monkeypatch, tmp_path):
    def missing(*_):
        raise ImportError("No module named 'wasmtime'\nand more")

    monkeypatch.setattr(dot, "run_graphviz", missing)
    compilation = snb.kernel(TRANSPOSED, strategy="none").explain()
    said = words(lattice_view(Scene(compilation)))
    assert "lattice of j cannot be drawn, because Graphviz failed: No module named" in said
    assert "and more" not in said and "while pA < end_A" in said
    figures = compilation.figures
    figures["loops"].save(tmp_path / "loops.svg")
    figures["graph"].save(tmp_path / "graph.dot")
    assert "wasmtime" in figures["cfg"]._repr_html_()
    with pytest.raises(snb.SparseError, match="wasmtime"):
        figures["graph"].save(tmp_path / "graph.svg")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["graph.dot", "loops.svg"]


def test_drawing_installs_no_signal_handler():
    run_python("""
        import re
        from sparsenb.views.dot import run_graphviz

        def caught():  # leaving out the signals that the C library keeps for its threads
            status = open("/proc/self/status").read()
            return int(re.search(r"SigCgt:\\s*(\\w+)", status)[1], 16) % 2**31

        before = caught()
        run_graphviz("digraph { a -> b }", "svg")
        assert caught() == before
    """)


@pytest.mark.parametrize("name", ["graph", "loops"])
def test_a_png_is_a_png_of_twice_the_size(figures, tmp_path, name):
    figures[name].save(tmp_path / "g.PNG")
    data = (tmp_path / "g.PNG").read_bytes()
    assert data.startswith(b"\x89PNG")
    size = 2 * round(figures[name].width), 2 * round(figures[name].height)
    assert struct.unpack(">II", data[16:24]) == size


def test_a_files_style_sheet_has_only_rules_that_any_viewer_reads(figures):
    """A browser drops all that follows a broken rule, and then paints each shape black."""
    for figure in figures.values():
        css = ElementTree.fromstring(figure.svg()).findtext("{*}style")
        assert re.fullmatch(r"([-\w.,>+*: ]+\{[^{}]+\})+", css) and "var(" not in css
    assert ".snb-node{fill: #fff;" in figures["graph"].svg()


def test_a_png_that_would_have_no_text_is_refused(figures, tmp_path, monkeypatch):
    without_fonts = partial(resvg_py.svg_to_bytes, skip_system_fonts=True)
    monkeypatch.setattr(resvg_py, "svg_to_bytes", without_fonts)
    with pytest.raises(snb.SparseError, match="fonts"):
        figures["graph"].save(tmp_path / "g.png")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "file"), [("graph", "g.pdf"), ("graph", "g"), ("loops", "g.dot")])
def test_other_formats_are_refused(figures, tmp_path, name, file):
    with pytest.raises(snb.SparseError, match=r"End the name with \.svg"):
        figures[name].save(tmp_path / file)
    assert not any(tmp_path.iterdir())


def test_a_figure_holds_the_whole_of_a_lopsided_curve():
    canvas = Canvas()
    canvas.curve([(0, 0), (0, 270), (100, 0), (200, 0)], "")  # it dips to 120, a third of the way
    assert 120 < canvas.figure("").height - 4 < 125
