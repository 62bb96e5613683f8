"""The Plan view, and the work in the header."""

import html
import re

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.explorer import drawing
from sparsenb.explorer.kernel_session import kernel_session
from sparsenb.explorer.pages import Page
from sparsenb.views.numerals import roughly

N = 1000
A, B = (sparse.random_array((N, N), density=0.01, format="csr", rng=seed) for seed in (0, 1))
OPERANDS = {"A": A, "B": B, "x": np.ones(N), "z": np.ones(N), "V": np.ones((16, N))}


def session(source, **options):
    kernel = snb.kernel(source, **options)
    return kernel_session(kernel, {name: OPERANDS[name] for name in kernel.program.inputs})


def text(markup):
    spaced = re.sub(r"</?(div|summary|h4)\b[^>]*>|<span class=.snb-count.>", " ", str(markup))
    return " ".join(html.unescape(re.sub("<[^>]*>", "", spaced)).split())


def view(source, **options):
    return text(drawing.draw_plan(session(source, **options)))


def rules(source):
    drawn = drawing.draw_plan(session(source)).partition("The plan")[0]
    return re.findall(r"<b>(.*?)\.</b>", drawn)


def test_a_plain_product_goes_from_every_coordinate_to_the_entries():
    shown = view("y(i) = A(i,j) * x(j)")
    assert "y(i) = Σj(A(i,j) * x(j)) 1 million" in shown
    assert "y(i) = Σj∈A(A(i,j) * x(j)) 10,000 100× fewer" in shown
    assert "for all j the entries of A: 10 each time 10,000" in shown
    assert re.search(r"Plans that lost .* Loops j, i · converts A [\d.]+× 20,000", shown)


@pytest.mark.parametrize(
    "source, expected",
    [
        ("y(i) = z(i) + A(i,j) * B(j,k) * x(k)", ["Factor", "Compute beforehand"]),
        ("y(i) = sum[k](sum[j](A(i,j) * B(j,k)) * x(k))", ["Merge sums", "Factor"]),
        ("y(i) = A(i,j) * x(j) - A(i,j) * z(j)", ["Share a loop"]),
        ("y(i) = max[j](A(i,j))", ["Count the absent terms"]),
        ("C: csr\nC(i,j) = A(i,j) > x(i)", ["Screen the result"]),
        ("Y(i,k) = A(i,j) * V(k,j)", ["Transpose"]),
        ("C(i,j) = where(abs(i - j) <= 2, x(i) * z(j), 0)", ["Bound the loops"]),
        ("y(i) = sum[j](A(i,j) * x(j)) / sum[j](A(i,j))", ["Fuse loops"]),
        ("C(i,j) = (i == j) * x(i) - A(i,j)", ["Bound the loops"]),
        ("C(i,j) = A(i,j) + B(j,i)", ["Skip absent entries", "Convert"]),
    ],
)
def test_each_rewriting_is_told_in_order(source, expected):
    assert [rule for rule in rules(source) if rule in expected] == expected


def test_the_derivation_ends_at_the_cost():
    explored = session("y(i) = z(i) + A(i,j) * B(j,k) * x(k)")
    derivation, _, rest = text(drawing.draw_plan(explored)).partition(" The plan")
    assert derivation.endswith(roughly(explored.scene.compilation.cost))
    assert "without “Factor”" in rest


def test_a_rare_branch_is_one_remark():
    source = "y(i) = sum[j]((A(i,j) - x(j)) * z(j))"
    assert "only if it is needed" in str(session(source).scene.compilation.plan)
    shown = view(source)
    assert shown.count("The check.") == 1 and "Σj∈A" in shown
    assert "only if it is needed" not in shown and "inf" not in shown.split()


def test_the_other_views_play_a_rare_branch_down():
    explored = session("Y(i,k) = (A(i,j) - x(j)) * V(k,j)")
    loops, lattices = text(drawing.draw_loops(explored)), text(drawing.draw_lattice(explored))
    assert "checked, and in rare cases" in loops and "rarely It runs only for" in loops
    assert "where(" not in lattices and "{A}" in lattices and "2 points" not in lattices


def test_a_lattice_names_its_bounds():
    band = session("C(i,j) = where(abs(i - j) <= 2, x(i) * z(j), 0)")
    assert "It keeps to j from i - 2 to i + 2." in text(drawing.draw_lattice(band))


def test_a_let_is_told_where_it_is_read():
    source = """let e(i,j) = where(stored(A(i,j)), exp(sum[d](V(d,i) * V(d,j))), 0)
        let total(i) = e(i,j)
        Y(i,k) = e(i,j) * V(k,j) / total(i)"""
    shown = view(source)
    assert "total is inlined where it is read. On its own it would take about 10,000" in shown
    assert "Inline temporaries." in shown and "e is never stored whole" in shown
    losers = shown.partition("Plans that lost")[2].split(" Loops ")[1:]
    assert losers and all("e(i,j) = where" in loser for loser in losers)


def test_the_header_says_which_strategies_visit_every_coordinate():
    def header(source, **options):
        return text(drawing.draw_header(session(source, **options)))

    plain = header("y(i) = A(i,j) * x(j)")
    assert plain.endswith("About 10,000 innermost iterations under every strategy.")
    scan = ": it must visit every coordinate (i,j), stored or not."
    assert header("y(i) = sum[j](sin(A(i,j) + x(i) * z(j)))").endswith("every strategy" + scan)
    for strategy in "auto", "dense-any-loop":
        centred = header("y(i) = sum[j]((A(i,j) - x(j)) ** 2)", strategy=strategy)
        assert centred.endswith("under auto. About 1 million under the named strategies" + scan)


def test_a_dense_vector_result_is_not_called_a_scan():
    def header(value):
        return text(drawing.draw_header(session(f"x, z: compressed\ny: dense\ny(i) = {value}")))

    assert "must visit" not in header("x(i) + z(i)")
    assert "must visit" in header("sin(x(i) + z(i) + i)")


def test_a_saved_page_has_the_plan_of_each_strategy():
    page = Page(session("y(i) = A(i,j) * x(j)"), None)
    panel = page.html.partition('data-view="Plan"')[2].partition("data-view")[0]
    auto, named = re.findall(r'data-strategy="(.*?)"', panel)
    assert (auto, len(named.split())) == ("auto", 5)
    assert "10,000 innermost iterations" in repr(page)


def test_a_kernel_with_no_inputs_has_a_plan():
    explored = session("y: dense 50\ny(i) = i * i")
    assert explored.scene.compilation.cost == 50
    assert snb.kernel("y(i) += 1").explain().cost is None
    assert "for all i every i 50" in text(drawing.draw_plan(explored))


def test_counts_are_rounded_to_two_digits():
    counts = 0, 7, 0.25, 12_345, 999_999, 2.54e9, 2.0**80
    spelled = "0", "7", "0.25", "12,000", "1 million", "2.5 billion", "1.2e24"
    assert tuple(map(roughly, counts)) == spelled
