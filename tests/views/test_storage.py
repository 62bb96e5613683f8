import re
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.execution.binding import bind
from sparsenb.explorer.drawing import draw_storage
from sparsenb.explorer.kernel_session import kernel_session
from sparsenb.explorer.pages import Page
from sparsenb.views.storage import drawn_operands, storage_view
from sparsenb.views.tensors import tensor_figure
from tests.views.pictures import staged, words
from tests.views.reading import pictures, spells

MATRIX = np.array([[11.0, 0, 0, 12], [0, 0, 0, 0], [0, 13, 0, 0], [0, 0, 14, 15]])


def lit_by(figure, text):
    """What the cells say that light up when the mouse is over the first cell with this text."""
    groups = re.findall(r'<g class="([^"]*)"><rect[^>]*><text[^>]*>([^<]*)', figure.body)
    key = re.search(r"is-(\w+)", next(classes for classes, said in groups if said == text))[1]
    return [said for classes, said in groups if key in classes]


def view(source, inputs, threads=2):
    scene, compiler, inputs = staged(source, inputs)
    stored = bind(compiler.program, inputs).stored
    return storage_view(drawn_operands(scene, stored, threads, inputs))


def storage(source, inputs, threads=2):
    return words(view(source, inputs, threads))


def test_an_entry_lights_its_segment_its_coordinate_and_its_value():
    assert lit_by(tensor_figure(snb.Tensor(MATRIX, "csr").stored), "13") == [
        *("13", "2", "3", "1", "13")
    ]


@pytest.mark.parametrize("format", ["dense", "csc", "dcsr", "coo", "bsr(2,2)", "csr fill=inf"])
def test_every_format_shows_its_values(format):
    figure = tensor_figure(snb.Tensor(MATRIX, format).stored, "<A&>")
    said = [element.text for element in ElementTree.fromstring(figure.svg()).iter()]
    assert {"11", "12", "13", "14", "15", "<A&>"} <= set(said)


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (500,), (2, 3, 4), (9, 9, 9), (2,) * 12])
def test_any_rank_draws_itself(shape):
    tensor = snb.Tensor(np.full(shape, 7.0), "csf" if shape else None)
    assert ("7" if tensor.nnz else "empty") in words(tensor_figure(tensor.stored).body).split()
    assert "<svg" in tensor._repr_html_()


def test_huge_dimensions_are_binned():
    far = 2**62 - 1
    tensor = snb.Tensor.from_coordinates([[0, 1, far], [0, 2, far]], [1.0, 2, 3], (2**62, 2**62))
    figure = tensor_figure(tensor.stored)
    assert "M0 0h1v1" in figure.body and "M47 47h1v1" in figure.body
    assert "the fullest holds 2" in words(figure.body)


def test_a_large_picture_is_small():
    matrix = sparse.random_array((20_000, 20_000), density=5e-4, format="csr", rng=0)
    assert len(tensor_figure(snb.Tensor(matrix).stored).body) < 60_000


def test_threads_get_chunks_with_equal_entries():
    inputs = {"A": sparse.eye_array(1600, format="csr"), "x": np.ones(1600)}
    assert "16 chunks of 100 entries" in storage("y(i) = A(i,j) * x(j)", inputs)
    assert "2 chunks of 800 entries, one for each" in storage("y(j) = A(i,j) * x(i)", inputs)
    assert "chunks" not in storage("y(i) = A(i,j) * x(j)", inputs, threads=1)


def test_unsorted_entries_are_drawn_as_they_are():
    matrix = sparse.csr_array(([100.4, 2, 0.3, 7], [2, 0, 2, 1], [0, 3, 4]), (2, 3))
    html = view("y(i) = max[j](A(i,j))", {"A": matrix})
    (drawn,) = (picture.arrays for picture in pictures(html))
    assert [drawn["crd1"][0, n] for n in range(4)] == ["2", "0", "2", "1"]
    assert [drawn["values"][0, n] for n in range(4)] == ["100.4", "2", "0.3", "7"]
    assert drawn[""][0, 2] == "100.7" and "The loops read a sorted, merged copy" in words(html)
    assert "read them as they are" in storage("y(i) = A(i,j)", {"A": matrix})
    assert matrix.indices.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize(
    ("source", "matrix", "own"),
    [
        ("A: csc\ny(i) = A(i,j)", sparse.csr_array(MATRIX), "csr"),
        ("A: csr f32\ny(i) = A(i,j)", sparse.csr_array(MATRIX), "float64"),
        ("y(i) = A(i,j)", sparse.lil_array(MATRIX), "SciPy's lil"),
    ],
)
def test_a_copy_is_called_one(source, matrix, own):
    assert f"a converted copy: your A is {own}." in storage(source, {"A": matrix})


@pytest.mark.parametrize(("side", "count"), [(8, 19), (12, 144), (1000, 128)])
def test_every_value_of_a_small_matrix_is_shown(side, count):
    matrix = sparse.random_array((side, side), density=count / side**2, format="csr", rng=0)
    (picture,) = pictures(view("y(i) = A(i,j)", {"A": matrix}))
    assert all(spells(picture.arrays["values"][0, n], matrix.data[n]) for n in range(count))


def test_a_gap_in_a_long_array_is_counted_and_has_no_cell():
    html = view("t = x(i)", {"x": np.arange(1000.0)})
    cells = pictures(html)[0].arrays["values"]
    assert all(text == str(at) for (_, at), text in cells.items()) and (0, 999) in cells
    assert f"⋯ {1000 - len(cells)} more ⋯" in words(html)


def test_a_saved_page_says_what_each_strategy_reads():
    kernel = snb.kernel("A: csr\nB: csc\nC(i,j) = A(i,k) * B(k,j)", threads=1)
    session = kernel_session(kernel, None)
    drawn = {draw_storage(variant) for variant in session.variants().values()}
    page = Page(session, None).html
    assert len(drawn) > 1 and all(html in page for html in drawn)


def test_a_matrix_without_rows_has_no_pattern():
    figure = snb.kernel("t = A(i,j)").explore(A=sparse.csr_array((0, 7))).figures["storage A"]
    assert "empty" in words(figure.body) and "coordinate" not in words(figure.body)


@pytest.mark.parametrize("value", ["a(i) + b(i) * c(i)", "a(i) + b(i) + c(i) + 1"])
def test_a_loop_over_what_a_merge_left_gets_no_bars(value):
    kernel = snb.kernel(f"a, b, c: compressed\nd: dense\nd(i) = {value}", strategy=4, threads=2)
    session = kernel_session(kernel, None)
    assert "parallel" in session.scene.compilation.skeleton
    assert "chunks" not in words(draw_storage(session))
