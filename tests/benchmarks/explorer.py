"""Times the explorer: `python -m tests.benchmarks.explorer [--browser]`.

A redraw is the time from a control's change until the view's new HTML is set. Showing the cell
has already compiled every strategy's IR for the saved page, but a new format starts from nothing.
"""

import argparse
import time
from functools import partial
from statistics import median

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from scipy import sparse

import sparsenb as snb
from sparsenb.planning.options import STRATEGIES

SPMV = "y(i) = A(i,j) * x(j)"
KERNELS = {
    "SpMV": f"A: csr\n{SPMV}",
    "CSC matvec": f"A: csc\n{SPMV}",
    "three-way sum": "A, B, C: csr\nD(i,j) = A(i,j) + B(i,j) + C(i,j)",
    "SpGEMM": "A, B: csr\nC(i,j) = A(i,k) * B(k,j)",
    "MTTKRP": "A: csf\nM(i,j) = A(i,k,l) * U(k,j) * V(l,j)",
}


def milliseconds(action):
    start = time.perf_counter()
    action()
    return 1e3 * (time.perf_counter() - start)


def saved_page(explorer):
    return explorer._page().html


def redraw(explorer, control, value):
    drawn = []
    explorer.body.observe(note := lambda _: drawn.append(time.perf_counter()), "value")
    start = time.perf_counter()
    control.value = value
    explorer.body.unobserve(note, "value")
    return 1e3 * (drawn[0] - start)


def toggles():
    saved_page(snb.kernel("t = x(i)").explore())  # imports and templates
    print(f"{'ms':16}{'show':>8}{'toggle':>8}{'worst':>8}{'format':>8}")
    for name, source in KERNELS.items():
        explorer = snb.kernel(source).explore()
        show = milliseconds(partial(saved_page, explorer))
        times = [redraw(explorer, explorer.controls["strategy"], s) for s in STRATEGIES[1:]]
        format = redraw(explorer, explorer.controls["format A"], "coo")
        print(f"{name:16}{show:8.0f}{median(times):8.1f}{max(times):8.1f}{format:8.1f}")


def large():
    rows, rng = 10**6, np.random.default_rng(0)
    columns = rng.integers(0, rows // 10, (rows, 10)) + np.arange(10) * (rows // 10)
    arrays = rng.random(10 * rows), columns.ravel(), np.arange(rows + 1) * 10
    for kind, strategy in ((sparse.csr_array, 4), (sparse.csc_array, 1)):
        A = kind(arrays, shape=(rows, rows))
        explorer = snb.kernel(SPMV, strategy=strategy).explore(A=A, x=rng.random(rows))
        show = milliseconds(partial(saved_page, explorer))
        size = len(saved_page(explorer).encode())
        views = [*explorer.views.options[1:], "Loops"]
        opened = ", ".join(f"{view} {redraw(explorer, explorer.views, view):.0f}" for view in views)
        print(f"\n10⁷ entries in {A.format}: {size / 1e3:.0f} KB of output in {show:.0f} ms")
        print(f"ms to open: {opened}")
        explorer.close()


def quiet():
    shell, kernel = InteractiveShell.instance(), snb.kernel(SPMV)
    shell.run_line_magic("load_ext", "sparsenb")
    shell.user_ns.update(inputs := {"A": sparse.eye_array(8, format="csr"), "x": np.ones(8)})
    cell, call = (
        1e3 * median(milliseconds(action) for _ in range(2000))
        for action in (lambda: shell.run_cell_magic("sparse", "-q", SPMV), lambda: kernel(**inputs))
    )
    print(f"\n`%%sparse -q` takes {cell:.0f} µs, of which the kernel's call takes {call:.0f} µs")


def in_browser():
    from tests.browser.lab import chromium, jupyterlab

    click = """(root, name) => new Promise(done => {
        const start = performance.now();
        const drawn = () => root.querySelector(`[data-strategy=${name}]`);
        const wait = () => drawn() ? done(performance.now() - start) : requestAnimationFrame(wait);
        [...root.querySelectorAll("button")].find(b => b.textContent.trim() == name).click();
        wait();
    })"""
    with chromium() as browser, jupyterlab(browser) as lab:
        cells = [f"%%sparse\n{source}" for source in KERNELS.values()]
        notebook = lab.open("toggles", ["%load_ext sparsenb", *cells])
        notebook.run_all()
        print()
        for number, name in enumerate(KERNELS, 1):
            explorer, times = notebook.explorer(number), []
            for strategy in STRATEGIES[1:]:
                notebook.evaluate("0")  # the last toggle's run is over
                times.append(explorer.root.evaluate(click, strategy))
            print(f"{name} in Chromium: median {median(times):.0f} ms, worst {max(times):.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--browser", action="store_true", help="also time clicks in JupyterLab")
    for part in (toggles, large, quiet, *[in_browser] * parser.parse_args().browser):
        part()
