"""Formulas as textbooks spell them, beside what a skilled SciPy user writes by hand.

    python -m tests.benchmarks.formulas [--rows N] [NAME ...]

Each must give SciPy's values. The table has SciPy's time over ours, and how our time and peak
memory grow at ten times the rows.
"""

import argparse
import multiprocessing
import time
import tracemalloc
from statistics import geometric_mean
from types import SimpleNamespace

import numpy as np
from scipy import sparse

import sparsenb as snb

SECONDS = 60
COLUMNS, RANK = 300, 8


def data(n, seed=0):
    """A graph `A`, a wide table `X` and a narrow one `T`, with dense arrays to go with them."""
    rng = np.random.default_rng(seed)

    def table(rows, columns, each):
        places = np.repeat(np.arange(rows), each), rng.integers(columns, size=rows * each)
        places = tuple(axis.astype(np.int32) for axis in places)
        return sparse.csr_array((rng.uniform(0.5, 1.5, rows * each), places), (rows, columns))

    made = {"A": table(n, n, 10), "X": table(n, n // 4, 12), "T": table(n, COLUMNS, 6)}
    made["S"] = table(n, 50, 1)
    shapes = dict.fromkeys("xbdu", n) | dict.fromkeys("mwz", n // 4) | {"t": COLUMNS}
    shapes |= dict.fromkeys("UQK", (n, RANK)) | {"V": (n // 4, RANK), "C": (RANK, n // 4)}
    made |= {name: rng.uniform(0.1, 0.9, shape) for name, shape in shapes.items()}
    return SimpleNamespace(**made, n=n, s=0.3)


def rows(A):
    return np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))


def like(A, values):
    return sparse.csr_array((values, A.indices, A.indptr), A.shape)


def dots(A, U, V):
    return np.einsum("ek,ek->e", U[rows(A)], V[A.indices])


def centred(X, m, v):
    y = X @ v - m @ v
    return X.T @ y - m * y.sum()


def covariance(T, t, n):
    outer = np.outer(T.sum(0), t)
    return (T.T @ T).toarray() - outer - outer.T + n * np.outer(t, t)


def chi_square(X, x, m):
    expected = x[rows(X)] * m[X.indices]
    return (X.data**2 / expected).sum() - 2 * X.sum() + x.sum() * m.sum()


def distances(X, C):
    return X.multiply(X).sum(1)[:, None] - 2 * (X @ C.T) + (C * C).sum(1)


def manhattan(X, C):
    gains = (abs(X.data - c[X.indices]) - c[X.indices] for c in C)
    return np.stack([like(X, gain).sum(1) for gain in gains], axis=1) + C.sum(1)


FORMULAS = {
    # Graphs
    "pagerank": (
        "y(j) = 0.85 * sum[i]((A(i,j) / d(i) + u(i) / n) * x(i)) + 0.15 / n",
        lambda A, d, u, x, n: 0.85 * ((x / d) @ A + u @ x / n) + 0.15 / n,
    ),
    "normalised_laplacian": (
        "L(i,j) = (i == j) - A(i,j) / sqrt(d(i) * d(j))",
        lambda A, d: (
            sparse.eye_array(len(d)) - like(A, A.data / (d[rows(A)] * d[A.indices]) ** 0.5)
        ),
    ),
    "dirichlet_energy": (
        "e = sum[i,j](A(i,j) * (x(i) - x(j)) ** 2)",
        lambda A, x: A.data @ (x[rows(A)] - x[A.indices]) ** 2,
    ),
    "modularity_score": (
        "q = sum[i,j,c]((A(i,j) - d(i) * d(j) / n) * S(i,c) * S(j,c))",
        lambda A, d, S, n: (A @ S).multiply(S).sum() - ((d @ S) ** 2).sum() / n,
    ),
    "common_neighbours": (
        "J(i,j) = A(i,j) * sum[k](A(i,k) * A(j,k)) / (d(i) + d(j))",
        lambda A, d: like(P := A.multiply(A @ A.T), P.data / (d[rows(P)] + d[P.indices])),
    ),
    "clustering": (
        "c(i) = sum[j,k](A(i,j) * A(j,k) * A(i,k)) / (d(i) * (d(i) - 1))",
        lambda A, d: (A @ A).multiply(A).sum(1) / (d * (d - 1)),
    ),
    "three_hops": (
        "y(i) = A(i,j) * A(j,k) * A(k,l) * x(l)",
        lambda A, x: A @ (A @ (A @ x)),
    ),
    # Statistics
    "covariance_product": (
        "y(j) = sum[i,k]((X(i,j) - m(j)) * (X(i,k) - m(k)) * w(k))",
        lambda X, m, w: centred(X, m, w),
    ),
    "column_variance": (
        "v(j) = sum[i]((X(i,j) - m(j)) ** 2) / n",
        lambda X, m, n: (like(X, X.data**2).sum(0) - 2 * m * X.sum(0)) / n + m * m,
    ),
    "covariance": (
        "M(j,k) = sum[i]((T(i,j) - t(j)) * (T(i,k) - t(k))) / n",
        lambda T, t, n: covariance(T, t, n) / n,
    ),
    "chi_square": (
        "q = sum[i,j]((X(i,j) - x(i) * m(j)) ** 2 / (x(i) * m(j)))",
        chi_square,
    ),
    "standardised_scores": (
        "y(i) = sum[j]((X(i,j) - m(j)) / z(j) * w(j))",
        lambda X, m, z, w: X @ (w / z) - m @ (w / z),
    ),
    "poisson_loss": (
        "q = sum[i,j](sum[k](U(i,k) * V(j,k)) - X(i,j) * log(sum[k](U(i,k) * V(j,k))))",
        lambda X, U, V: U.sum(0) @ V.sum(0) - X.data @ np.log(dots(X, U, V)),
    ),
    # Solvers
    "jacobi": (
        "y(i) = (b(i) - sum[j](where(i != j, A(i,j), 0) * x(j))) / (1 + sum[j](A(i,j) * (i == j)))",
        lambda A, b, x: (b - A @ x + (own := A.diagonal()) * x) / (1 + own),
    ),
    "ridge_product": (
        "y(j) = sum[k]((sum[i](X(i,j) * X(i,k)) + s * (j == k)) * w(k))",
        lambda X, s, w: (X @ w) @ X + s * w,
    ),
    "householder": (
        "y(i) = sum[j](((i == j) - 2 * u(i) * u(j)) * x(j))",
        lambda u, x: x - 2 * (u @ x) * u,
    ),
    "gershgorin": (
        "r(i) = sum[j](abs(A(i,j)) * (i != j))",
        lambda A: abs(A).sum(1) - abs(A.diagonal()),
    ),
    "tridiagonal": (
        "M(i,j) = 2 * d(i) * (i == j) - d(j) * (abs(i - j) == 1)",
        lambda d: sparse.diags_array([-d[:-1], 2 * d, -d[1:]], offsets=[-1, 0, 1], format="csr"),
    ),
    # Machine learning
    "logistic_gradient": (
        "g(j) = X(i,j) * (1 / (1 + exp(-x(i))) - b(i))",
        lambda X, x, b: (1 / (1 + np.exp(-x)) - b) @ X,
    ),
    "factorization_loss": (
        "q = sum[i,j]((X(i,j) - sum[k](U(i,k) * V(j,k))) ** 2)",
        lambda X, U, V: X.data @ (X.data - 2 * dots(X, U, V)) + ((U.T @ U) * (V.T @ V)).sum(),
    ),
    "naive_bayes": (
        "L(i,c) = sum[j](X(i,j) * log(C(c,j)) + (1 - X(i,j)) * log(1 - C(c,j)))",
        lambda X, C: X @ (np.log(C) - (no := np.log(1 - C))).T + no.sum(1),
    ),
    "gaussian_kernel": (
        "G(i,c) = exp(-sum[j]((X(i,j) - C(c,j)) ** 2) / n)",
        lambda X, C, n: np.exp(-distances(X, C) / n),
    ),
    "manhattan_distances": ("D(i,c) = sum[j](abs(X(i,j) - C(c,j)))", manhattan),
    "factorization_machine": (
        "y(i) = sum[j,k](sum[f](V(j,f) * V(k,f)) * X(i,j) * X(i,k))",
        lambda X, V: ((X @ V) ** 2).sum(1),
    ),
    "linear_attention": (
        "Y(i,f) = sum[j](sum[e](Q(i,e) * K(j,e)) * U(j,f))",
        lambda Q, K, U: Q @ (K.T @ U),
    ),
}


def calls(name, n):
    """Our call and SciPy's, once they have been seen to agree."""
    source, by_hand = FORMULAS[name]
    kernel = snb.kernel(source)
    inputs = {key: value for key, value in vars(data(n)).items() if key in kernel.program.inputs}
    ours, theirs = kernel(**inputs), by_hand(**inputs)
    assert sparse.issparse(ours) == sparse.issparse(theirs), "one result is dense"
    assert abs(ours - theirs).max() <= 1e-8 * abs(theirs).max(), "the values differ"
    return lambda: kernel(**inputs), lambda: by_hand(**inputs)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measured(name, n):
    """Our time, SciPy's, and our peak memory."""
    pair = calls(name, n)
    times = np.min([list(map(seconds, pair)) for _ in range(7)], axis=0)
    tracemalloc.start()
    pair[0]()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return *times, peak


def figures(name, n):
    (few, _, little), (ours, theirs, much) = measured(name, n // 10), measured(name, n)
    return theirs / ours, ours * 1e3, ours / few, much / little


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(FORMULAS))
    parser.add_argument("--rows", type=int, default=200_000)
    options = parser.parse_args()
    ratios = []
    print(f"{'':24}{'ratio':>8}{'ms':>8}{'time ×':>8}{'memory ×':>10}")
    for name in options.names:
        # A process of its own, so that a quadratic plan can be stopped.
        with multiprocessing.get_context("fork").Pool(1) as pool:
            try:
                row = pool.apply_async(figures, (name, options.rows)).get(SECONDS)
            except Exception as error:
                print(f"{name:24}{error!r:.100}", flush=True)
                continue
        ratios.append(row[0])
        print(f"{name:24}{row[0]:8.2f}{row[1]:8.1f}{row[2]:8.1f}{row[3]:10.1f}", flush=True)
    print(f"{len(ratios)} of {len(options.names)} are right, at {geometric_mean(ratios):.2f}×.")


if __name__ == "__main__":
    main()
