import itertools
import threading
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.backend import recording
from sparsenb.backend.recording import CallRecorder, Recording
from sparsenb.backend.records import CALL, CHUNK, REGION, LogEvent
from sparsenb.views.activity import Activity, sentences
from sparsenb.views.numerals import percent
from sparsenb.views.timeline import timeline_figure
from tests.explorer.test_runner import ENDLESS
from tests.views.pictures import words

SPMV = "y(i) = A(i,j) * x(j)"
STEPS = """
def steps(a):
    for t in range(1, a.shape[0]):
        for i in range(1, a.shape[1]):
            a[t, i] = a[t - 1, i - 1] + a[t - 1, i] + 1
"""


@pytest.fixture(autouse=True)
def two_lanes(monkeypatch):
    monkeypatch.setattr("sparsenb.views.activity.processors", lambda: 2)


def recorded(call, limit=60):
    return Activity(CallRecorder().record(call, limit), 2)


def assert_threads_do_one_thing_at_a_time(activity):
    for thread in range(activity.threads):
        own = sorted((s.start, s.end) for s in activity.stints if s.thread == thread)
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(own))
        if thread == 0:  # the caller is never idle
            assert sum(end - start for start, end in own) == activity.recording.recorded


def test_chunks_cover_the_rows_and_know_their_entries():
    rng = np.random.default_rng(0)
    A = sparse.vstack(
        [sparse.random_array((n, 2000), density=d, rng=rng) for n, d in ((100, 1), (9000, 0.001))]
    )
    A, x, kernel = A.tocsr(), np.ones(2000), snb.kernel(SPMV, threads=2)
    results = []
    activity = recorded(lambda: results.append(kernel(A=A, x=x)))
    assert np.allclose(results[0], A @ x)
    chunks = sorted(
        (s for s in activity.stints if s.task == "parallel"), key=lambda s: s.iterations[0]
    )
    assert len(chunks) > 1 and [i for c in chunks for i in c.iterations] == list(range(9100))
    assert [c.entries for c in chunks] == [A[c.iterations].nnz for c in chunks]
    assert_threads_do_one_thing_at_a_time(activity)


def test_each_fork_of_an_inner_loop_is_counted():
    steps, a = snb.loops(STEPS, threads=2), np.zeros((121, 40_000))
    text = words(steps.timeline(a).body)
    assert "parallel i, inside for t, forked and joined the threads 120 times" in text
    assert "magnified" in text and not a.any()
    assert "each run of it has too little work" in words(steps.timeline(a[:, :9].copy()).body)


def test_a_full_log_keeps_whole_regions(monkeypatch):
    monkeypatch.setattr(recording, "CAPACITY", 30)
    steps, a = snb.loops(STEPS, threads=2), np.zeros((50, 40_000))
    activity = recorded(lambda: steps(a))
    (regions,) = activity.runs.values()
    assert {sum(len(chunk.iterations) for chunk in r.chunks) for r in regions} == {39_999}
    assert len(regions) < 49 and "filled the log" in next(sentences(activity, steps.explain(a)))
    assert_threads_do_one_thing_at_a_time(activity)


def test_a_slow_call_is_stopped_and_drawn():
    kernel, u = snb.kernel(ENDLESS, threads=2), np.ones(10**6)
    kernel(u=u[:3])
    activity = recorded(lambda: kernel(u=u), limit=0.05)
    assert "was stopped after" in words(timeline_figure(activity, kernel.explain(u=u)).body)
    assert_threads_do_one_thing_at_a_time(activity)


def test_only_the_recorded_call_writes_to_the_log():
    kernel, u, recorder = snb.kernel("t = u(i)"), np.ones(5), CallRecorder()
    other = threading.Thread(target=lambda: kernel(u=u))
    assert len(recorder.record(lambda: (other.start(), other.join()), 60).events) == 0
    kernel(u=u)
    assert recorder._log.count == 0


def test_bars_are_where_the_events_were():
    kernel = snb.kernel("A: csr\n" + SPMV)
    launches = kernel.explain().parts[0].stages.machine.program.sites.launches
    events = [
        (CALL, 7, 0, 6000, 0, 0, 0, 0),
        (REGION, 0, 600, 6000, 0, 0, 0, 0),
        (CHUNK, 0, 1000, 2000, 0, 0, 50, 100),
        (CHUNK, 1, 1500, 6000, 1, 50, 51, 900),
    ]
    made = Recording(np.array(events, np.dtype(LogEvent)), 6000, 6000, False, {7: launches})
    figure = timeline_figure(Activity(made, 2), kernel.explain())
    bars = ElementTree.fromstring(figure.svg()).findall(".//*[@class='snb-chunk']")
    assert [(bar.get("x"), bar.get("width")) for bar in bars] == [("100", "100"), ("150", "450")]
    text = words(figure.body)
    assert "27% busy" in text and "75% busy" in text
    assert "iteration 50, holds 90% of the entries and lasted for 83% of the loop" in text


def test_bad_inputs_get_the_calls_own_errors():
    with pytest.raises(snb.SparseError, match="`x` is not defined"):
        snb.kernel(SPMV).timeline(A=np.eye(2))


def test_it_says_that_the_call_is_the_fastest_of_several():
    kernel, call = snb.kernel("t = u(i)"), lambda: None
    activity = Activity(CallRecorder().record(call, 60), 2, tries=7)
    assert "The call, the fastest of 7, took" in next(sentences(activity, kernel.explain()))


def test_a_share_is_not_rounded_to_all_or_nothing():
    shares = [percent(share) for share in (0, 0.001, 0.5, 0.996, 1)]
    assert shares == ["0%", "under 1%", "50%", "over 99%", "100%"]
