import base64
import re
from html.parser import HTMLParser
from importlib.resources import files
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from markupsafe import Markup
from scipy import sparse

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.explorer import drawing
from sparsenb.explorer.kernel_session import KernelSession, kernel_session
from sparsenb.explorer.loops_session import loops_session
from sparsenb.explorer.pages import Page
from sparsenb.explorer.panels import PANELS, Panel
from sparsenb.explorer.widget import Explorer
from sparsenb.views.code import code_view
from tests.kernels import cases
from tests.random_kernels.generator import kernel_cases
from tests.views.pictures import words

HOSTILE = "</pre></style><script>alert(1)</script><img src=x onerror=alert(1)>"
TEMPLATE = files("sparsenb.views") / "templates" / "code.html"
# The only scripts there are. They are constant, so they have no text of the user's.
COPY_AND_DOWNLOAD = {
    ("button", "onclick", code)
    for code in re.findall('onclick="([^"]*)"', TEMPLATE.read_text("utf-8"))
}


class Balanced(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.open = []
        self.feed(html)
        assert not self.open

    def handle_starttag(self, tag, attributes):
        handlers = {(tag, name, code) for name, code in attributes if name.startswith("on")}
        assert tag != "script" and handlers <= COPY_AND_DOWNLOAD
        if tag not in ("br", "img", "input"):
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag


def draw_everything(session):
    for view in session.views:
        Balanced(PANELS.get(view, Panel)(view, session, lambda: None).draw(session))
    for stage in session.scene.compilation.stages[:3]:
        Balanced(code_view(session.scene.compilation, stage, diff=True))
    for figure in drawing.figures(session).values():
        assert "var(" not in figure.svg()
        ElementTree.fromstring(figure.svg())
    Balanced(drawing.draw_header(session))
    text = Markup(drawing.draw_loops(session)).striptags()
    for loop in session.scene.compilation.loops:
        assert loop.reason.replace("`", "") in text


def sampled(source, **options):
    return kernel_session(snb.kernel(source, **options), None)


def texts(figure):
    root = ElementTree.fromstring(figure.svg())
    return ["".join(node.itertext()) for node in root.iter() if node.tag.endswith("text")]


@settings(max_examples=4, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(kernel_cases())
def test_every_view_of_a_random_kernel(case):
    try:
        kernel = case.kernel()
        kernel(**case.inputs)
    except snb.SparseError:
        assume(False)
    draw_everything(kernel_session(kernel, stored_inputs(case.inputs)))


@pytest.mark.parametrize("case", cases("loops")[::3], ids=lambda case: case["name"])
def test_every_view_of_a_loop_nest(case):
    draw_everything(loops_session(snb.loops(case["source"], parallel_reductions=True), None))


def test_hostile_text_stays_text():
    nest = f'def f(a):\n  "{HOSTILE}"\n  for i in range(3):  # {HOSTILE}\n    a[i] = i < 2'
    for session in sampled(f"y(i) = x(i) < 1  # {HOSTILE}"), loops_session(snb.loops(nest), None):
        draw_everything(session)
        for form in ("static", "plain"):
            Balanced(Page(session, None, form).html)
    with pytest.raises(snb.SparseError) as raised:
        snb.kernel(f"y(i) = {HOSTILE}")
    Balanced(html := drawing.draw_error(raised.value))
    assert "<script>" in html.striptags()


def test_a_hasse_diagram_has_the_edges_of_the_cube():
    figure = (
        snb.kernel("a, b, c: compressed\nd(i) = a(i) + b(i) + c(i)").explain().figures["lattice i"]
    )
    assert sum(text.startswith("{") for text in texts(figure)) == 7
    assert figure.body.count('class="snb-wire"') == 9


def test_every_point_lights_a_guarded_loop():
    html = drawing.draw_lattice(sampled("a, b: compressed\nc(i) = a(i) + b(i)"))
    points = re.findall(r"snb-point is-(\w+)", html)
    (head,) = re.findall(r'class="snb-head ([^"]*)', html)
    assert len(points) == 3 and all(f"in-{point}" in head for point in points)


def test_a_cycle_is_drawn_with_the_conversion_that_breaks_it():
    session = sampled("A, B, C: csr\nC(i,j) = A(i,j) + B(j,i)", strategy="none")
    html = drawing.draw_lattice(session)
    assert "has a cycle" in html and html.count("✗") == 1
    assert "Conversion" in drawing.draw_loops(session)


def test_a_sum_of_sixteen_is_summarised_and_small():
    names = [f"A{n}" for n in range(16)]
    terms = " + ".join(f"{name}(i,j)" for name in names)
    session = sampled(f"{', '.join(names)}: csr\nC(i,j) = {terms}")
    assert "More than 127 points" in drawing.draw_lattice(session)
    assert len(Page(session, None).html.encode()) < 300_000


def test_the_tree_of_partial_results_ends_at_the_sum():
    kernel, x = snb.kernel("t = x(i)", strategy=1), np.arange(1.0, 21.0)
    tree = drawing.figures(kernel_session(kernel, {"x": x}))["partial results"]
    assert texts(tree)[-2:] == ["210", "t"]


def test_without_a_reduce_block_it_names_the_strategy_that_makes_one():
    html = drawing.draw_reduce(sampled("A: csr\ny(i) = A(i,j) * x(j)"))
    assert re.findall(r'snb-reduce">([\w-]+)<', html) == ["any-storage-any-loop"]


@pytest.mark.parametrize(("strategy", "turns"), [("auto", 2), ("none", 12)])
def test_tiles_are_numbered_by_turn(strategy, turns):
    source = "A: 5x4\nB: 4x4\nC(i,j) = A(i,k) * B(k,j)"
    session = sampled(source, strategy=strategy, tile={"i": 2, "j": 2, "k": 2})
    numbers = [int(text) for text in texts(drawing.figures(session)["tiles"]) if text.isdigit()]
    assert len(numbers) == 12 and set(numbers) == set(range(1, turns + 1))


def test_only_a_tiled_index_is_said_to_keep_to_its_tile():
    kernel = snb.kernel("C(i,j) = A(i,k) * B(k,j)", tile={"i": 2})
    text = words(drawing.draw_loops(kernel_session(kernel, None)))
    assert "over every i of its tile" in text and text.count("of its tile") == 1


def test_the_header_names_a_function_of_mlir():
    text = "func.func @idle(%a: memref<?xf64>, %n: index) { return }  // not def other(b)"
    assert "idle(a, n)" in words(snb.mlir(text).idle.explore().header.value)


def test_checks_leave_the_pseudocode_of_a_borrowed_matrix_plain():
    kernel = snb.kernel("y(i) = A(i,j) * x(j)")
    text = kernel.explain(A=sparse.eye_array(3, format="csr"), x=np.ones(3)).text()
    assert "for pA in A.pos1[i] .. A.pos1[i + 1]:" in text and "assert" not in text


def test_values_draw_themselves_and_save(tmp_path, monkeypatch):
    compilation = snb.kernel("A: csr\ny(i) = A(i,j) * x(j)").explain()
    tensor = snb.Tensor(np.eye(3), "csr")
    assert 'data-kind="parallel"' in compilation._repr_html_()
    compilation.figures["loops"].save(tmp_path / "loops.svg")
    assert "A.crd1" in "".join(ElementTree.parse(tmp_path / "loops.svg").getroot().itertext())
    monkeypatch.setenv("SPARSENB_DISPLAY", "plain")
    (image,) = re.findall('base64,([^"]*)', tensor._repr_html_())
    assert "crd1" in base64.b64decode(image).decode()


def test_a_view_that_is_added_as_the_manual_says_is_in_the_widget_and_the_page(monkeypatch):
    monkeypatch.setitem(
        drawing.DRAW, "Threads", lambda s: Markup("<p>{} of them</p>").format(s.threads)
    )
    monkeypatch.setattr(KernelSession, "views", (*KernelSession.views, "Threads"))
    session = sampled("y(i) = x(i) * 2", threads=3)
    explorer = Explorer(session, runs=False)
    explorer.views.value = "Threads"
    assert "3 of them" in explorer.body.value
    assert "3 of them" in Page(session, None).html
    explorer.close()


def test_a_loop_with_nothing_in_it_is_not_said_to_run_on_lanes():
    text = words(drawing.draw_loops(sampled("A: csr\nn(i) = sum[j](stored(A(i,j)))")))
    assert "pass" in text and "Nothing is left in it" in text and "lanes" not in text
