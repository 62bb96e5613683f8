"""What each scalar operation of `arith`, `math` and `complex` computes.

Each is a formula in NumPy's operators. An `Algebra` says what a formula builds: index notation for
a tensor function, and IR for a function of loops.

Integers are signless. They are kept in signed types, and an operation that reads one as unsigned
casts it there and back.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from sparsenb.importer.tree import I1, Elements, MlirType, Operation, TypedNumber
from sparsenb.support.promotion import DTYPES


class Algebra[V](Protocol):
    def apply(self, operator: str, arguments: Sequence[V]) -> V:
        """An operator of the table on arguments of one type."""

    def cast(self, value: V, dtype: np.dtype) -> V:
        """NumPy's `astype`."""

    def constant(self, number: np.generic) -> V: ...

    def dtype(self, value: V) -> np.dtype: ...


def _infix(operator: str) -> Callable[[Signless, Any], Signless]:
    return lambda left, right: left.op(operator, right)


@dataclass(frozen=True, eq=False)
class Signless:
    """A value of some algebra, with Python's operators."""

    algebra: Algebra[Any]
    value: Any

    @property
    def dtype(self) -> np.dtype:
        return self.algebra.dtype(self.value)

    def op(self, operator: str, *others: Any) -> Signless:
        arguments = [self.value, *(self.like(other).value for other in others)]
        return Signless(self.algebra, self.algebra.apply(operator, arguments))

    def like(self, other: Any) -> Signless:
        """`other`, which takes this value's type if it is a Python number."""
        if isinstance(other, Signless):
            return other
        return Signless(self.algebra, self.algebra.constant(self.dtype.type(other)))

    def to(self, dtype: np.dtype) -> Signless:
        is_same = dtype == self.dtype
        return self if is_same else Signless(self.algebra, self.algebra.cast(self.value, dtype))

    def choose(self, then: Signless, otherwise: Any) -> Signless:
        return self.op("select", then, then.like(otherwise))

    @property
    def signed(self) -> Signless:
        """The bits as a signed number. An `i1` that is set is -1."""
        return self.to(DTYPES["i8"]).op("neg") if self.dtype.kind == "b" else self

    @property
    def unsigned(self) -> Signless:
        return self.to(np.dtype(f"u{self.dtype.itemsize}"))

    def truncated(self, dtype: np.dtype) -> Signless:
        """The low bits."""
        is_one_bit = dtype.kind == "b" and self.dtype.kind != "b"
        return (self & 1).op("ne", 0) if is_one_bit else self.to(dtype)

    __add__, __sub__, __mul__, __truediv__ = map(_infix, ("add", "sub", "mul", "div"))
    __floordiv__, __mod__ = map(_infix, ("floordiv", "mod"))
    __and__, __or__, __xor__ = map(_infix, ("and", "or", "xor"))


type Definition = Callable[..., Signless]


class ScalarOperation(NamedTuple):
    """`takes` has a letter for each operand: b for `i1`, i for any integer, f, c, or * for any.

    `gives` says how the result's type follows: "same", "truth", "part" or "complex". For a cast it
    is a letter, and the formula gets the result's type as its last argument.
    """

    takes: str
    gives: str
    formula: Definition

    def build[V](self, algebra: Algebra[V], operands: Sequence[V], result: np.dtype) -> V:
        """The result, for operands that are known to suit it."""
        target = [result] * (len(self.gives) == 1)
        return self.formula(*(Signless(algebra, operand) for operand in operands), *target).value


SCALARS: dict[str, ScalarOperation] = {}


def _table(dialect: str, takes: str, gives: str, /, **rows: str | Definition) -> None:
    """Adds operations. A string stands for the operator of that name."""
    for name, row in rows.items():
        SCALARS[f"{dialect}.{name}"] = ScalarOperation(takes, gives, _operator(row))


def _operator(row: str | Definition) -> Definition:
    return (lambda first, *others: first.op(row, *others)) if isinstance(row, str) else row


def _on(view: str, row: str | Definition) -> Definition:
    """The same on integers that are read as "signed" or as "unsigned"."""
    return lambda *operands: _operator(row)(*(getattr(x, view) for x in operands))


def _signed(row: str | Definition) -> Definition:
    return lambda *operands: _on("signed", row)(*operands).truncated(operands[0].dtype)


def _unsigned(row: str | Definition) -> Definition:
    return lambda *operands: _on("unsigned", row)(*operands).truncated(operands[0].dtype)


def _ring(name: str, on_bits: str) -> Definition:
    return lambda a, b: a.op(on_bits if a.dtype.kind == "b" else name, b)


def _is_nan(x: Signless) -> Signless:
    return x.op("isnan")


