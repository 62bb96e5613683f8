"""A running kernel among interrupts, threads, forks and exits."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel
from scipy import sparse

import sparsenb as snb
from tests.helpers import run_python
from tests.kernels import dense

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and /proc")

PRELUDE = """
import itertools, multiprocessing, os, signal, threading, time
import numpy as np
from scipy import sparse
import sparsenb as snb

n = 10**6
I, x = sparse.eye_array(n, format="csr"), np.ones(n)
spmv = snb.kernel("y(i) = A(i,j) * x(j)")
ENDLESS = "t = sum[i,j](max(x(i), x(j)))"

def works(factor=1):
    return (snb.kernel(f"y(i) = {factor} * A(i,j) * x(j)")(A=I, x=x) == factor).all()
"""


@on_linux
def test_an_interrupt_stops_any_kernel():
    """Each would run for minutes at least. Processor time does not depend on the machine's load."""
    script = """
    def vast(size):
        return snb.Tensor.from_coordinates([[3]], [1.0], (size,))

    def cases(size, length):
        A, x = I[:size, :size], np.ones(size)
        row = sparse.csr_array(np.ones((1, size)))
        yield ENDLESS, {}, dict(x=x)
        yield ENDLESS, dict(strategy="none"), dict(x=x)
        yield "y(i) = max[j](A(i,j) + sin(x(i) * x(j)))", dict(threads=1), dict(A=A, x=x)
        yield "t = sum[i](cos(v(i) + i))", {}, dict(v=vast(length))
        yield "Z: csr\\nZ(i,j) = x(i) - x(j)", {}, dict(x=x)
        yield "y(i) = max[j](x(i) * R(0,j) + R(0,j) * R(0,j))", {}, dict(x=x, R=row)

    def interrupt(*_):
        if time.thread_time() > started + 0.02:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    for (source, options, small), (_, _, large) in zip(cases(9, 9), cases(n, 2**50)):
        kernel = snb.kernel(source, **options)
        for _ in range(2):
            kernel(**small)
        explained = kernel.explain(**large)
        assert explained.cost > 1e11, f"{source} is no longer slow"
        explained.text("llvm")
        started = time.thread_time()
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        try:
            kernel(**large)
        except KeyboardInterrupt:
            print(time.thread_time() - started < 1 and works() and kernel(**small) is not None)
    """
    assert run_python(PRELUDE, script).split() == ["True"] * 6


