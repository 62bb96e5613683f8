"""Whole algorithms on index arrays, with no SciPy call in their loops, against SciPy's versions."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

import sparsenb as snb
from tests.applications import linear_system, random_graph


def one_hot(label, count):
    return sparse.csr_array(
        (np.ones(len(label)), (np.arange(len(label)), label)), (len(label), count)
    )


def test_label_propagation():
    """Each vertex takes the label that weighs most among its neighbours."""
    edges = random_graph(600, degree=3)
    A = (edges + edges.T + sparse.eye_array(600) / 100).tocsr()
    step = snb.kernel("""
        let votes(i, label(j)) = A(i,j)
        label(i) = argmax[c](votes(i,c))
    """)
    label = expected = np.arange(600)
    for _ in range(8):
        label = step(A=A, label=label)
        expected = (A @ one_hot(expected, 600)).toarray().argmax(axis=1)
        assert np.array_equal(label, expected)
    assert 1 < len(set(label)) < 600  # some labels have spread


def test_components_by_hooking_and_jumping():
    A = random_graph(900, degree=1)
    head, tail = A.nonzero()
    step = snb.kernel("""
        label(label(head(e))) min= label(tail(e))
        label(label(tail(e))) min= label(head(e))
        label(i) = label(label(i))
    """)
    label, before = np.arange(900), None
    while not np.array_equal(label, before):
        label, before = step(label=label, head=head, tail=tail), label
    _, component = csgraph.connected_components(A, directed=False)
    assert np.array_equal(label, np.unique(component, return_index=True)[1][component])


def test_multigrid_setup():
    """Smoothed aggregation, in which each unknown joins its strongest neighbour."""
    coarsen = snb.kernel("""
        let root(i) = min(i, argmax[j](where(i != j, abs(A(i,j)), 0)))
        let is_root(root(i)) |= True
        let number(c) = is_root(c) * sum[k]((k < c) * is_root(k))
        let T(i, number(root(i))) = 1.0
        P(i,c) = T(i,c) - 2 / 3 * A(i,j) * T(j,c) / A(i,i)
        coarse(c,d) = P(i,c) * A(i,j) * P(j,d)
    """)
    A = expected = linear_system(400)[0]
    for _ in range(3):
        P, A = coarsen(A=A)
        strength = abs(expected - sparse.diags_array(expected.diagonal())).toarray()
        root = np.minimum(np.arange(len(strength)), strength.argmax(axis=1))
        roots, aggregate = np.unique(root, return_inverse=True)
        T = one_hot(aggregate, len(roots))
        smoothed = T - sparse.diags_array(2 / 3 / expected.diagonal()) @ expected @ T
        expected = smoothed.T @ expected @ smoothed
        assert sparse.issparse(P) and sparse.issparse(A)
        np.testing.assert_allclose(A.toarray(), expected.toarray(), atol=1e-10)
    assert A.shape[0] < 150
