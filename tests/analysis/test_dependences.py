"""Verdicts and witnesses against dependences that are found by running the Python function."""

import itertools
import random
import sys

import numpy as np
import pytest

import sparsenb as snb
from sparsenb.analysis.affine.dependences import Dependence
from sparsenb.analysis.tracer import Tracer
from tests.loop_nests import check, kinds, python_function
from tests.pyloops.random_functions import RandomFunction


class Traced:
    """An array without bounds, which logs who touches what."""

    def __init__(self, name, log):
        self.name, self.log = name, log

    def note(self, element, writes):
        frame = sys._getframe(2)
        element = element if isinstance(element, tuple) else (element,)
        self.log.append((self.name, element, writes, frame.f_lineno, dict(frame.f_locals)))

    def __getitem__(self, element):
        self.note(element, False)
        return 1.0

    def __setitem__(self, element, _):
        self.note(element, True)


class RandomNest:
    """`around[line]` has the loops around that line, which all have different variables."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.around, self.names = ["def f(a, b, n, m):"], {}, iter("ijkpqrstuvwxyz")
        self.loop([], 1)
        self.source = "\n".join(self.lines)

    def affine(self, indices):
        pick = self.random.choice
        terms = [
            f"{pick([1, 1, 1, 2, 3, -1])} * {name}"
            for name in indices
            if self.random.random() < 0.7
        ]
        text = " + ".join([*terms, pick(["0", "0", "1", "2", "n", "m"])])
        return pick([text] * 8 + [f"({text}) // 2", f"({text}) % 3", f"min({text}, n)"])

    def element(self, indices):
        if self.random.random() < 0.5:
            return f"a[40 + {self.affine(indices)}]"
        return f"b[40 + {self.affine(indices[:1])}, 40 + {self.affine(indices[1:])}]"

    def loop(self, indices, depth):
        outer = self.random.choice([*indices, "m"])
        ranges = ["n", "n", "1, n", "0, n, 2", "n, 0, -1", "n, -1, -2", "4", outer, f"{outer}, n"]
        ranges += [f"max(0, {outer} - 1), min(n, {outer} + 2)"]
        name = next(self.names)
        self.lines.append("    " * depth + f"for {name} in range({self.random.choice(ranges)}):")
        for _ in range(self.random.choice([1, 1, 2])):
            self.statement([*indices, name], depth + 1)

    def statement(self, indices, depth):
        if len(indices) < 3 and self.random.random() < 0.5:
            self.loop(indices, depth)
            return
        if self.random.random() < 0.3:
            tests = [
                self.affine(indices) + self.random.choice(["<", "==", "!=", ">="]) + self.affine([])
                for _ in "12"
            ]
            test = self.random.choice([tests[0], " and ".join(tests), " or not ".join(tests)])
            self.lines.append("    " * depth + f"if {test}:")
            depth += 1
        target = self.element(indices)
        source = self.random.choice([target, self.element(indices), indices[-1]])
        self.lines.append("    " * depth + f"{target} = {source} * 0.5 + 1")
        self.around[len(self.lines)] = indices

    def trace(self, n=0, m=0):
        """For each element, its touches in order: whether it is a write, and the iteration."""
        log, touches = [], {}
        python_function(self.source)(Traced("a", log), Traced("b", log), n, m)
        for array, element, writes, line, variables in log:
            iteration = tuple((name, variables[name]) for name in self.around[line])
            touches.setdefault((array, element), []).append((writes, iteration))
        return touches

    def carriers(self, n, m):
        found = set()
        for touches in self.trace(n, m).values():
            for (writes, one), (also, other) in itertools.combinations(set(touches), 2):
                differing = next(((x, y) for x, y in zip(one, other) if x != y), None)
                if (writes or also) and differing and differing[0][0] == differing[1][0]:
                    found.add(differing[0][0])
        return found


def traced(compilation, *arguments):
    tracer = Tracer(compilation.parts[0].sequential, fuel=10**6)
    tracer.start(arguments)
    return tracer.trace


def verdicts(compilation):
    return {d.subject.indices[0]: d for d in compilation.decisions if d.topic == "parallel"}


@pytest.mark.parametrize("seed", range(40))
def test_random_nests(seed):
    nest = RandomNest(seed)
    compiled = snb.loops(nest.source)
    rng = np.random.default_rng(seed)
    arguments = rng.normal(size=160), rng.normal(size=(160, 160)), 6, 2
    compilation = compiled.explain(*arguments)
    carriers = set().union(*(nest.carriers(n, m) for n in (2, 5) for m in (0, 1, 3)))
    for index, decision in verdicts(compilation).items():
        if decision.outcome == "parallel":
            assert index not in carriers, nest.source
            continue
        witness = decision.evidence
        assert isinstance(witness, Dependence) and not witness.unknowns, nest.source
        touches = nest.trace(**witness.parameters)[witness.array, witness.element]
        first, second = ((t.writes, t.iteration) for t in (witness.first, witness.second))
        assert touches.index(first) < touches.index(second), nest.source
        assert first[1][: witness.depth] == second[1][: witness.depth]
        assert (
            first[1][witness.depth][0] == index
            and first[1][witness.depth] != second[1][witness.depth]
        )

    trace = traced(compilation, np.ones(160), np.ones((160, 160)), 5, 3)
    assert not trace.unfinished
    assert {loop.indices[0] for loop in trace.carriers} <= nest.carriers(5, 3)
    if seed % 4 == 0:
        check(nest.source, *arguments, compiled=compiled)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for i in range(n):\n  if i == 3: a[0] = i", "parallel"),
        ("for i in range(n):\n  if b[i] > 0: a[0] = i", "for"),
        ("for i in range(n):\n  if i % 2: a[i] = a[i - 1]", "parallel"),
        ("for i in range(n):\n  a[b[i]] = i", "for"),
        ("for i in range(n):\n  a[b[0] + i] = i", "parallel"),
        ("for i in range(n):\n  b[b[0] + i] = i", "for"),
        ("for i in range(n):\n  a[i * i] = i", "for"),
        ("for i in range(n):\n  a[i * m] = i", "for"),
        ("for i in range(n):\n  for j in range(m): a[i * m + j] = i", "parallel parallel"),
        ("for i in range(n):\n  for j in range(m + 1): a[i * m + j] = i", "for parallel"),
        (
            "for i in range(1, n):\n  for j in range(m): a[i * m + j] += a[(i - 1) * m + j]",
            "for parallel",
        ),
        (
            "for j in range(m):\n  for i in range(1, n): a[m * i + j] = a[i * m - m + j]",
            "parallel for",
        ),
        (
            "for i in range(0, n, m):\n  for j in range(i, min(i + m, n)): a[j] += 1",
            "parallel parallel",
        ),
        ("for i in range(n):\n  for p in range(b[i], b[i + 1]): a[p] = i", "for parallel"),
        ("for i in range(n):\n  for p in range(b[i], b[i + 1]): a[i] += p", "parallel for"),
        (
            "for i in range(len(a) // 2):\n  a[i], a[len(a) - 1 - i] = a[len(a) - 1 - i], a[i]",
            "parallel",
        ),
        ("for i in range(n):\n  a[np.uint8(m) + np.uint8(i)] = i", "for"),
    ],
)
def test_verdicts(body, expected):
    assert kinds(f"def f(a, b, n, m):\n {body}") == expected.split()


@pytest.mark.parametrize("seed", range(30))
def test_flattened_subscripts_get_true_verdicts_and_possible_witnesses(seed):
    nest, pick = RandomNest(seed), random.Random(seed).choice
    rows = [
        "i * m",
        "(i - 1) * m",
        "m * (i + 1)",
        "2 * i * m",
        "i * (m + 1)",
        "i * n",
        "j * m",
        "i * j",
    ]
    one, other = (f"a[40 + {pick(rows)} + {pick(['j', 'j', 'j + 1', 'i'])}]" for _ in "12")
    header = f"def f(a, b, n, m):\n for i in range(1, n):\n  for j in range({pick('mmn')}):\n"
    nest.source, nest.around = f"{header}   {one} = {pick([one, other])} + 1", {4: "ij"}
    carriers = set().union(*(nest.carriers(n, m) for n in range(6) for m in range(-1, 6)))
    compilation = snb.loops(nest.source).explain(np.ones(9), np.ones(9), 1, 1)
    for index, decision in verdicts(compilation).items():
        assert decision.outcome == "for" or index not in carriers, nest.source
        if witness := decision.evidence:
            touches = nest.trace(**witness.parameters)[witness.array, witness.element]
            first, second = ((t.writes, t.iteration) for t in (witness.first, witness.second))
            assert touches.index(first) < touches.index(second), nest.source


def test_a_guess_is_called_one():
    (loop,) = snb.loops("def f(a, at, n):\n for i in range(n): a[at[i]] = i").explain().loops
    assert loop.reason.startswith("Depending on `at[i]`, iteration i = 1 may overwrite")


@pytest.mark.parametrize(
    "body, kind, words",
    [
        ("a[2 * i] = a[2 * i + 1] + 7", "parallel", "No iteration touches"),
        ("a[i + 1] = a[i] + 7", "for", "reads `a[1]`, which iteration i = 0 wrote"),
        ("a[at[i]] = 7", "for", "Depending on `at[i]`"),
        ("a[i] = a[i + n] + 7", "for", "islpy"),
    ],
)
def test_without_islpy_plain_subscripts_are_still_decided(monkeypatch, body, kind, words):
    monkeypatch.setitem(sys.modules, "islpy", None)
    (loop,) = snb.loops(f"def f(a, at, n):\n for i in range(n): {body}").explain().loops
    assert loop.kind == kind and words in loop.reason


def test_a_hard_problem_is_given_up():
    one, other = (
        " + ".join(f"({p * 7919} * i + {p * p} * n) % {p**3} * {p}" for p in primes)
        for primes in ((1009, 2003), (3001, 4001))
    )
    (loop,) = snb.loops(f"def f(a, n):\n for i in range(n): a[{one}] = a[{other}]").explain().loops
    assert loop.kind == "for" and "intricate" in loop.reason


def test_long_conditions_do_not_blow_up():
    either = "i > 0"
    for n in range(40):
        either = f"(i > {n} if {either} else i < n)"
    for test in (" and ".join(f"i > {n}" for n in range(200)), either):
        assert kinds(f"def f(a, n):\n for i in range(n):\n  if {test}: a[0] = 1") == ["for"]


def test_the_iteration_space_of_a_stencil():
    source = (
        "def f(a, n):\n for i in range(1, n):\n  for j in range(n, 0, -1): a[i, j] = a[i - 1, j]"
    )
    compilation = snb.loops(source).explain()
    outer, inner = (loop.label for loop in compilation.loops)
    space = traced(compilation, np.ones((4, 4)), 3)
    points = [point.values for point in space.points if point.loops == (outer, inner)]
    assert points == [(i, j) for i in (1, 2) for j in (3, 2, 1)]
    arrows = [(a.source.values, a.target.values, a.kind, a.carrier) for a in space.arrows]
    assert arrows == [((1, j), (2, j), "flow", outer) for j in (3, 2, 1)]


def test_a_witness_that_takes_the_solvers_last_step_is_still_read():
    function = RandomFunction(4257465727)
    compiled = snb.loops(function.source, parallel_reductions=True)
    assert compiled.explain(*function.arguments(0)).loops[0].kind == "for"


def test_a_witness_names_no_value_that_was_overwritten_before_it_was_read():
    heat = snb.loops(
        "def heat(u, w, n):\n for t in range(n):\n"
        "  for i in range(1, n):\n   w[i] = u[i - 1] + u[i + 1]\n"
        "  for i in range(1, n):\n   u[i] = w[i]"
    )
    assert "reads `u[" in heat.explain().loops[0].reason
    scratch = snb.loops("def f(a, t, n):\n for i in range(n):\n  t[0] = a[i]\n  a[i] = t[0] * 2")
    assert "reads `t[" not in scratch.explain().loops[0].reason
