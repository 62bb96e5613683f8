"""Checks contestants against a reference, then lets them take turns."""

from collections import defaultdict
from contextlib import contextmanager

from tests.benchmarks.checking import complaint
from tests.benchmarks.processes import Failed, Process

# After two rounds, a peer this many times slower than the best library cannot become the best.
HOPELESS = 2.0
# A best time that no other round comes this near may only be the shortest of several stalls.
STEADY = 1.1


@contextmanager
def lanes():
    """A process for each name that is asked for."""
    processes = defaultdict(Process)
    try:
        yield processes
    finally:
        for process in processes.values():
            process.close()


def race(processes, jobs, options, libraries=()):
    """Times `jobs`, which maps contestants to a function that gives entries, and its arguments.

    The first contestant's first entry is the reference. Entries are named "contestant/variant".
    While any of them may have stalled, the race goes on, for up to twice its rounds.
    """
    runners, problems, expected = _qualify(processes, jobs)
    rounds = defaultdict(list)
    for turn in range(2 * options.rounds):
        racing = [
            k for k in runners if k not in problems and not _is_hopeless(k, rounds, libraries)
        ]
        if turn >= options.rounds and not any(_may_have_stalled(rounds[key]) for key in racing):
            break
        for key in racing if turn % 2 == 0 else racing[::-1]:
            name, _, variant = key.partition("/")
            try:
                seconds = processes[name].call("lane:measure", variant, options.seconds)
            except Failed as failure:
                problems[key] = str(failure)
            else:
                rounds[key].append(seconds)
    return {
        "seconds": {key: min(times) for key, times in rounds.items() if key not in problems},
        "rounds": dict(rounds),
        "problems": problems,
        "result_bytes": sum(digest.nbytes for digest in expected or []),
    }


def best_of(seconds, contestants):
    """The fastest entry of these contestants and its time, or two Nones."""
    times = {key: t for key, t in seconds.items() if key.partition("/")[0] in contestants}
    return min(times.items(), key=lambda item: item[1], default=(None, None))


def _qualify(processes, jobs):
    runners, problems, expected = [], {}, None
    for place, (name, (function, arguments)) in enumerate(jobs.items()):
        try:
            outcomes = processes[name].call("lane:prepare", function, arguments)
        except Failed as failure:
            outcomes = {"": str(failure)}
        if place == 0:
            expected = next(iter(outcomes.values()))
            if isinstance(expected, str):
                return [], {name: f"{expected}, so there is no reference"}, None
        for variant, outcome in outcomes.items():
            key = f"{name}/{variant}" if variant else name
            problem = outcome if isinstance(outcome, str) else complaint(outcome, expected)
            if problem:
                problems[key] = problem
            else:
                runners.append(key)
    return runners, problems, expected


def _may_have_stalled(times):
    best, *others = sorted(times)
    return bool(others) and others[0] > STEADY * best


def _is_hopeless(key, rounds, libraries):
    if key.partition("/")[0] not in libraries or key not in rounds:
        return False
    _, best = best_of({other: min(times) for other, times in rounds.items()}, libraries)
    # One round is enough to judge an entry that is behind by the square of the margin.
    return min(rounds[key]) > best * (HOPELESS if len(rounds[key]) > 1 else HOPELESS**2)
