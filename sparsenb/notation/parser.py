"""A recursive-descent parser for one statement. Operators bind as they do in Python."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from sparsenb.notation.program import Statement
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tokens import Token, tokenize
from sparsenb.notation.tree import (
    Access,
    Apply,
    Computed,
    Expr,
    Extent,
    Literal,
    Present,
    Reduce,
    Top,
    is_apply,
)
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.operators import ATOM, COMPARISON, OPERATORS, POWER, UNARY
from sparsenb.support.promotion import DTYPES
from sparsenb.support.source import MAX_NESTING, MAX_RANK, Span
from sparsenb.support.stack import recursive

MAX_HEIGHT = 400  # `a + b + c + ...` is as tall as it is long

_BINARY = {op.spelling: op for op in OPERATORS.values() if op.arity == 2 and op.precedence < ATOM}
_PREFIX = {op.spelling: op for op in OPERATORS.values() if op.precedence == UNARY}
FUNCTIONS = {op.spelling: op for op in OPERATORS.values() if op.precedence == ATOM and op.arity}
REDUCTIONS = {op.reduction: op for op in OPERATORS.values() if op.reduction not in ("", "run")}
UPDATES = {
    f"{OPERATORS[name].spelling}=": name
    for name in ("add", "sub", "mul", "min", "max", "or", "and")
}
_CONSTANTS = {"inf": float("inf"), "True": True, "False": False}
WORDS = {*FUNCTIONS, *REDUCTIONS, *_CONSTANTS, "stored", "top", "len"}
# These calls are accesses if a tensor has that name, and the brackets can be its subscripts.
SOFT_CALLS = {
    *DTYPES,
    *("log2", "log10", "round", "isnan", "isinf", "sigmoid", "relu", "tan", "sinh", "cosh"),
    *("complex", "fmod", "left_shift", "right_shift", "arctan2", "copysign"),
}
RESERVED = WORDS - SOFT_CALLS - {"argmin", "argmax", "mean", "top", "xor"}
_AFTER_AN_OPERAND = {
    "if": "Write `where(condition, a, b)`.",
    "and": "Write `&`, with each comparison in parentheses.",
    "or": "Write `|`, with each comparison in parentheses.",
    "[": "Subscripts share one pair of brackets, as in `A[i,j]`.",
    "(": "Products need a `*`, and a reduction is written `sum[j](…)`.",
}
_CLOSER = {"(": ")", "[": "]"}


def parse_statement(line: Span, integers: Collection[str], tensors: Collection[str]) -> Statement:
    """Parses one statement.

    `integers` are the integer inputs, which subscripts may use. `tensors` are names that are known
    to be tensors, so that `u8(i)` is an access and not a cast.
    """
    return _Parser(line, integers, tensors).statement()


def parse_sizes(text: str) -> tuple[Subscript, ...]:
    """Parses a shape such as `[n, 2*n + 1]`, in which every name is an integer input."""
    items = _Parser(Span(text, 0, len(text)), (), ()).bracketed()
    if not items or any(_coefficients(item) is None for item in items):
        message = "a size must be a number, an integer input, or a sum of their multiples."
        raise SparseError(message, hint="For example `[n, 2*n + 1]`.")
    return tuple(_to_subscript(item, [access.name for access in item.accesses]) for item in items)


def starts_with_let(tokens: Sequence[Token]) -> bool:
    """Whether a statement opens with the keyword. In `let(i) = …` or `let max= …` it is a name."""
    if tokens[0].text != "let" or tokens[1].kind != "name":
        return False
    return tokens[1].text + tokens[2].text not in UPDATES


class _Parser:
    """Reads one statement's tokens from left to right, with a method for each grammar rule."""

    def __init__(self, line: Span, integers: Collection[str], tensors: Collection[str]) -> None:
        self.line = line
        self.integers = integers
        self.tensors = tensors
        self.tokens = tokenize(line)
        self.place = 0
        self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.place]

    def take(self) -> Token:
        self.place += 1
        return self.tokens[self.place - 1]

    def expected(self, what: str, hint: str = "") -> SparseError:
        return SparseError(f"Expected {what}, but found {self.next}.", self.next.span, hint)

    def since(self, start: Span) -> Span:
        return start.through(self.tokens[self.place - 1].span)

    def statement(self) -> Statement:
        is_let = starts_with_let(self.tokens)
        self.place += is_let
        if self.next.kind != "name" or self.next.text in _CONSTANTS:
            raise self.expected("the result's name", "A statement reads `y(i) = A(i,j) * x(j)`.")
        target = self.access(self.take())
        update = self.assignment()
        expression = self.expression()
        if self.next.kind != "end":
            usual = "Products need a `*`." if self.next.kind != "symbol" else ""
            hint = _AFTER_AN_OPERAND.get(self.next.text, usual)
            raise self.expected("an operator or the end of the line", hint)
        return Statement(target, update, expression, self.line, is_let)

    def assignment(self) -> str | None:
        spelling = self.take().text if self.next.text in ("min", "max") else ""
        spelling += self.next.text
        if spelling != "=" and spelling not in UPDATES:
            raise self.expected("`=`", f"The updates are {', '.join(UPDATES)}.")
        self.take()
        return UPDATES.get(spelling)

    def expression(self, weakest: int = COMPARISON) -> Expr:
        """Parses by precedence climbing all that binds at least as tightly as `weakest`."""
        left = self.operand()
        while (operator := _BINARY.get(self.next.text)) and operator.precedence >= weakest:
            self.take()
            if operator.precedence == POWER:  # binds to the right, and admits `2 ** -x`
                right = self.nested(lambda: self.expression(UNARY))
            else:
                right = self.expression(operator.precedence + 1)
            left = Apply(operator.name, (left, right), span=left.span.through(right.span))
            if left.height > MAX_HEIGHT:
                message = f"This expression chains more than {MAX_HEIGHT} operators."
                raise SparseError(message, right.span, "Split it into several statements.")
            following = _BINARY.get(self.next.text)
            if following and following.precedence == operator.precedence == COMPARISON:
                hint = "Parenthesise each one, as in `(a < b) & (b < c)`."
                raise SparseError("Comparisons do not chain.", self.next.span, hint)
        return left

    @recursive
    def nested[T](self, parse: Callable[[], T], limit: int = MAX_NESTING) -> T:
        self.depth += 1
        if self.depth > limit:
            message = f"This expression is nested more than {MAX_NESTING} deep."
            raise SparseError(message, self.next.span, "Split it into several statements.")
        parsed = parse()
        self.depth -= 1
        return parsed

    def operand(self) -> Expr:
        """Parses a parenthesis, a signed operand, a number or a name."""
        first = self.next
        if first.text == "(":
            return Apply("group", (self.only("a parenthesis"),), span=self.since(first.span))
        if first.text in _PREFIX or first.text == "+":
            self.take()
            inner = self.nested(lambda: self.expression(UNARY))
            if first.text == "+":
                return inner
            return Apply(_PREFIX[first.text].name, (inner,), span=self.since(first.span))
        if first.kind == "number":
            return Literal(_number(self.take()), span=first.span)
        if first.kind == "name":
            return replace(self.named(self.take()), span=self.since(first.span))
        hint = "To go on over several lines, use parentheses." if first.kind == "end" else ""
        raise self.expected("a tensor, a number or `(`", hint)

    def named(self, name: Token) -> Expr:
        """Parses what starts with a name: a constant, a reduction, a call, a cast or an access."""
        if name.text in _CONSTANTS:
            return Literal(_CONSTANTS[name.text])
        if name.text in WORDS and self.next.text == "[" and self.is_over_indices(name):
            return self.top(name) if name.text == "top" else self.reduction(name)
        if name.text in SOFT_CALLS and self.next.text == "(":
            return self.call_or_access(name)
        if name.text in FUNCTIONS and self.next.text == "(":
            return self.call(name, self.bracketed())
        if name.text == "stored" and self.next.text == "(":
            operand = self.only("`stored`")
            if not isinstance(operand, Access) or not operand.subscripts:
                message = "`stored` takes one access, as in `stored(A(i,j))`."
                raise SparseError(message, operand.span)
            return Present(operand)
        if name.text == "len" and self.next.text == "(":
            operand = self.only("`len`")
            if not isinstance(operand, Access) or operand.subscripts:
                hint = "For the length of `x(i)`, write `len(i)`."
                raise SparseError("`len` takes one index.", operand.span, hint)
            return Extent(Index(operand.name))
        return self.access(name)

    def is_over_indices(self, name: Token) -> bool:
        """Whether the `[` that follows opens a word's indices. `mean[j]` alone is an access."""
        if name.text in RESERVED:
            return name.text in REDUCTIONS
        after = (b.text for a, b in pairwise(self.tokens[self.place :]) if a.text == "]")
        return name.text not in SOFT_CALLS and next(after, "") == "("

    def call_or_access(self, name: Token) -> Expr:
        """Parses `u8(…)`: as a call, unless `u8` is a tensor that the argument can subscript."""
        items = self.bracketed()
        arity = FUNCTIONS[name.text].arity if name.text in FUNCTIONS else 1
        if len(items) != arity or (name.text in self.tensors and not _reads_a_tensor(items)):
            return self.subscripted(name, items)
        if name.text in FUNCTIONS:
            return self.call(name, items)
        return Apply("cast", tuple(items), dtype=DTYPES[name.text], explicit=True)

    def call(self, name: Token, arguments: list[Expr]) -> Expr:
        function = FUNCTIONS[name.text]
        if len(arguments) != function.arity:
            plural = "s" if function.arity > 1 else ""
            raise SparseError(
                f"{name} takes {function.arity} argument{plural}, not {len(arguments)}.",
                self.since(name.span),
                f"To reduce over an index, write `{name.text}[j](…)`." * bool(function.reduction),
            )
        return Apply(function.name, tuple(arguments))

    def reduction(self, name: Token) -> Expr:
        over = [_to_subscript(item, self.integers).plain for item in self.bracketed()]
        if not over or None in over or len(set(over)) < len(over):
            message = f"{name} needs different indices to run over, as in `{name.text}[j,k](…)`."
            raise SparseError(message, self.since(name.span))
        if self.next.text != "(":
            raise self.expected(f"`(` and the expression that {name} reduces")
        operator = REDUCTIONS[name.text].name
        body = self.only(str(name))
        if operator in ("and", "or"):  # `all` and `any` test truth, where `&=` works on bits
            body = Apply("truth", (body,), span=body.span)
        return Reduce(operator, tuple(filter(None, over)), body)

    def top(self, name: Token) -> Expr:
        along = [_to_subscript(item, self.integers).plain for item in self.bracketed()]
        arguments = self.bracketed()
        if len(along) != 1 or along[0] is None or len(arguments) != 2:
            message = "`top` takes one index, an expression and a count."
            raise SparseError(message, self.since(name.span), "Write `top[j](A(i,j), 10)`.")
        return Top(along[0], *arguments)

    def access(self, name: Token) -> Access:
        # An access is a leaf, so its subscripts are not one more level of nesting.
        items = self.bracketed(MAX_NESTING + 1) if self.next.text in _CLOSER else []
        return self.subscripted(name, items)

    def subscripted(self, name: Token, items: list[Expr]) -> Access:
        span = self.since(name.span)
        if name.text in (*REDUCTIONS, "top") and self.lacks_indices(name, items, span):
            raise SparseError(f"{name} needs its indices.", span, f"Write `{name.text}[j](…)`.")
        if name.text in SOFT_CALLS and _reads_a_tensor(items) and name.text not in self.tensors:
            verb = "casts" if name.text in DTYPES else "takes"
            raise SparseError(f"{name} {verb} one value, as in `{name.text}(x(i))`.", span)
        if len(items) > MAX_RANK:
            raise SparseError(f"{name} has {len(items)} subscripts; the limit is {MAX_RANK}.", span)
        subscripts = tuple(self.subscript(name, axis, item) for axis, item in enumerate(items))
        return Access(name.text, subscripts, span=span)

    def lacks_indices(self, name: Token, items: list[Expr], span: Span) -> bool:
        """Whether this is `mean(A(i,j))` for `mean[j](A(i,j))`, and not a gather from `mean`.

        In a gather such as `x(i) - mean(label(i))`, each index is also used outside it.
        """
        if name.text in self.tensors or not _reads_a_tensor(items):
            return False
        outside = {t.text for t in self.tokens if not span.start <= t.span.start < span.end}
        is_gather = all(index.name in outside for item in items for index in item.indices)
        return name.text in RESERVED or not is_gather or (name.text == "top" and len(items) == 2)

    def subscript(self, tensor: Token, axis: int, item: Expr) -> Subscript:
        """An affine subscript if the item is one, and otherwise a computed one."""
        if _coefficients(item) is not None:
            return _to_subscript(item, self.integers)
        if _is_fractional(item):
            hint = did_you_mean(tensor.text, FUNCTIONS) if _reads_a_tensor([item]) else ""
            message = f"{tensor} is not a function, and a subscript must be an integer."
            raise SparseError(
                message, item.span, hint or "Divide with `//`, or cast with `i64(…)`."
            )
        index = Index(f"{tensor.text}.{axis}")
        computed = Computed(item, index, tensor.text, axis, span=item.span)
        return Subscript(computed=computed, span=item.span)

    def only(self, holder: str) -> Expr:
        start, items = self.next.span, self.bracketed()
        if len(items) != 1:
            message = f"Expected one expression in {holder}, but found {len(items)}."
            raise SparseError(message, self.since(start))
        return items[0]

    def bracketed(self, limit: int = MAX_NESTING) -> list[Expr]:
        """Parses a list of expressions in round or square brackets."""
        closer, items = _CLOSER[self.take().text], list[Expr]()
        while self.next.text != closer:
            if items and self.next.text != ",":
                raise self.expected(f"`,` or `{closer}`")
            if items:
                self.take()
            items.append(self.nested(self.expression, limit))
        self.take()
        return items


