import sys
import threading

import numpy as np
import pytest

import sparsenb as snb
from sparsenb.backend.records import SHARED
from sparsenb.explorer import measuring, runner
from sparsenb.explorer.kernel_session import kernel_session
from sparsenb.storage.memory import memory_limit
from sparsenb.support.errors import TooLargeError
from tests.helpers import run_python

ENDLESS = "w(i) = sum[j](sin(u(i) * u(j)))"  # on a million elements, it takes hours


def endless(started=None):
    kernel = snb.kernel(ENDLESS)
    yield kernel(u=np.ones(3))
    if started:
        started.set()
    yield kernel(u=np.ones(10**6))


def test_results_are_reported_as_they_arrive():
    seen = []
    job = runner.submit(iter("ab"), 60, lambda job: seen.append((job.state, *job.results)))
    assert job.wait(60) and job.latest == "b"
    assert seen == [("running",), ("running", "a"), ("running", "a", "b"), ("done", "a", "b")]


def test_cancelling_keeps_the_results_and_starts_the_next_job():
    started = threading.Event()
    first, skipped, last = (runner.submit(w, 600) for w in (endless(started), endless(), iter("a")))
    assert started.wait(60)
    skipped.cancel()
    first.cancel()
    assert runner.wait(60)
    found = [(job.state, len(job.results)) for job in (first, skipped, last)]
    assert found == [("cancelled", 1), ("cancelled", 0), ("done", 1)]


def test_a_budget_ends_a_job():
    job = runner.submit(endless(), 0.05)
    assert job.wait(60) and job.state == "out of time"


def test_finishing_does_not_wait_for_python_code_that_cannot_stop():
    release = threading.Event()
    job = runner.finish(map(release.wait, [60]), 0.05)
    assert job.state == "out of time"
    release.set()
    assert runner.wait(60) and job.results == ()


def test_a_job_gets_only_a_share_of_the_memory():
    limit, kernel = memory_limit(), snb.kernel("C(i,j) = u(i) * u(j)")
    u = np.ones(int((limit / 8 / 8) ** 0.5))
    job = runner.finish((kernel(u=u) for _ in "a"), 60)
    assert job.state == "failed" and isinstance(job.error, TooLargeError)
    assert memory_limit() == limit


def test_an_update_that_fails_stops_nothing(caplog):
    job = runner.submit(iter("a"), 60, lambda job: 1 / 0)
    assert job.wait(60) and job.state == "done" and "ZeroDivisionError" in caplog.text


def test_jobs_run_between_cells_only(shell):
    started = threading.Event()
    shell.user_ns.update(submit=runner.submit, work=endless(started), started=started)
    shell.run_cell("job = submit(work, 600); early = started.wait(0.1), job.state")
    assert shell.user_ns["early"] == (False, "waiting") and started.wait(60)
    shell.run_cell("state = job.state; waited = submit(iter('a'), 60).wait(60)")
    assert shell.user_ns["state"] == "cancelled" and shell.user_ns["waited"]
    assert not SHARED.busy


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fork_and_an_exit_amid_a_job():
    script = """
    import os, threading
    from sparsenb.explorer import runner
    from tests.explorer.test_runner import endless

    started = threading.Event()
    job = runner.submit(endless(started), 600)
    started.wait()
    if (child := os.fork()) == 0:
        own = runner.finish((y.size for _, y in zip("a", endless())), 60)
        os._exit(0 if (job.state, own.results) == ("cancelled", (3,)) else 1)
    print(os.waitpid(child, 0)[1], job.state)
    """
    assert run_python(script).split() == ["0", "running"]


def test_a_slow_reference_leaves_the_time_and_says_why(monkeypatch):
    monkeypatch.setattr(measuring, "LIMIT", 0.3)
    u = np.ones(300_000)
    session = kernel_session(snb.kernel("t = u(i) * v(j)"), {"u": u, "v": u})
    job = measuring.start_measuring(session, lambda job: None, measuring.timed(session.ready()))
    assert job.wait(60) and job.state == "done"
    assert job.latest.agrees is None and "sequential run takes over 0.3 s" in job.latest.note


def test_a_slow_call_is_stopped(monkeypatch):
    monkeypatch.setattr(measuring, "LIMIT", 0.05)
    session = kernel_session(snb.kernel(ENDLESS), {"u": np.ones(10**6)})
    job = measuring.start_measuring(session, lambda job: None)
    assert job.wait(60) and job.latest.time == "over 0.05 s"
