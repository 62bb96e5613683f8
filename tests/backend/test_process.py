"""Interrupts, forks, exits and memory, each in a process of its own."""

import sys

import pytest

from tests.helpers import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and /proc")

PRELUDE = """
import os, signal, threading, time
import numpy as np
from sparsenb.ir.builder import Builder
from sparsenb.ir.types import F64, INDEX, MemRef
from tests.backend.programs import compiled, parallel

def build(loops):
    builder = Builder("loops")
    n, a = builder.argument(INDEX, "n"), builder.argument(MemRef(F64), "a")
    return compiled(builder.finish(*loops(builder, n, a)))

def count(b, n, a):
    return parallel(b, [(0, n, 1)], lambda i: [b.constant(1, F64)], [b.constant(0, F64)], ["add"])

def works(call):
    return call(2, 10**6, np.ones(1)) == 10**6
"""


def run(script):
    return run_python(PRELUDE, script)


def test_an_interrupt_stops_any_endless_loop():
    script = """
    def scalar(b, n, a):
        return b.for_(0, n, lambda i, s: [b.add(s, 1)], [b.constant(0, F64)])

    def spinning(b, n, a):
        return b.while_([b.constant(1, F64)], lambda x: b.op("gt", x, 0), lambda x: [b.add(x, 1)])

    def walks(b, n, a, lower=0):
        def row(i, s):
            return b.for_(lower, b.dim(a), lambda j, t: [b.add(t, b.load(a, j))], [s])
        return b.for_(0, n, row, [b.constant(0, F64)])

    def empty_walks(b, n, a):
        return walks(b, n, a, lower=10**9)

    def inner_scalar(b, n, a):
        return b.for_(0, n, lambda i, s: scalar(b, n, a), [b.constant(0, F64)])

    def tiny_launches(b, n, a):
        return b.for_(0, n, lambda i, s: count(b, b.constant(5), a), [b.constant(0, F64)])

    def only_the_worker(b, n, a):
        def body(i):
            return b.if_(b.op("eq", i, 0), lambda: scalar(b, b.constant(10**7), a),
                         lambda: scalar(b, n, a))
        return parallel(b, [(0, 2, 1)], body, [b.constant(0, F64)], ["add"])

    healthy = build(count)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for loops in (scalar, spinning, walks, empty_walks, inner_scalar, tiny_launches, count,
                  only_the_worker):
        call = build(loops)
        signal.setitimer(signal.ITIMER_REAL, 0.03)
        try:
            call(2, 2**60, np.ones(1000))
        except KeyboardInterrupt:
            print(works(healthy))
    """
    assert run(script).split() == ["True"] * 8


def test_forks_amid_calls_and_compiles_and_an_exit_amid_a_call():
    script = """
    call, processors = build(count), len(os.sched_getaffinity(0))

    def compile_for_ever():
        while works(build(count)):
            pass

    threading.Thread(target=call, args=(2, 2**60, np.ones(1)), daemon=True).start()
    threading.Thread(target=compile_for_ever, daemon=True).start()
    for _ in range(4):
        time.sleep(0.01)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            fine = works(call) and works(build(count))
            os._exit(0 if fine and threading.active_count() == min(2, processors) else 1)
        print(os.waitpid(child, 0)[1])
    """
    assert run(script).split() == ["0"] * 4


def test_a_failure_stops_the_workers_and_they_sleep_and_affinity_counts():
    script = """
    from sparsenb.backend.processors import default_threads

    def state(thread):
        return open(f"/proc/self/task/{thread.native_id}/stat").read().rsplit(")")[-1].split()[0]

    def failing(b, n, a):
        def body(i):
            b.require(b.op("ne", i, 10**7), "", KeyError, i)
            return [b.constant(1, F64)]
        return parallel(b, [(0, n, 1)], body, [b.constant(0, F64)], ["add"])

    try:
        build(failing)(2, 2**60, np.ones(1))
    except KeyError as error:
        print(error)
    assert works(build(count))
    while any(state(thread) != "S" for thread in threading.enumerate()[1:]):
        time.sleep(0.01)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(default_threads())
    """
    assert run(script).split() == ["10000000", "1"]


def test_a_worker_that_is_steered_as_it_wakes_gets_its_processors_back():
    script = """
    call, everywhere = build(count), os.sched_getaffinity(0)
    assert works(call)
    workers = [thread.native_id for thread in threading.enumerate()[1:]]
    for allowed in everywhere, {min(everywhere)}, {max(everywhere)}:
        for worker in workers:
            os.sched_setaffinity(worker, allowed)
        time.sleep(0.02)
        assert works(call)
        signal.alarm(20)
        while any(os.sched_getaffinity(worker) != allowed for worker in workers):
            time.sleep(0.01)
    print(os.sched_getaffinity(0) == everywhere)
    """
    assert run(script).split() == ["True"]


def test_compiles_give_their_memory_back():
    script = """
    def resident_after(compiles):
        for _ in range(compiles):
            build(lambda b, n, a: [b.add(n, n)])
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident_after(30)
    print((resident_after(200) - before) // 200)
    """
    assert int(run(script)) < 6000
