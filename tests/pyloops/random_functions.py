"""Random functions that mix Python's and NumPy's numbers, branches, loops and errors."""

import random

import numpy as np

_LITERALS = ["0", "1", "2", "3", "-1", "-7", "0.0", "0.1", "-2.5", "1.0", "True", "300"]
_OPERATORS = ["+", "+", "-", "*", "*", "/", "//", "%"]
_COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
_FUNCTIONS = ["abs", "math.sqrt", "np.abs", "math.floor", "int", "float", "-", "not "]
_RANGES = ["n", "n", "1, n", "m, n", "n - 1, -1, -1", "0, n, 2", "n, 0, -3", "m, n, k", "min(n, m)"]
_DTYPES = ["f8", "f8", "f4", "f4", "i8", "i4", "u2"]


class RandomFunction:
    def __init__(self, seed):
        self.random = random.Random(seed)
        starts = [f"    {name} = {self.pick(_LITERALS)}" for name in "st"]
        body = self.block([], 3, "    ")
        returned = ", ".join(self.random.sample("sst", 2) + ["u"] * self.chance(0.1))
        self.source = "\n".join(
            [
                "def f(a, b, c, n, m, k, x):",
                *starts,
                "    u = x" if self.chance(0.8) else "    if m: u = x",
                *body,
                f"    return {returned}",
            ]
        )
        self.dtypes = [self.pick(_DTYPES) for _ in range(3)]

    def arguments(self, seed):
        rng = np.random.default_rng(seed)
        size = rng.choice([3, 9, 70])
        arrays = [(rng.integers(-4, 9, size + 3) * rng.choice([1, 0.3])) for _ in range(3)]
        arrays = [(abs(a) if t[0] == "u" else a).astype(t) for a, t in zip(arrays, self.dtypes)]
        n, m, k = rng.choice([0, 1, size, size, size]), rng.integers(0, 4), rng.choice([1, 2, -1])
        return *arrays, int(n), int(m), int(k), float(rng.choice([0, 0.7, -3]))

    def pick(self, choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def element(self, indices):
        index = self.pick(indices * 4 + ["0", "m"])
        return f"{self.pick('aabbc')}[{index}{self.pick(['', '', '', ' + 1', ' // 2', ' % 3'])}]"

    def expression(self, indices, depth):
        if depth == 0 or self.chance(0.25):
            atoms = [self.element(indices)] * 6 + [self.pick(_LITERALS)] * 2 + [*"stuxn", *indices]
            return self.pick(atoms)
        left, right = (self.expression(indices, depth - 1) for _ in range(2))
        forms = [f"({left} {self.pick(_OPERATORS)} {right})"] * 6 + [
            f"{self.pick(['min', 'max', 'np.maximum'])}({left}, {right})",
            f"({left} {self.pick(['and', 'or'])} {right})",
            f"({left} if {self.condition(indices)} else {right})",
            f"({self.pick(_FUNCTIONS)}({left}))",
        ]
        return self.pick(forms)

    def condition(self, indices):
        terms = [self.expression(indices, 0) for _ in range(self.pick([2, 2, 2, 3]))]
        return f" {self.pick(_COMPARISONS)} ".join(terms)

    def block(self, indices, depth, indent):
        count = self.pick([1, 1, 2, 3])
        return [line for _ in range(count) for line in self.statement(indices, depth, indent)]

    def statement(self, indices, depth, indent):
        inner = indent + "    "
        if depth and len(indices) < 2 and self.chance(0.35 if indices else 0.8):
            index = "ij"[len(indices)]
            header = f"{indent}for {index} in range({self.pick(_RANGES + indices)}):"
            return [header, *self.block([*indices, index], depth - 1, inner)]
        if depth and self.chance(0.25):
            lines = [
                f"{indent}if {self.condition(indices)}:",
                *self.block(indices, depth - 1, inner),
            ]
            return lines + [f"{indent}else:", *self.block(indices, depth - 1, inner)] * self.chance(
                0.4
            )
        value, name = self.expression(indices, 2), self.pick("stu")
        operands = ", ".join(self.random.sample([name, value], 2))
        forms = [
            f"{self.element(indices)} {self.pick(['=', '=', '+='])} {value}",
            f"{self.element(indices)} = {value}",
            f"{name} {self.pick(['=', '+=', '+=', '-='])} {value}",
            f"{name} = {self.pick(['min', 'max'])}({operands})",
            f"s, t = t, {value}" if self.chance(0.3) else f"{name} += {self.element(indices)}",
        ]
        return [indent + self.pick(forms)]
