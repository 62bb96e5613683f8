"""What a statement means, computed by NumPy on dense arrays with one axis for each index.

Beside each value runs a bound on its rounding error, which is infinite where a kernel may rightly
differ: `floor` of nearly 1, the sign of 1/0, or NaN against infinity in a sum that was regrouped.
"""

import operator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np

from tests.random_kernels.expressions import INDICES, Node, Picked

FUNCTIONS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "**": np.power,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "not": np.invert,
    "truth": lambda x: np.asarray(x) != 0,
    "relu": lambda x: np.maximum(x, 0),
    "f32": lambda x: _real(x, "f4"),
    "f64": lambda x: _real(x, "f8"),
    "i16": lambda x: _real(x, "i2"),
}
DECLARED = {"f32": np.float32, "f64": np.float64, "c128": np.complex128}
CASTS = ("f32", "f64", "i16", "bool")
COMBINERS = {"sum": "+", "prod": "*", "min": "min", "max": "max", "any": "|", "all": "&"}
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "truth")
TESTS = ("isnan", "isinf", "argmax", "argmin", "top")  # their operands keep their own types
ROUNDED = ("/", "**", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")
ROUNDED += ("log2", "log10")


class Refused(Exception):
    """NumPy raises, so the kernel must."""


class MayBeRefused(Exception):
    """NumPy raises on a value that a kernel has no need to compute."""


@dataclass(frozen=True)
class Value:
    """`absent` marks what surely stands for absent entries, and `perhaps` what may."""

    array: object
    error: object = 0.0
    absent: object = False
    perhaps: object = False
    is_literal: bool = False
    is_computed: bool = False
    met_infinity: bool = False


def is_refused(case):
    """Tries the statements as if every result were dense."""
    known = {name: (operand.array, operand.stored) for name, operand in case.operands.items()}
    try:
        for statement in case.statements:
            known[statement.target.value] = expected(case, statement, known)[0], None
    except Refused, MayBeRefused:
        return True
    return False


def expected(case, statement, known):
    """The result and its error bound. `known` maps names to (array, mask of stored entries)."""
    with np.errstate(all="ignore"):
        try:
            name = statement.target.value
            least = DECLARED.get(case.results.get(name, ("", ""))[1])
            if is_scatter(statement.target.subscripts):
                return _Oracle(case.sizes, known).scatter(statement, least, case)
            value = _Oracle(case.sizes, known).statement(statement, least)
            value = _as_declared(value, case, name)
        except (TypeError, OverflowError) as error:
            raise Refused(error) from error
    axes = [INDICES.index(s.terms[0][0]) for s in statement.target.subscripts]
    shape = [case.sizes[index] if n in axes else 1 for n, index in enumerate(INDICES)]
    order = axes + [n for n in range(len(INDICES)) if n not in axes]
    return tuple(
        np.broadcast_to(array, shape).transpose(order).reshape([shape[n] for n in axes])
        for array in (value.array, value.error)
    )


def is_scatter(subscripts):
    return any(isinstance(subscript, Picked) for subscript in subscripts)


def least_shape(subscripts, sizes, known):
    """The smallest shape that has a place for every value of these subscripts."""
    places = map(_Oracle(sizes, known).places, subscripts)
    return tuple(int(place.max()) + 1 if place.size else 0 for place in places)


def _as_declared(value, case, name):
    operand = case.operands.get(name)
    layout, spelled = (operand.declaration, "") if operand else case.results[name]
    array = np.asarray(value.array)
    if spelled:
        rounded = array.astype(DECLARED[spelled], casting="same_kind")
        return _finished(replace(value, array=rounded), exact=False)
    if array.dtype.kind in "biu" and any(f"fill={word}" in layout for word in ("inf", "-", "nan")):
        return replace(value, array=array.astype(float))
    return value


class _Oracle:
    def __init__(self, sizes, known):
        self.sizes, self.known = sizes, known
        self.grid = dict(zip(INDICES, np.ix_(*(np.arange(sizes[index]) for index in INDICES))))

    def statement(self, statement, least):
        update = statement.assignment[:-1]
        least = None if update in ("|", "&") else least
        is_summed = statement.over and update == "*"
        value = (self.term if is_summed else self.value)(statement.expression, least)
        if statement.over:
            value = self.reduce(update, statement.over, value, may_be_empty=True)
        if update and statement.target.value in self.known:
            return apply(update, self.value(statement.target), value)
        if update:
            FUNCTIONS[update](value.array, value.array)
        return apply("neg", value) if update == "-" else value

    def scatter(self, statement, least, case):
        """The result of `ufunc.at`, and its error bound."""
        target, update = statement.target, statement.assignment[:-1] or "+"
        terms = self.scattered_terms(statement, least, update)
        is_supplied = statement.assignment != "=" and target.value in self.known
        old = self.known[target.value][0] if is_supplied else terms.array[:0].ravel()
        dtype = FUNCTIONS[update](np.ravel(old)[:0], terms.array.ravel()[:0]).dtype
        dtype = _as_declared(Value(np.empty(0, dtype)), case, target.value).array.dtype
        shape, fill = case.scattered.get(target.value, (old.shape, None))
        result = old.astype(dtype) if is_supplied else np.full(shape, _identity(update, dtype))
        *places, array, errors = np.broadcast_arrays(
            *map(self.places, target.subscripts), terms.array, terms.error
        )
        at, array = tuple(places), array.astype(dtype)
        sizes, error, counts = _finite(np.abs(result)), np.zeros(shape), np.zeros(shape)
        FUNCTIONS[update].at(result, at, array)
        for total, parts in (error, errors), (counts, 1), (sizes, _finite(np.abs(array))):
            np.add.at(total, at, parts)
        if fill is not None:
            result[counts == 0] = fill
        if dtype.kind in "fc" and update in "+-*":
            if update == "*":
                sizes, error = (
                    _finite(np.abs(result)),
                    np.where((error > 0) | (counts > 12), np.inf, 0),
                )
            error = np.where(np.isnan(result), np.inf, error + 64 * np.finfo(dtype).eps * sizes)
        finished = _finished(Value(result, error), exact=True)
        return finished.array, finished.error

    def scattered_terms(self, statement, least, update):
        """A scatter's terms. They are widened like a sum's, unless no two can collide."""
        subscripts = statement.target.subscripts
        told = {i for s in subscripts for i in (s.digits if isinstance(s, Picked) else s.indices)}
        is_summed = update in "+-*" and any(s.indices - told for s in subscripts)
        is_wide = update == "*" and statement.over or is_summed
        terms = (self.term if is_wide else self.value)(statement.expression, least)
        if statement.over:
            terms = self.reduce(update, statement.over, terms, may_be_empty=True)
        if is_summed:
            terms = _converted(terms, np.add.reduce(np.ravel(terms.array)[:0]).dtype)
        return terms

    def places(self, subscript):
        if isinstance(subscript, Picked):
            return self.value(subscript.expression).array.astype(int)
        start = subscript.offset + (self.known[subscript.shift][0] if subscript.shift else 0)
        moves = sum(factor * self.grid[index] for index, factor in subscript.terms)
        return moves + np.full((1,) * len(INDICES), start)

    def value(self, node: Node, least=None):
        """`least` is the result's declared type, in which narrower numbers are computed."""
        return _at_least(self.plain_value(node, least), least)

    def plain_value(self, node, least):
        if node.kind == "number":
            return Value(node.value, is_literal=True, met_infinity=node.value == np.inf)
        if node.kind == "len":
            return Value(self.sizes[node.value], perhaps=True)
        if node.kind == "index":
            return Value(self.grid[node.value])
        if node.kind in ("read", "stored"):
            return self.read(node)
        if node.kind in ("sum", "prod"):
            return self.reduce(COMBINERS[node.kind], node.over, self.term(*node.children, least))
        if node.kind == "mean":
            return self.mean(node, least)
        if node.kind == "top":
            return self.top(self.value(*node.children), *node.value, bool(node.children[0].over))
        if node.kind in ("argmax", "argmin"):
            return self.place(node.kind, node.over, self.value(*node.children))
        arguments = [
            self.value(child, least if _is_number(node, place) else None)
            for place, child in enumerate(node.children)
        ]
        if node.over:
            body = apply("truth", *arguments) if node.kind in ("any", "all") else arguments[0]
            return self.reduce(COMBINERS[node.kind], node.over, body)
        result = _operation(node.kind, arguments)
        if node.kind in COMPARISONS and any(part.kind == "index" for part in node.walk()):
            return replace(result, perhaps=np.ones(np.shape(result.array), bool))  # a condition
        return result

    def mean(self, node, least):
        (body,), count = node.children, np.prod([self.sizes[index] for index in node.over])
        terms = self.polynomial(body, least)[1]
        if np.asarray(terms.array).dtype.kind not in "fc":
            terms = replace(terms, array=np.asarray(terms.array, float))
        return apply("/", self.reduce("+", node.over, terms), Value(int(count), is_literal=True))

    def place(self, name, over, body):
        """NumPy's `argmax` or `argmin`, with the indices `over` laid out as one axis."""
        extents = [self.sizes[index] if index in over else 1 for index in INDICES]
        if not all(extents):
            raise Refused("the place of an empty minimum or maximum")
        axes = [INDICES.index(index) for index in over]

        def flat(array):
            moved = np.moveaxis(array, axes, range(-len(axes), 0))
            return moved.reshape(*moved.shape[: -len(axes)], np.prod(extents))

        terms, errors, _ = map(flat, np.broadcast_arrays(body.array, body.error, np.empty(extents)))
        found = getattr(np, name)(terms, -1, keepdims=True)
        best, slack = (np.take_along_axis(each, found, -1) for each in (terms, errors))
        is_close = (errors + slack > 0) & ~(np.abs(terms.real * 1.0 - best.real) > errors + slack)
        error = np.where((is_close & (np.arange(terms.shape[-1]) != found)).any(-1), np.inf, 0)
        found, error = (np.expand_dims(each, axes) for each in (found[..., 0], error))
        return Value(found, error, False, np.ones(found.shape, bool), is_computed=True)

    def top(self, body, along, most, fill, is_sum):
        """Keeps each stored entry that fewer than `most` others beat."""
        axis = INDICES.index(along)
        terms, errors, absent = np.broadcast_arrays(body.array, body.error, body.perhaps)
        rivals = np.zeros(terms.shape, int)
        for number in range(terms.shape[axis]):
            rival, is_absent = (np.take(each, [number], axis) for each in (terms, absent))
            holds, loses = (rival >= terms) | (rival != rival), (terms >= rival) | (terms != terms)
            rivals += ~is_absent & holds & (~loses | (number < self.grid[along]))
        # A sum with no terms competes as 0 if it would be dense, which depends on the formats.
        has_room = (terms.real > 0).sum(axis, keepdims=True) < most
        is_in_doubt = errors.astype(bool) | (is_sum & absent & has_room)
        error = np.where(is_in_doubt.any(axis, keepdims=True), np.inf, np.zeros(terms.shape))
        absent = absent | (rivals >= most)
        array = np.where(absent, terms.dtype.type(fill), terms)
        return replace(body, array=array, error=error, absent=absent, perhaps=absent)

    def term(self, node, least):
        """The term of a sum. If it multiplies narrow integers, they do not wrap."""
        if not _uses(node, "*", "**"):
            return self.value(node, least)
        usual, wide = self.polynomial(node, least)
        dtype = np.add.reduce(np.ravel(usual.array)[:0]).dtype
        dtype = np.int64 if _uses(node, "-", "neg") else dtype
        return _converted(wide, dtype) if _is_narrow(usual) else wide

    def polynomial(self, node, least):
        """The value as NumPy has it, and with 64 bits for each narrow integer."""
        if not _arithmetic(node):
            return (self.value(node, least),) * 2
        pairs = [
            self.polynomial(child, least) if _is_number(node, place) else (self.value(child),) * 2
            for place, child in enumerate(node.children)
        ]
        usual = _operation(node.kind, [pair[0] for pair in pairs])
        if node.kind == "group" or usual.array.dtype == bool:
            return pairs[0] if node.kind == "group" else (_at_least(usual, least),) * 2
        dtype = np.int64 if _is_narrow(usual) else usual.array.dtype
        arguments = [
            _converted(wide, dtype) if _is_narrow(plain) and _is_number(node, place) else wide
            for place, (plain, wide) in enumerate(pairs)
        ]
        return _at_least(usual, least), _at_least(_operation(node.kind, arguments), least)

    def read(self, node):
        array, stored = self.known[node.value]
        if not node.subscripts:
            return Value(array, perhaps=True, met_infinity=bool(np.isinf(array)))
        places = tuple(map(self.places, node.subscripts))
        if node.pad is not None:
            array, stored, places = _with_boundary(array, stored, places, *node.pad)
        absent = np.False_ if stored is None else ~stored[places]
        values = np.full(array[places].shape, ~absent) if node.kind == "stored" else array[places]
        return Value(values, 0.0, absent, absent, met_infinity=np.isinf(values).any())

    def reduce(self, name, over, body, may_be_empty=False):
        axes = tuple(INDICES.index(index) for index in over)
        extents = [self.sizes[index] if index in over else 1 for index in INDICES]
        parts = body.array, body.error, body.perhaps, np.empty(extents)
        terms, errors, perhaps, _ = np.broadcast_arrays(*parts)
        start = {}
        if name in ("min", "max") and not all(extents):
            if not may_be_empty:
                raise Refused("an empty minimum or maximum")
            start["initial"] = _extremes(terms.dtype)[name == "min"]
        array = FUNCTIONS[name].reduce(terms, axes, keepdims=True, **start)
        error = errors.sum(axes, keepdims=True)
        if array.dtype.kind in "fc":
            is_exact = _is_short(terms).all(axes, keepdims=True) & (error == 0)
            sizes, eps = np.abs(terms), 8 * np.finfo(array.dtype).eps
            if name == "+":
                error = error + np.where(
                    is_exact, 0, eps * 8 * _finite(sizes).sum(axes, keepdims=True)
                )
            if name == "*":
                spread = np.prod(sizes + errors, axes, keepdims=True) - np.prod(
                    sizes * np.float64(1), axes, keepdims=True
                )
                error = np.where(error == 0, 0, np.abs(spread)) + eps * 8 * _finite(np.abs(array))
                # In another order, a partial product may overflow or vanish.
                scale = np.abs(_finite(np.log2(sizes))).sum(axes, keepdims=True)
                error = np.where(scale > np.finfo(array.dtype).maxexp - 8, np.inf, error)
            error = np.where(np.isnan(array) & body.met_infinity, np.inf, error)
        fixes, value = _annihilation(name, 0, terms, array.dtype)
        fixes = np.broadcast_to(fixes, terms.shape)
        if name in "+*" and array.dtype.kind in "fc":
            is_sure, may = (
                (fixes & mask).any(axes, keepdims=True) for mask in (body.absent, perhaps)
            )
            error = np.where(may & np.isnan(array), np.inf, error)
            if name == "*":
                array, error = np.where(is_sure, value, array), np.where(is_sure, 0, error)
        perhaps = perhaps.all(axes, keepdims=True) | (fixes & perhaps).any(axes, keepdims=True)
        result = Value(array, error, False, perhaps, False, True, body.met_infinity)
        return _finished(result, exact=True)


def _with_boundary(array, stored, places, pad, fill):
    """The array after `np.pad`, with its stored entries, and the places in it."""
    width = max(int(np.abs(place).max(initial=0)) for place in places) + 1
    mode = {"mode": pad} if pad in ("wrap", "edge") else {"constant_values": pad}
    if stored is not None:
        is_entry = not (pad == fill or (pad != pad and fill != fill))
        stored = np.pad(
            stored, width, **(mode if "mode" in mode else {"constant_values": is_entry})
        )
    return np.pad(array, width, **mode), stored, tuple(place + width for place in places)


def _operation(kind, arguments):
    if kind == "sigmoid":
        (x,), one = arguments, Value(1, is_literal=True)
        x = replace(x, array=np.asarray(x.array, apply("exp", x).array.dtype))
        return apply("/", one, apply("+", one, apply("exp", apply("neg", x))))
    return arguments[0] if kind == "group" else apply({"bool": "truth"}.get(kind, kind), *arguments)


def _is_number(node, place):
    """Is this operand arithmetic's, and not a condition, a string of bits or what a cast takes?"""
    others = (*COMPARISONS, *CASTS, *TESTS, "&", "|", "^", "not", "any", "all")
    return node.kind not in others and (node.kind, place) != ("where", 0)


def _arithmetic(node):
    """The operands that belong to the same term of a sum."""
    return [child for n, child in enumerate(node.children) if _is_number(node, n) and not node.over]


def _uses(node, *kinds):
    return node.kind in kinds or any(_uses(child, *kinds) for child in _arithmetic(node))


def _is_narrow(value):
    dtype = getattr(value.array, "dtype", np.dtype(float))
    return dtype.kind in "iu" and dtype.itemsize < 8


def _at_least(value, least):
    if least is None or not hasattr(value.array, "dtype"):
        return value
    dtype = value.array.dtype
    least = np.dtype(least if dtype.kind == "c" else np.finfo(least).dtype)
    is_wider = least.itemsize > dtype.itemsize and np.can_cast(dtype, least)
    return _converted(value, least) if is_wider else value


def _converted(value, dtype):
    return replace(value, array=value.array.astype(dtype))


def _real(array, dtype):
    return np.asarray(np.real(array)).astype(dtype)


def apply(name, *arguments):
    arrays = [argument.array for argument in arguments]
    array = _call(name, arrays)
    met_infinity = any(argument.met_infinity for argument in arguments)
    if name == "where":
        return _choice(array, met_infinity, *arguments)
    error = _spread(name, arguments, array)
    absent, perhaps = (
        reduce(operator.and_, (getattr(a, mask) | a.is_literal for a in arguments))
        for mask in ("absent", "perhaps")
    )
    for position, argument in enumerate(arguments):
        if len(arguments) == 2 and np.ndim(argument.perhaps):
            fixes, value = _annihilation(name, position, np.asarray(argument.array), array.dtype)
            is_sure, may = fixes & argument.absent, fixes & argument.perhaps
            if name in "+-" and _may_cancel(name, argument, arguments[1 - position]):
                is_sure = False
            error = np.where(is_sure, 0, np.where(may & (array != value), np.inf, error))
            array = np.where(is_sure, value, array).astype(array.dtype)
            absent, perhaps = absent | is_sure, perhaps | may
    is_rounded = name in ROUNDED or (array.dtype.kind == "c" or np.iscomplexobj(arrays[0]))
    result = Value(array, error, absent, perhaps, False, True, met_infinity)
    return _finished(result, exact=_is_short(array) & (not is_rounded or array == 0))


def _call(name, arrays):
    function = FUNCTIONS.get(name) or getattr(np, name)
    if name == "where":  # np.where would let a Python integer wrap
        dtype = np.result_type(*arrays[1:])
        arrays = [arrays[0], *(np.asarray(x, dtype) for x in arrays[1:])]
    try:
        result = np.asarray(function(*arrays))
    except ValueError as error:
        raise MayBeRefused(error) from error
    if name == "**" and result.dtype.kind == "i" and np.any(np.asarray(arrays[1]) < 0):
        raise MayBeRefused("a negative power of no integers")
    return function(arrays[0].astype(np.float32)) if result.dtype == np.float16 else result


def _choice(array, met_infinity, condition, then, otherwise):
    truth = apply("truth", condition)
    error = np.where(truth.error > 0, np.inf, np.where(truth.array, then.error, otherwise.error))
    absent, perhaps = (
        np.where(truth.array, *(getattr(a, mask) | a.is_literal for a in (then, otherwise)))
        for mask in ("absent", "perhaps")
    )
    result = Value(array, error, absent & condition.absent, perhaps, False, True, met_infinity)
    return _finished(result, exact=_is_short(array))


def _annihilation(name, position, array, dtype):
    """Where this argument would fix the result if it were absent, and at what value."""
    if name in ("*", "&") or (name in ("/", "//", "%") and position == 0):
        return array == 0, dtype.type(0)
    if name in ("+", "-") and dtype.kind == "f":
        return np.isinf(array), array * (-1.0 if name == "-" and position else 1.0)
    if name in ("+", "|", "min", "max") and dtype.kind in "biu":
        lowest, highest = _extremes(dtype)
        value = lowest if name == "min" else ~dtype.type(0) if name == "|" else highest
        return (array == value) & (name != "+" or dtype.kind == "b"), value
    return False, dtype.type(0)


def _may_cancel(name, first, second):
    """Could the two fills be infinities that make NaN? Then neither annihilates."""
    if not np.ndim(second.perhaps):
        return False
    fills = [np.broadcast_arrays(v.array, v.absent) for v in (first, second)]
    fills = [array[absent][:1] for array, absent in fills]
    return not all(map(len, fills)) or np.isnan(FUNCTIONS[name](*(f * 1.0 for f in fills))).any()


def _spread(name, arguments, array):
    """How far the arguments' errors can move the result."""
    errors = [argument.error for argument in arguments]
    arrays = [np.asarray(argument.array) for argument in arguments]
    total = sum(errors)
    if name in COMPARISONS:
        gap = np.abs(arrays[0].real * 1.0 - (0 if name == "truth" else arrays[1].real))
        return np.where((total > 0) & ~(gap > total), np.inf, 0)
    spread = np.where(np.isinf(total), np.inf, np.zeros(array.shape))
    if np.any(total) and array.dtype.kind in "fc":
        steps = (1, -1, 1j, -1j) if any(map(np.iscomplexobj, arrays)) else (1, -1)
        for signs in product(steps, repeat=len(arguments)):
            moved = _call(name, [x + sign * e for x, sign, e in zip(arrays, signs, errors)])
            is_same = (total == 0) | (moved == array) | (np.isnan(moved) & np.isnan(array))
            spread = np.maximum(spread, np.where(is_same, 0, 2 * np.abs(moved - array)))
    return np.where(_is_ill_defined(name, arguments, arrays), np.inf, spread)


def _is_ill_defined(name, arguments, arrays):
    """At a pole or a branch cut, where the sign of a computed zero decides."""
    if name in ("/", "//", "%", "**"):
        at = int(name != "**")
        is_pole = (np.abs(arrays[at]) <= arguments[at].error) & arguments[at].is_computed
        if is_pole.any() or not any(map(np.iscomplexobj, arrays)):
            return is_pole | (
                _is_on_cut(arguments[0]) & (name == "**") & any(map(np.iscomplexobj, arrays))
            )
    has_cut = name in ("sqrt", "log", "log1p", "log2", "log10", "**") and any(
        map(np.iscomplexobj, arrays)
    )
    return has_cut & _is_on_cut(arguments[0])


def _is_on_cut(value):
    return (np.abs(np.imag(value.array)) <= value.error) & (np.real(value.array) < 0)


def _finished(value, exact):
    array, error = value.array, np.where(np.isnan(value.error), np.inf, value.error)
    if array.dtype.kind not in "fc":
        return replace(value, error=np.where(error > 0, np.inf, 0))
    limits = np.finfo(array.dtype)
    error = error + np.where(exact, 0, 16 * limits.eps * _finite(np.abs(array)) + limits.tiny)
    is_lost = (error > 1e-2 * (1 + _finite(np.abs(array)))) | (
        _finite(np.abs(array)) > limits.max / 1e4
    )
    if array.dtype.kind == "c":  # libraries disagree on which parts become NaN
        is_lost = is_lost | ~np.isfinite(array)
    met_infinity = value.met_infinity or bool(np.isinf(array).any())
    return replace(value, error=np.where(is_lost, np.inf, error), met_infinity=met_infinity)


def _is_short(array):
    """Has it so few digits that arithmetic on it is exact?"""
    return ~np.isfinite(array) | ((np.round(array * 64.0) == array * 64.0) & (np.abs(array) < 1024))


def _finite(array):
    return np.where(np.isfinite(array), array, 0).astype(float)


def _identity(update, dtype):
    if update in ("min", "max"):
        return _extremes(dtype)[update == "min"]
    return ~dtype.type(0) if update == "&" else dtype.type(update == "*")


def _extremes(dtype):
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)
    if dtype.kind == "b":
        return np.False_, np.True_
    highest = dtype.type(complex(np.inf, np.inf) if dtype.kind == "c" else np.inf)
    return -highest, highest
