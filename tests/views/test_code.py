import sparsenb as snb
from sparsenb.views.code import REMOVED, code_view, listing
from tests.views.reading import copied


def test_a_long_listing_is_whole_and_has_no_removed_line():
    marks = ["", "snb-good", REMOVED, REMOVED, ""]
    lines = [(f'%{n} = "a<b>&" : memref<?xf64>' * bool(n % 7), marks[n % 5]) for n in range(4000)]
    assert copied(listing(lines)) == "".join(f"{text}\n" for text, m in lines if m != REMOVED)


def test_every_stage_is_copied_as_it_is():
    compilation = snb.kernel("A: csr\ny(i) = A(i,j) * x(j)").explain()
    for stage in compilation.stages:
        text = copied(code_view(compilation, stage, diff=True))
        assert text.splitlines() == compilation.text(stage).splitlines()