@on_linux
def test_a_notebook_survives_an_interrupt_and_a_reload(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, client = start_new_kernel()

    def run(cell):
        reply = client.execute_interactive(cell, timeout=60, output_hook=lambda _: None)["content"]
        return reply.get("ename", reply["status"])

    try:
        assert run(f"%load_ext sparsenb\n{PRELUDE}\nlong, x = x, x[:9]") == "ok"
        cell = "%%sparse -q\nt = sum[i,j](max(x(i), x(j)))"
        assert [run(cell), run("x = long")] == ["ok", "ok"]
        watcher = """if True:
            def interrupt_when_busy(started=time.process_time()):
                while time.process_time() < started + 0.3:
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGINT)
            threading.Thread(target=interrupt_when_busy).start()
        """
        assert [run(watcher), run(cell)] == ["ok", "KeyboardInterrupt"]
        assert run("%reload_ext sparsenb\nassert t == 81\nx = x[:5]") == "ok"
        assert [run(cell), run("assert t == 25")] == ["ok", "ok"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def irregular(size, seed=0):
    rng = np.random.default_rng(seed)
    return sparse.random_array((size, size), density=20 / size, format="csr", rng=rng)


@pytest.mark.parametrize(
    "source",
    ["t = A(i,j) * x(j) * x(i)", "y(j) = A(i,j) * x(i)", "Z(i,j) = A(i,k) * A(k,j) * x(k)"],
)
def test_callers_race_to_compile_and_all_get_the_same_bits(source):
    size = 600 if source.startswith("Z") else 20_000
    A, x = irregular(size), np.random.default_rng(1).normal(size=size)
    kernel = snb.kernel(f"{source}  # never compiled before", threads=3)
    start = threading.Barrier(4)

    def calls(_):
        start.wait()
        return {dense(kernel(A=A, x=x)).tobytes() for _ in range(5)}

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            (bits,) = set().union(*pool.map(calls, range(4)))
    finally:
        sys.setswitchinterval(interval)
    expected = {"t": lambda: x @ A @ x, "y": lambda: x @ A, "Z": lambda: (A * x) @ A}[source[0]]()
    np.testing.assert_allclose(np.frombuffer(bits), dense(expected).ravel(), atol=1e-9)


@on_linux
def test_children_compile_and_run_whatever_the_parents_threads_were_doing():
    script = """
    def compile_for_ever():
        while works(next(factors)):
            pass

    def child(factor):
        signal.alarm(30)
        os._exit(0 if works(factor) and (spmv(A=I, x=x) == 1).all() else 1)

    factors = itertools.count(2)
    spmv(A=I, x=x)
    threading.Thread(target=compile_for_ever, daemon=True).start()
    threading.Thread(target=snb.kernel(ENDLESS), kwargs=dict(x=x), daemon=True).start()
    for factor in (-1, -2, -3):
        time.sleep(0.01)
        process = multiprocessing.get_context("fork").Process(target=child, args=[factor])
        process.start()
        process.join()
        print(process.exitcode)
    """
    assert run_python(PRELUDE, script).split() == ["0"] * 3  # and it exits with both still busy


@on_linux
def test_threads_follow_affinity_and_sleep_when_idle():
    script = """
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance(user_ns=dict(I=I, x=np.random.default_rng(0).random(n)))
    shell.run_line_magic("load_ext", "sparsenb")

    def sums():
        shell.run_cell_magic("sparse", "-q", "t = x(i) * x(i)")
        x = shell.user_ns["x"]
        return {shell.user_ns["t"], snb.einsum("i,i->", x, x), snb.kernel("t = x(i) * x(i)")(x=x)}

    def workers():
        return [thread for thread in threading.enumerate() if thread.name.startswith("sparsenb")]

    def busy_time():
        return sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident)) for t in workers())

    sums()
    print(len(workers()) == len(os.sched_getaffinity(0)) - 1)
    before = None
    while before != (before := busy_time()):
        time.sleep(0.05)
    if os.fork() == 0:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        alone = snb.kernel("t = x(i) * x(i)", threads=1)(x=shell.user_ns["x"])
        spmv.replace(threads=8)(A=I, x=x)
        os._exit(0 if sums() == {alone} and not workers() else 1)
    print(os.wait()[1] == 0)
    """
    assert run_python(PRELUDE, script).split() == ["True"] * 2


@on_linux
def test_calls_and_compiles_give_their_memory_back():
    script = """
    import gc, sys
    from sparsenb.api.calls import dispatcher_for
    from sparsenb.compiler.kernels import compiler_for

    def growth(work, count):
        '''Python's objects and resident bytes that each further call leaves behind.'''
        marks = []
        for numbers in (range(count // 4), range(count, 2 * count)):
            for number in numbers:
                work(number)
            dispatcher_for.cache_clear(), compiler_for.cache_clear(), gc.collect()
            pages = int(open("/proc/self/statm").read().split()[1])
            marks.append(np.array([sys.getallocatedblocks(), pages * os.sysconf("SC_PAGE_SIZE")]))
        return (marks[1] - marks[0]) / count

    A, v, broken = I[:50, :50], x[:50], I[:50, :50]
    broken.indices[7] = 50
    square = snb.kernel("Z(i,j) = A(i,k) * A(k,j)")

    def call(number):
        spmv(A=A, x=v), square(A=A)
        try:
            number % 50 or spmv(A=broken, x=v)
        except snb.SparseError:
            pass

    def compile(number):
        dispatcher_for.cache_clear(), compiler_for.cache_clear(), gc.collect(1)
        snb.kernel(f"t = x(0) + {number}")(x=v)

    print(*growth(call, 10_000), *growth(compile, 120))
    """
    per_call, bytes_per_call, per_compile, bytes_per_compile = map(
        float, run_python(PRELUDE, script).split()
    )
    assert per_call < 0.05 and bytes_per_call < 50
    assert per_compile < 5 and bytes_per_compile < 20_000