def _reads_a_tensor(items: list[Expr]) -> bool:
    return any(access.subscripts for item in items for access in item.accesses)


def _number(token: Token) -> int | float | complex:
    if token.text.endswith("j"):
        return complex(token.text)
    if not token.text.replace("_", "").isdigit():
        return float(token.text)
    if len(token.text) > 300:
        raise SparseError("This integer is too large for any type.", token.span)
    return int(token.text)


def _is_fractional(node: Expr) -> bool:
    """Whether an expression is a float, whatever its operands are."""
    if is_apply(node, "group", "neg", "add", "sub", "mul", "floordiv", "mod"):
        return any(map(_is_fractional, node.children))
    return is_apply(node, "div") or (isinstance(node, Literal) and not isinstance(node.value, int))


_CONSTANT = ""  # the key of the constant among the coefficients


def _to_subscript(node: Expr, integers: Collection[str]) -> Subscript:
    """Reads a parsed expression as an affine subscript."""
    coefficients = _coefficients(node)
    if coefficients is None:
        raise SparseError("Expected an index here.", node.span)
    if any(abs(number) >= 2**62 for number in coefficients.values()):
        raise SparseError("This subscript is too large for any array.", node.span)
    offset = coefficients.pop(_CONSTANT, 0)
    named = [(name, factor) for name, factor in coefficients.items() if factor]
    terms = tuple((Index(name), factor) for name, factor in named if name not in integers)
    inputs = tuple(term for term in named if term[0] in integers)
    return Subscript(terms, inputs, offset, span=node.span)


def _coefficients(node: Expr) -> dict[str, int] | None:
    """The multiple of each name in an expression, and its constant term. None if not affine."""
    if not is_apply(node, "group", "neg", "add", "sub", "mul") and node.children:
        return None
    found = [_coefficients(child) for child in node.children]
    sides = [side for side in found if side is not None]
    match node:
        case Literal(value) if type(value) is int:
            return {_CONSTANT: value}
        case Access(name, ()):
            return {name: 1}
        case _ if sides != found:
            return None
        case Apply("group" | "neg"):
            return _scaled(sides[0], -1 if node.operator == "neg" else 1)
        case Apply("add" | "sub"):
            total, sign = sides[0], 1 if node.operator == "add" else -1
            for name, factor in sides[1].items():
                total[name] = total.get(name, 0) + sign * factor
            return total
        case Apply("mul"):
            for constant, other in (sides, sides[::-1]):
                if set(constant) == {_CONSTANT}:
                    return _scaled(other, constant[_CONSTANT])
    return None


def _scaled(coefficients: dict[str, int], scale: int) -> dict[str, int]:
    return {name: factor * scale for name, factor in coefficients.items()}