def _ignoring_nan(name: str) -> Definition:
    return lambda a, b: _is_nan(a).choose(b, _is_nan(b).choose(a, a.op(name, b)))


def _ceiling_quotient(a: Signless, b: Signless) -> Signless:
    return a // b + (a % b).op("ne", 0).to(a.dtype)


def _truncate(x: Signless) -> Signless:
    return x.op("abs").op("floor").op("copysign", x)


def _round_half_away(x: Signless) -> Signless:
    size = x.op("abs")
    whole = size.op("floor")
    return (whole + (size - whole).op("ge", 0.5).to(x.dtype)).op("copysign", x)


def _integer_power(base: Signless, exponent: Signless) -> Signless:
    """A negative power is 0, except of 1 and -1."""
    power = base.op("pow", exponent.op("abs").op("max", 0))
    return (exponent.op("ge", 0) | base.op("abs").op("eq", 1)).choose(power, 0)


def _same_names(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


_table("arith", "ff", "same", addf="add", subf="sub", mulf="mul", divf="div", remf="rem")
_table("arith", "ff", "same", minimumf="min", maximumf="max")
_table("arith", "ff", "same", minnumf=_ignoring_nan("min"), maxnumf=_ignoring_nan("max"))
_table("arith", "f", "same", negf="neg")
_table(
    "arith",
    "ii",
    "same",
    addi=_ring("add", "xor"),
    subi=_ring("sub", "xor"),
    muli=_ring("mul", "and"),
    andi="and",
    ori="or",
    xori="xor",
    divsi=_signed(lambda a, b: (a - a.op("rem", b)) // b),
    divui=_unsigned("floordiv"),
    floordivsi=_signed("floordiv"),
    ceildivsi=_signed(_ceiling_quotient),
    ceildivui=_unsigned(_ceiling_quotient),
    remsi=_signed("rem"),
    remui=_unsigned("mod"),
    minsi=_signed("min"),
    maxsi=_signed("max"),
    minui=_unsigned("min"),
    maxui=_unsigned("max"),
    shli=_signed("shl"),
    shrsi=_signed("shr"),
    shrui=_unsigned("shr"),
)
_table("arith", "b**", "same", select="select")

_table("arith", "f", "f", extf=Signless.to, truncf=Signless.to)
_table("arith", "i", "f", sitofp=lambda x, t: x.signed.to(t), uitofp=lambda x, t: x.unsigned.to(t))
_table(
    "arith",
    "f",
    "i",
    fptosi=Signless.to,
    fptoui=lambda x, t: x.to(np.dtype(f"u{t.itemsize}")).to(t),
)
_table(
    "arith",
    "i",
    "i",
    trunci=Signless.truncated,
    extsi=lambda x, t: x.signed.to(t),
    extui=lambda x, t: (x if x.dtype.kind == "b" else x.unsigned).to(t),
    index_cast=lambda x, t: x.signed.truncated(t),
    index_castui=lambda x, t: x.unsigned.truncated(t),
)

_FUNCTIONS = _same_names("sqrt exp expm1 log log1p sin cos tan tanh")
_table("math", "f", "same", **_FUNCTIONS, **_same_names("floor ceil sinh cosh log2 log10"))
_table(
    "math",
    "f",
    "same",
    absf="abs",
    rsqrt=lambda x: x.like(1) / x.op("sqrt"),
    exp2=lambda x: x.like(2).op("pow", x),
    atan=lambda x: x.op("atan2", 1),
    trunc=_truncate,
    round=_round_half_away,
    roundeven="round",
)
_table("math", "ff", "same", powf="pow", atan2="atan2", copysign="copysign")
_table("math", "fi", "same", fpowi=lambda x, n: x.op("pow", n.signed.to(x.dtype)))
_table("math", "fff", "same", fma=lambda a, b, c: a * b + c)
_table("math", "i", "same", absi=_signed("abs"))
_table("math", "ii", "same", ipowi=_signed(_integer_power))
_table(
    "math",
    "f",
    "truth",
    isnan="isnan",
    isinf="isinf",
    isfinite=lambda x: x.op("abs").op("lt", math.inf),
)

_table("complex", "cc", "same", **_same_names("add sub mul div pow"))
_table("complex", "c", "same", **_FUNCTIONS, **_same_names("neg conj sign"))
_table("complex", "c", "same", rsqrt=lambda z: z.like(1) / z.op("sqrt"))
_table("complex", "c", "part", abs="abs", re="real", im="imag")
_table("complex", "c", "part", angle=lambda z: z.op("imag").op("atan2", z.op("real")))
_table("complex", "cc", "truth", eq="eq", neq="ne")
_table("complex", "ff", "complex", create="complex")


def _not(formula: Definition) -> Definition:
    return lambda a, b: formula(a, b).op("not")


def _differ(a: Signless, b: Signless) -> Signless:
    return a.op("lt", b) | a.op("gt", b)


def _unordered(a: Signless, b: Signless) -> Signless:
    return _is_nan(a) | _is_nan(b)


def _always(a: Signless, b: Signless) -> Signless:
    return Signless(a.algebra, a.algebra.constant(np.True_))


# In MLIR's order, which numbers them. An unordered comparison of floats is also true on NaN.
_COMPARISONS: dict[str, dict[str, Definition]] = {
    "arith.cmpi": {
        **{name: _operator(name) for name in ("eq", "ne")},
        **{f"s{name}": _on("signed", name) for name in ("lt", "le", "gt", "ge")},
        **{f"u{name}": _on("unsigned", name) for name in ("lt", "le", "gt", "ge")},
    },
    "arith.cmpf": {
        "false": _not(_always),
        **{f"o{name}": _operator(name) for name in ("eq", "gt", "ge", "lt", "le")},
        "one": _differ,
        "ord": _not(_unordered),
        "ueq": _not(_differ),
        "ugt": _not(_operator("le")),
        "uge": _not(_operator("lt")),
        "ult": _not(_operator("ge")),
        "ule": _not(_operator("gt")),
        "une": _operator("ne"),
        "uno": _unordered,
        "true": _always,
    },
}
PREDICATES = {name: tuple(formulas) for name, formulas in _COMPARISONS.items()}
_table("arith", "ii", "truth", cmpi="eq")
_table("arith", "ff", "truth", cmpf="eq")

CONSTANTS = ("arith.constant", "complex.constant")


def _predicate(op: Operation) -> str:
    """A comparison's predicate, such as "slt"."""
    names, number = PREDICATES[op.name], op.attribute("predicate", TypedNumber).value
    if number not in range(len(names)):
        raise op.error(f"has no predicate number {number}")
    return names[int(number)]


def constant_value(op: Operation) -> np.generic:
    """The number that one of `CONSTANTS` gives, or has in every element."""
    op.check(operands=0, results=1)
    type = op.results[0].type
    dtype = type.element.dtype(op.span)
    match op.attributes.get("value"):
        case bool(truth) if type == I1:
            return np.bool_(truth)
        case TypedNumber(number, written) if written == type:
            return dtype.type(number)
        case (TypedNumber(real), TypedNumber(imaginary)) if dtype.kind == "c":
            with np.errstate(over="ignore"):
                return dtype.type(complex(real, imaginary))
        case Elements(written, values, None) if written == type:
            if values.ndim:
                raise op.unsupported("with several values")
            return values[()]
    raise op.error(f"needs a value of the type `{type}`")


def compute[V](algebra: Algebra[V], op: Operation, operands: Sequence[V]) -> V:
    """The result of one of `SCALARS`. On tensors or vectors, it is that of each element."""
    check_scalar(op)
    row = SCALARS[op.name]
    if op.name in _COMPARISONS:
        row = row._replace(formula=_COMPARISONS[op.name][_predicate(op)])
    return row.build(algebra, operands, op.results[0].type.element.dtype(op.span))


_KINDS = {"b": "b", "i": "bi", "f": "f", "c": "c", "*": "biufc"}
_KIND_NAMES = {"b": "`i1`", "i": "a signless integer", "f": "a float", "c": "a complex number"}


def check_scalar(op: Operation) -> None:
    """Checks the types of the operands and the result of one of `SCALARS`."""
    takes, gives, _ = SCALARS[op.name]
    op.check(operands=len(takes), results=1)
    types, result = [value.type for value in op.operands], op.results[0].type
    for letter, type in zip(takes + gives * (len(gives) == 1), [*types, result]):
        if type.element.dtype(op.span).kind not in _KINDS[letter]:
            raise op.error(f"needs {_KIND_NAMES[letter]}, not `{type}`")
    alike = types[1:] if takes == "b**" else types[:1] if takes == "fi" else types
    if len(set(alike)) > 1:
        raise op.error(f"needs operands of one type, not `{alike[0]}` and `{alike[-1]}`")
    name = alike[0].element.name
    expected = {"same": name, "truth": "i1", "part": name[8:-1], "complex": f"complex<{name}>"}
    is_misshapen = any(_shape(type) != _shape(result) for type in alike)
    if is_misshapen or result.element.name != expected.get(gives, result.element.name):
        raise op.error(f"cannot make `{result}` from `{alike[0]}`")


def _shape(type: MlirType) -> tuple[int | None, ...] | None:
    return getattr(type, "shape", None)
