"""Draws kernels over the whole notation, with their options and inputs.

`draw_case(seed)` always gives the same case, and `kernel_cases()` is its hypothesis strategy.
Some cases are errors in NumPy too, and some orders and tiles do not suit the storage.
"""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import count
from random import Random

import numpy as np
from hypothesis import strategies

import sparsenb as snb
from sparsenb.planning.options import STRATEGIES, VECTORIZATIONS
from tests.random_kernels import oracle
from tests.random_kernels.expressions import INDICES, Affine, Node, Picked, Statement, plain
from tests.random_kernels.indexing import draw_pick, draw_scattered
from tests.random_kernels.operands import Operand, draw_layout, draw_scalar, draw_tensor

INTEGERS = ["?", "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
FLOATS = ["f4", "f8", "f8"]
FAMILIES = [["f8"], ["f8"], ["f4"], FLOATS, INTEGERS, ["?"], ["i8"], INTEGERS + 3 * FLOATS]
FAMILIES += [[*FLOATS, "c8", "c16", "i4"]]
FUNCTIONS = ["abs", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "floor", "ceil"]
FUNCTIONS += ["sign", "conj", "real", "imag", "neg", "neg", "neg", "abs"]
FUNCTIONS += ["log2", "log10", "round", "isnan", "isinf", "sigmoid", "relu"]
BINARY = [*"+++--*****/%", "//", "**", "min", "max", "==", "!=", "<", "<=", ">", ">="]
REDUCTIONS = ["sum", "sum", "sum", "sum", "prod", "min", "max", "any", "all"]
REDUCTIONS += ["argmax", "argmin", "mean"]
INDEXED = 0.3  # the share of cases that have gathers and scatters
ASSIGNMENTS = [*["="] * 12, "+=", "+=", "-=", "*=", "min=", "max="]


@dataclass(frozen=True)
class Case:
    seed: int
    statements: tuple
    operands: dict
    results: dict  # the declaration of each result that has one
    sizes: dict
    options: dict
    scattered: dict  # for each result of a scatter, its shape and any fill that it names

    @property
    def names(self):
        return {name for s in self.statements for name in s.target.names() | s.expression.names()}

    @property
    def source(self):
        declared = {name: operand.declaration for name, operand in self.operands.items()}
        declared |= {name: " ".join(filter(None, parts)) for name, parts in self.results.items()}
        lines = [
            f"{name}: {text}" for name, text in declared.items() if text and name in self.names
        ]
        return "\n".join([*lines, *map(str, self.statements)])

    @property
    def inputs(self):
        return {name: self.operands[name].value for name in self.operands if name in self.names}

    def kernel(self):
        return snb.kernel(self.source, **self.options)

    def __repr__(self):
        inputs = (f"{name} = {value!r:.300}" for name, value in self.inputs.items())
        return "\n".join([f"seed {self.seed}, {self.sizes}, {self.options}", self.source, *inputs])


def kernel_cases():
    return strategies.integers(0, 2**32).map(draw_case)


def draw_case(seed):
    random = Random(seed)
    may_be_refused = random.random() < 0.1
    while True:
        case = Generator(random).case(seed)
        if may_be_refused or not oracle.is_refused(case):
            return case


def draw_options(random, indices):
    options = {
        "strategy": random.choice([*STRATEGIES, *["auto"] * 4]),
        "vectorize": random.choice([*VECTORIZATIONS, *["auto"] * 3]),
        "threads": random.choice([1, 2, 3]),
    }
    if indices and random.random() < 0.15:
        options["order"] = random.sample(indices, random.randint(1, len(indices)))
    if indices and random.random() < 0.12:
        tiled = random.sample(indices, random.randint(1, len(indices)))
        options["tile"] = {index: random.choice([0, 1, 2, 3, 16]) for index in tiled}
    return options


class Generator:
    def __init__(self, random):
        self.random = random
        self.rng = np.random.default_rng(bits := random.getrandbits(32))
        self.dtypes = random.choice(FAMILIES)
        self.bitwise = set(self.dtypes) <= set(INTEGERS)
        self.specials = random.choice([[], [], [], [np.nan], [np.nan, np.inf, -np.inf]])
        self.fills = random.choice([[], [], [], [], [np.inf], [0, 0, 1, np.inf, -np.inf, np.nan]])
        pool = random.choices([0, 1, 1, *[2, 3, 4, 4, 5, 6, 6] * 3], k=random.choice([1, 2, 4]))
        self.sizes = {index: random.choice(pool) for index in INDICES}
        if self.chance(0.25):
            self.sizes[random.choice(INDICES[:3])] = random.randint(33, 70)
        self.is_affine = self.chance(0.3) and all(self.sizes.values())
        self.operands, self.results, self.shapes, self.numbers = {}, {}, {}, count()
        self.is_indexed, self.scattered = bits < INDEXED * 2**32, {}

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, indices, *counts):
        return tuple(self.random.sample(indices, min(len(indices), self.random.choice(counts))))

    def case(self, seed):
        statements = tuple(self.statement() for _ in range(self.random.choice([1, 1, 1, 1, 2, 3])))
        nodes = [node for s in statements for node in (s.target, *s.expression.walk())]
        used = {index for node in nodes for s in node.subscripts for index, _ in s.terms}
        options = draw_options(self.random, sorted(used))
        return Case(
            seed, statements, self.operands, self.results, self.sizes, options, self.scattered
        )

    def statement(self):
        free = self.some(INDICES[:3], 0, 1, 1, 2, 2, 2, 3)
        assignment = self.random.choice(ASSIGNMENTS + ["|=", "&="] * self.bitwise)
        if assignment in ("=", "+=", "-="):
            over, expression = (), self.terms(free)
        else:
            over = self.some([index for index in INDICES if index not in free], 0, 1, 1, 2)
            expression = self.expression(free + over, self.random.choice([0, 1, 2]))
        expression = self.pinned(expression, free + over)
        is_scatter = free and self.is_indexed and self.chance(0.5)
        target = (
            draw_scattered(self, free, assignment) if is_scatter else self.target(free, assignment)
        )
        return Statement(target, assignment, expression, over)

    def target(self, free, assignment):
        shape = tuple(self.sizes[index] for index in free)
        known = [n for n, s in self.shapes.items() if s == shape and n not in self.scattered]
        if known and self.chance(0.1 if assignment == "=" else 0.4):
            name = self.random.choice(known)
        elif assignment != "=" and self.chance(0.6):
            name = self.new_operand(shape)
        else:
            name = f"R{next(self.numbers)}"
            self.shapes[name] = shape
            layout = draw_layout(self.random, shape, self.fills).spelling if shape else ""
            layout = self.random.choice(["", "", "dense", layout, layout])
            dtype = self.random.choice(["f32", "f64", "c128"]) if self.chance(0.1) else ""
            self.results[name] = layout, dtype
        return Node("read", value=name, subscripts=tuple(map(plain, free)))

    def pinned(self, node, indices):
        """The node, combined with an access that gives a size to the indices that have none."""
        loose = [index for index in indices if not node.pins(index)]
        if not loose:
            return node
        operator = self.random.choice("**+")
        return Node(operator, (Node("group", (node,)), self.read(loose)), bare=False)

    def terms(self, free, nested=True):
        """A sum of terms, some of them with implicit sums."""
        terms = [self.term(free, nested) for _ in range(self.random.choice([1, 1, 1, 2, 2, 3]))]
        return reduce(lambda a, b: Node(self.random.choice("++-"), (a, b), bare=True), terms)

    def term(self, free, nested):
        if self.chance(0.5):
            return self.expression(free, self.random.choice([1, 1, 2, 2, 3] if nested else [0, 1]))
        if nested and self.chance(0.15):
            factors = self.access(free), Node("group", (self.terms(free, nested=False),))
            return Node("*", factors, bare=True)
        if self.is_affine and free and self.chance(0.4):
            return self.convolution(free)
        summed = self.some([index for index in INDICES if index not in free], 1, 1, 2)
        factors = [self.access(free + summed) for _ in range(self.random.choice([1, 2, 2, 3]))]
        if loose := [index for index in summed if not any(f.pins(index) for f in factors)]:
            factors.append(self.read([*loose, *self.some(free, 0, 1)]))
        if self.chance(0.2):
            factors.append(Node(self.random.choice(FUNCTIONS[:15]), (self.access(free + summed),)))
        if self.chance(0.1) and (unused := [i for i in INDICES if i not in free + summed]):
            pair = (self.read([unused[0], self.random.choice(s)]) for s in (free or summed, summed))
            factors.append(Node("sum", (Node("*", tuple(pair)),), over=(unused[0],)))
        self.random.shuffle(factors)
        product = reduce(lambda a, b: Node("*", (a, b), bare=True), factors)
        if self.chance(0.15):
            product = Node("/", (product, self.access(free + summed)), bare=True)
        return Node("sum", (product,), over=summed, bare=True)

    def convolution(self, free):
        windows = self.some([index for index in INDICES if index not in free], 1, 2)[: len(free)]
        sliding = [
            Affine(((i, self.random.choice([1, 1, 2])), (k, 1))) for i, k in zip(free, windows)
        ]
        image = self.read([*sliding, *free[len(windows) :]])
        return Node("sum", (Node("*", (image, self.read(windows)), bare=True),), over=windows)

    def expression(self, scope, depth):
        if scope and self.chance(0.05):
            return self.top(scope, depth)
        if depth == 0:
            return self.access(scope) if self.chance(0.9) else self.other_leaf(scope)
        kind = self.random.choices(["binary", "function", "where", "reduce"], [6, 2, 1, 2.5])[0]
        if kind == "reduce":
            unused = [index for index in INDICES if index not in scope]
            over = self.some(unused if unused and self.chance(0.85) else INDICES, 1, 1, 1, 2)
            body = self.expression(tuple(dict.fromkeys(over + scope)), depth - 1)
            return Node(self.random.choice(REDUCTIONS), (self.pinned(body, over),), over=over)
        first = self.expression(scope, depth - 1)
        if kind == "function":
            casts = ["f32", "f64", "bool"] + ["i16"] * (self.dtypes in (["?"], ["i8"]))
            return Node(
                self.random.choice(FUNCTIONS + casts + ["not"] * 6 * self.bitwise), (first,)
            )
        operator = self.random.choice(BINARY + [*"&&||^"] * 2 * self.bitwise)
        others = [self.argument(scope, depth) for _ in range(2 if kind == "where" else 1)]
        arguments = self.random.sample([first, *others], len(others) + 1)
        return Node("where" if kind == "where" else operator, tuple(arguments))

    def top(self, scope, depth):
        """Of a new operand, or of a product of two, so that its entries are beyond doubt."""
        own = self.some(scope, 1, 2, 2, 3)
        summed = self.some([index for index in INDICES if index not in scope], 0, 1)
        along, most = self.random.choice(own), self.random.choice([0, 1, 1, 2, 2, 3, 9])
        if not depth:
            body = self.fresh(own)
            return Node("top", (body,), (along, most, self.operands[body.value].fill))
        fills, self.fills = self.fills, []
        factors = self.fresh(own[:-1] + summed or own), self.fresh(summed + own[-1:])
        self.fills, body = fills, Node("*", factors)
        return Node(
            "top", (Node("sum", (body,), over=summed) if summed else body,), (along, most, 0)
        )

    def fresh(self, indices):
        """A read of an operand that no other node has."""
        name = self.new_operand(tuple(self.sizes[index] for index in indices))
        del self.shapes[name]
        return Node("read", value=name, subscripts=tuple(map(plain, indices)))

    def argument(self, scope, depth):
        if self.chance(0.75):
            return self.expression(scope, self.random.randrange(depth))
        if self.chance(0.3):
            return Node("read", value=self.new_operand(()))
        numbers = [0, 0, 1, 2, 3, -1] + [0.0, 0.5, -1.5, np.inf, 300] * (not self.bitwise)
        return Node("number", value=self.random.choice(numbers + [2j] * ("c8" in self.dtypes)))

    def other_leaf(self, scope):
        if scope and self.is_indexed and self.chance(0.3):
            return Node("len", value=self.random.choice(scope))
        if scope and self.chance(0.5):
            return Node("index", value=self.random.choice(scope))
        return replace(self.access(scope), kind="stored")

    def padded(self, scope):
        """A read of a new operand that has a boundary. Other reads give its indices their sizes."""
        subscripts = []
        for index in self.some(scope, 1, 2, 2, 3):
            terms = {self.random.choice(scope): 1} if self.chance(0.25) else {}
            terms[index] = self.random.choice([1, 1, 1, 1, 2, -1])
            subscripts.append(Affine(tuple(terms.items()), self.random.choice([0, 1, -1, -2, 9])))
        sizes = (self.sizes[s.terms[-1][0]] + self.random.choice([0, 0, -1, 2]) for s in subscripts)
        name = self.new_operand(tuple(max(size, 1) for size in sizes))
        del self.shapes[name]
        operand = self.operands[name]
        pad = self.random.choice(["wrap", "edge", operand.fill, operand.fill, 1])
        operand.declaration += f" pad={pad}"
        return Node("read", value=name, subscripts=tuple(subscripts), pad=(pad, operand.fill))

    def access(self, scope):
        if scope and self.chance(0.06):
            return self.padded(scope)
        items = list(self.some(scope, 1, 2, 2, 2, 2, 3))
        if items and len(items) < 3 and self.chance(0.08):
            items.append(self.random.choice(items))
        if not items or (len(items) < 3 and self.chance(0.06)):
            items.insert(
                self.random.randint(0, len(items)), Affine(offset=self.random.randrange(3))
            )
        if self.is_affine and isinstance(items[0], str) and self.chance(0.5):
            items[0] = self.affine(items[0], scope)
            self.random.shuffle(items)
        if scope and self.is_indexed:
            for place, item in enumerate(items):
                own = [item] if isinstance(item, str) and self.chance(0.7) else scope
                items[place] = draw_pick(self, own) if self.chance(0.25) else item
        return self.read(items)

    def affine(self, index, scope):
        terms, offset = [(index, self.random.choice([1, 1, 2, 3, -1]))], self.random.randrange(3)
        if terms[0][1] < 0:
            offset += self.sizes[index]
        if (other := self.random.choice(scope)) != index and self.chance(0.4):
            terms.append((other, 1))
        shift = ""
        if self.chance(0.2):
            shift, value = f"n{next(self.numbers)}", self.random.randrange(3)
            self.operands[shift] = Operand(value, value, declaration="int")
        return Affine(tuple(terms), offset, shift)

    def read(self, items):
        subscripts = tuple(plain(item) if isinstance(item, str) else item for item in items)
        shape = tuple(map(self.room_for, subscripts))
        known = [name for name, other in self.shapes.items() if other == shape]
        name = self.random.choice(known) if known and self.chance(0.4) else self.new_operand(shape)
        return Node("read", value=name, subscripts=subscripts)

    def room_for(self, subscript):
        if isinstance(subscript, Picked):
            return subscript.size
        if len(subscript.terms) == 1 and subscript == plain(subscript.terms[0][0]):
            return self.sizes[subscript.terms[0][0]]
        shift = self.operands[subscript.shift].value if subscript.shift else 0
        reach = sum(max(0, factor) * (self.sizes[index] - 1) for index, factor in subscript.terms)
        return reach + subscript.offset + shift + self.random.choice([1, 1, 2, 4])

    def new_operand(self, shape):
        name, dtype = f"T{next(self.numbers)}", self.random.choice(self.dtypes)
        self.shapes[name] = shape
        self.operands[name] = (
            draw_tensor(self.random, self.rng, shape, dtype, self.specials, self.fills)
            if shape
            else draw_scalar(self.random, self.rng, dtype, self.specials)
        )
        return name
