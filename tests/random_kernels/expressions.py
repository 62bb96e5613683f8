"""The generator's own expression tree. It shares nothing with the compiler's."""

from dataclasses import dataclass

INDICES = "ijkl"
INFIX = ("+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "==", "!=", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Affine:
    """A subscript. `shift` names an integer input."""

    terms: tuple = ()
    offset: int = 0
    shift: str = ""

    @property
    def indices(self):
        return {index for index, _ in self.terms}

    def __str__(self):
        parts = [index if factor == 1 else f"{factor}*{index}" for index, factor in self.terms]
        parts += [self.shift] * bool(self.shift)
        return "+".join(parts + [str(self.offset)] * (bool(self.offset) or not parts))


@dataclass(frozen=True)
class Picked:
    """A subscript that is any integer expression, for a dimension of some `size`.

    Its value tells those of the indices in `digits`.
    """

    expression: Node
    size: int
    digits: tuple = ()
    terms, shift = (), ""

    def __str__(self):
        return str(self.expression)

    @property
    def indices(self):
        nodes = list(self.expression.walk())
        inner = {index for node in nodes for s in node.subscripts for index in s.indices}
        return inner | {node.value for node in nodes if node.kind == "index"}


@dataclass(frozen=True)
class Node:
    """`kind` is read, stored, number, index, len, an operator, or a reduction over `over`.

    A `top` has its index, count and fill as its value. A read may have a `pad`.
    """

    kind: str
    children: tuple = ()
    value: object = None  # a name, or a number
    subscripts: tuple = ()
    over: tuple = ()
    bare: bool = False  # written with no parentheses, or with its sum left implicit
    pad: object = None

    def __str__(self):
        parts = [str(child) for child in self.children]
        if self.kind in ("read", "stored"):
            text = self.value + f"({','.join(map(str, self.subscripts))})" * bool(self.subscripts)
            return text if self.kind == "read" else f"stored({text})"
        if self.kind in ("number", "index"):
            return f"({self.value})" if str(self.value).startswith("-") else str(self.value)
        if self.kind == "len":
            return f"len({self.value})"
        if self.kind == "top":
            return f"top[{self.value[0]}]({parts[0]}, {self.value[1]})"
        if self.over:
            return parts[0] if self.bare else f"{self.kind}[{','.join(self.over)}]({parts[0]})"
        if self.kind in INFIX:
            text = f" {self.kind} ".join(parts)
            return text if self.bare else f"({text})"
        if self.kind in ("neg", "not"):
            return f"({'-' if self.kind == 'neg' else '~'}{parts[0]})"
        return f"({parts[0]})" if self.kind == "group" else f"{self.kind}({', '.join(parts)})"

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()

    def free_subscripts(self):
        """The subscripts that use none of the indices reduced in here."""
        below = [s for child in self.children for s in child.free_subscripts()]
        own = self.subscripts if self.pad is None else ()
        return [s for s in (*own, *below) if not dict(s.terms).keys() & self.over]

    def pins(self, index):
        """Does a subscript that is just this index give its size?"""
        return plain(index) in self.free_subscripts()

    def names(self):
        reads = [node for node in self.walk() if node.kind in ("read", "stored")]
        shifts = {s.shift for node in reads for s in node.subscripts if s.shift}
        picks = (s.expression for node in reads for s in node.subscripts if isinstance(s, Picked))
        return {node.value for node in reads}.union(shifts, *(pick.names() for pick in picks))


@dataclass(frozen=True)
class Statement:
    """For an update other than `+=` and `-=`, `over` has the indices that it reduces."""

    target: Node
    assignment: str
    expression: Node
    over: tuple = ()

    def __str__(self):
        return f"{self.target} {self.assignment} {self.expression}"


def plain(index):
    return Affine(((index, 1),))
