import numpy as np
import pytest
from scipy import sparse

from sparsenb.views.race import race_view
from tests.views.pictures import staged, words

MATVEC = "y(i) = A(i,j) * x(j)"
A = sparse.csc_array([[0.0, 7, 0], [2, 3, 4]])
X = np.array([1.0, 10, 100])


@pytest.mark.parametrize("strategy", ["auto", "dense-outer-loop"])
def test_an_update_is_lost(strategy):
    text = words(race_view(*staged(MATVEC, {"A": A, "x": X}, strategy=strategy)))
    assert "racing: y[1] = 430" in text and "right: y[1] = 432" in text
    assert "its 2 is lost" in text and "simulation" in text and "private copy" in text


@pytest.mark.parametrize("strategy", ["auto", "dense-outer-loop"])
def test_a_scatter_collides_under_the_users_own_numbers(strategy):
    head, w = np.arange(5000, 9000), np.arange(4000.0)
    head[3100] = head[777]
    inputs = {"head": head, "w": w}
    text = words(race_view(*staged("y(head(e)) = w(e)", inputs, strategy=strategy)))
    assert "e = 777" in text and "e = 3100" in text
    assert "racing: y[5777] = 3100" in text and "right: y[5777] = 3877" in text


def test_a_lost_minimum_is_one_that_matters():
    source, inputs = "A: csc fill=inf\ny(i) = min[j](A(i,j) + x(j))", {"A": A, "x": X}
    text = words(race_view(*staged(source, inputs, strategy="dense-outer-loop")))
    assert "racing: y[1] = 13" in text and "right: y[1] = 3" in text
    assert "writes min(∞, 3)" in text


def test_every_digit_is_shown_only_where_the_race_needs_it():
    def race(update, w):
        inputs = {"head": [0, 0], "w": w}
        return words(race_view(*staged(f"y(head(e)) {update} w(e)", inputs, strategy=1)))

    assert "y[0] = ≈0.667 either way" in race("max=", [2 / 3, 2 / 3])
    assert "right: y[0] = 0.3333333343333333" in race("+=", [1e-9, 1 / 3])


@pytest.mark.parametrize("w", [[1.0, 2], [2.0, 1]])
def test_either_thread_may_lose_its_maximum(w):
    text = words(race_view(*staged("y(g(e)) max= w(e)", {"g": [0, 0], "w": w}, strategy=1)))
    assert "its 2 is lost" in text and "racing: y[0] = 1" in text and "right: y[0] = 2" in text


def test_a_negative_term_is_bracketed():
    assert "writes 0 + (-2)" in words(race_view(*staged(MATVEC, {"A": A, "x": -X}, strategy=1)))


def test_data_with_no_collision_says_so():
    inputs = {"A": sparse.eye_array(3, format="csc"), "x": X}
    assert "no two values of j" in words(race_view(*staged(MATVEC, inputs, strategy=1)))


def test_an_inner_loop_races_and_auto_avoids_it():
    source = "A: csr\nC(i,j) = A(i,k) * B(k,j)"
    text = words(race_view(*staged(source, strategy="any-storage-any-loop")))
    assert "more than one value of k" in text and "gives the threads to i" in text


def test_a_collision_is_found_in_large_random_data():
    big = sparse.random_array((10**5, 10**5), density=1e-5, format="csc", rng=0)
    text = words(race_view(*staged(MATVEC, {"A": big, "x": np.ones(10**5)}, strategy=1)))
    assert "window" in text and "racing:" in text


@pytest.mark.parametrize(("format", "strategy"), [("csr", 4), ("csr", "auto"), ("csc", "none")])
def test_nothing_is_shown_where_no_race_was_refused(format, strategy):
    assert race_view(*staged(MATVEC, formats={"A": format}, strategy=strategy)) is None


def test_entries_of_one_row_collide_in_a_list_of_coordinates():
    scene, compiler, inputs = staged(MATVEC, {"A": A.tocoo(), "x": X})
    assert "racing: y[1] = 430" in words(race_view(scene, compiler, inputs))


def test_a_race_is_drawn_from_the_run_that_finishes():
    inputs = {"g": np.arange(300) % 7, "x": np.arange(300.0) / 99 + 1e4}
    text = words(race_view(*staged("y(g(i)) = sum[j](exp(x(i) - x(j)))", inputs, strategy="auto")))
    assert "racing: y[" in text
