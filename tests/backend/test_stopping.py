import threading

import numpy as np
import pytest

from sparsenb.backend.records import SHARED
from sparsenb.backend.stopping import OutOfTime, Stopped, Stopper, checkpoint, time_limit
from sparsenb.ir.builder import Builder
from sparsenb.ir.types import F64, INDEX
from tests.backend.programs import compiled, parallel

ENDLESS = 2**60


def sequential(b, n):
    return b.for_(0, n, lambda i, s: [b.add(s, 1)], [b.constant(0, F64)])


def shared(b, n):
    return parallel(b, [(0, n, 1)], lambda i: [b.constant(1, F64)], [b.constant(0, F64)], ["add"])


def small_regions(b, n):
    return b.for_(0, n, lambda i, s: shared(b, b.constant(20_000)), [b.constant(0, F64)])


def only_the_worker(b, n):
    def body(i):
        return sequential(b, b.select(b.op("eq", i, 0), b.constant(10**6), n))

    return parallel(b, [(0, 2, 1)], body, [b.constant(0, F64)], ["add"])


def build(loops):
    builder = Builder("loops")
    return compiled(builder.finish(*loops(builder, builder.argument(INDEX, "n"))))


@pytest.mark.parametrize("loops", [sequential, shared, small_regions, only_the_worker])
def test_a_deadline_or_another_thread_stops_machine_code(loops):
    call = build(loops)
    expected = call(2, 100)
    with pytest.raises(OutOfTime), time_limit(0.01):
        call(2, ENDLESS)
    stopper = Stopper()
    threading.Timer(0.01, stopper.stop).start()
    with pytest.raises(Stopped), stopper.watching():
        call(2, ENDLESS)
    assert not SHARED.busy and call(2, 100) == expected


def test_other_threads_go_on():
    call, stopper, found = build(shared), Stopper(), []
    stopper.stop()
    with stopper.watching():
        other = threading.Thread(target=lambda: found.append(call(2, 10**6)))
        other.start()
        other.join()
    assert found == [10**6] and call(2, np.int64(10**6)) == 10**6


def test_an_outer_limit_outranks_an_inner_one_and_outlasts_it():
    call, stopper = build(sequential), Stopper()
    with stopper.watching():
        with pytest.raises(OutOfTime), time_limit(0):
            checkpoint()
        assert call(1, 10**6) == 10**6
        stopper.stop_after(0.01)
        with pytest.raises(Stopped), time_limit(1000):
            call(1, ENDLESS)
