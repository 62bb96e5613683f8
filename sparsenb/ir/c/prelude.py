"""The top of a C file: its headers, and the small helpers that its functions turn out to need.

A helper stands wherever C's own operator would be undefined or would differ from NumPy's. Signed
integers wrap, a shift may pass the width, and `min` and `max` keep a NaN.
"""

from string import Template

import numpy as np

from sparsenb.ir.c.syntax import number, string, suffix, type_name
from sparsenb.ir.types import I32, I64, Scalar
from sparsenb.support.operators import OPERATORS

_HEADERS = """\
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>"""

_FIXED = {
    "omp": """\
#ifdef _OPENMP
#include <omp.h>
#else /* The pragmas are ignored, and one thread does everything. */
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#define omp_get_max_threads() 1
#define omp_get_thread_num() 0
#endif""",
    "REQUIRE": """\
/* Unless the condition holds, notes its message and skips to the label. */
#define REQUIRE(condition, message, label) \\
    do { if (!(condition)) { error = message; goto label; } } while (0)""",
    "zeros": """\
/* A new array, or NULL. It has one spare element, which a merge may read. */
static void *zeros(int64_t count, size_t size)
{
    return (uint64_t)count < PTRDIFF_MAX / size ? calloc((size_t)count + 1, size) : NULL;
}""",
    "any_error": """\
/* Each thread keeps its own error, since it may not leave a parallel loop. */
#pragma omp declare reduction(any_error : const char * : omp_out = omp_out ? omp_out : omp_in) \\
    initializer(omp_priv = NULL)""",
}

# Each helper's operands and result, by its name and the kinds of type that it serves.
# $T is the type, $U an unsigned one that C will not promote, and $F the functions' suffix.
_HELPERS = {
    ("add", "iu"): ("a b", "($T)(($U)a + ($U)b)"),
    ("sub", "iu"): ("a b", "($T)(($U)a - ($U)b)"),
    ("mul", "iu"): ("a b", "($T)(($U)a * ($U)b)"),
    ("neg", "iu"): ("a", "($T)(0 - ($U)a)"),
    ("shl", "iu"): ("a b", "($U)b < $BITS ? ($T)(($U)a << b) : 0"),
    ("shr", "u"): ("a b", "b < $BITS ? a >> b : 0"),
    ("shr", "i"): ("a b", "a >> (($U)b < $BITS ? b : $BITS - 1)"),
    ("min", "iu"): ("a b", "a < b ? a : b"),
    ("max", "iu"): ("a b", "a > b ? a : b"),
    ("min", "f"): ("a b", "a < b || a != a ? a : b"),
    ("max", "f"): ("a b", "a > b || a != a ? a : b"),
    ("popcount", "iu"): ("a", "__builtin_popcountll((uint${BITS}_t)a)"),
    ("trailing_zeros", "iu"): ("a", "a ? __builtin_ctzll(a) : $BITS"),
    ("mul", "c"): (
        "a b",
        "$CMPLX(creal$F(a) * creal$F(b) - cimag$F(a) * cimag$F(b),\n"
        "                 creal$F(a) * cimag$F(b) + cimag$F(a) * creal$F(b))",
    ),
}
# A float that is out of range gives what x86 and NumPy do.
_FROM_FLOAT = {
    "i32": "a > -0x1p31 && a < 0x1p31 ? (int32_t)a : INT32_MIN",
    "i64": "a > -0x1p63 && a < 0x1p63 ? (int64_t)a : INT64_MIN",
    "u64": "a >= 0 && a < 0x1p64 ? (uint64_t)a : (uint64_t)to_i64(a)",
}
_PLACE = """\
/* An extreme and its place. Of equal values the first wins, and NaN wins over any number. */
typedef struct { $T value; int64_t place; } ${NAME}_pair;

static inline ${NAME}_pair $NAME(${NAME}_pair a, ${NAME}_pair b)
{
    bool a_holds = a.value $SIGN b.value$A_NAN, b_holds = b.value $SIGN a.value$B_NAN;
    return a_holds && (!b_holds || a.place <= b.place) ? a : b;
}

#pragma omp declare reduction($NAME : ${NAME}_pair : omp_out = $NAME(omp_out, omp_in)) \\
    initializer(omp_priv = omp_orig)"""


class Prelude:
    """Collects definitions, each once, in the order in which they are first asked for."""

    def __init__(self) -> None:
        self._definitions: dict[str, str] = {}

    def define(self, name: str, text: str) -> str:
        self._definitions.setdefault(name, text)
        return name

    def use(self, name: str) -> str:
        return self.define(name, _FIXED[name])

    def check(self, condition: str, message: str, label: str) -> str:
        """The statement that notes the message and goes to the label, unless a condition holds."""
        return f"{self.use('REQUIRE')}({condition}, {string(message)}, {label});"

    def helper(self, name: str, type: Scalar) -> str:
        """The name of the function that does the operation `name` on a type."""
        operands, result = next(v for (n, k), v in _HELPERS.items() if n == name and type.kind in k)
        size, own = type.dtype.itemsize, type_name(type)
        is_single = type.name == "c64"
        words = {"T": own, "U": f"uint{max(32, 8 * size)}_t", "BITS": 8 * size}
        words |= {"F": "f" * is_single, "CMPLX": "CMPLX" + "F" * is_single}
        parameters = ", ".join(f"{own} {operand}" for operand in operands.split())
        return self._inline(name, type, parameters, Template(result).substitute(words))

    def from_float(self, type: Scalar) -> tuple[str, Scalar]:
        """The function that converts a float towards an integer type, and the type it gives."""
        if type.name == "u64":
            self.from_float(I64)
        else:
            type = I64 if type.dtype.itemsize == 8 or type.name == "u32" else I32
        return self._inline("to", type, "double a", _FROM_FLOAT[type.name]), type

    def reduction(self, kind: str, type: Scalar) -> str:
        """Declares an OpenMP reduction by the helper for `kind`, and returns its name."""
        name = self.helper(kind, type)
        neutral = number(np.asarray(OPERATORS[kind].identity(type.dtype), type.dtype)[()])
        combiner = f"{name} : {type_name(type)} : omp_out = {name}(omp_out, omp_in)"
        pragma = f"#pragma omp declare reduction({combiner}) \\\n"
        self.define(f"reduction {name}", f"{pragma}    initializer(omp_priv = {neutral})")
        return name

    def place_reduction(self, kind: str, type: Scalar) -> str:
        """Declares `argmax` or `argmin` on pairs, as a function and a reduction of one name."""
        name = f"{kind}_{suffix(type)}"
        words = {"NAME": name, "T": type_name(type), "SIGN": ">=" if kind == "argmax" else "<="}
        for side in "ab":
            words[f"{side.upper()}_NAN"] = f" || isnan({side}.value)" * (type.kind == "f")
        return self.define(name, Template(_PLACE).substitute(words))

    def _inline(self, name: str, type: Scalar, parameters: str, result: str) -> str:
        name = f"{name}_{suffix(type)}"
        head = f"static inline {type_name(type)} {name}({parameters})"
        return self.define(name, f"{head}\n{{\n    return {result};\n}}")

    def text(self, code: str) -> str:
        """What must stand before `code`."""
        # Types come first, since a caller needs those.
        parts = sorted(self._definitions.values(), key=lambda text: not text.startswith("typedef"))
        is_complex = any(word in part for part in (code, *parts) for word in ("complex", "CMPLX"))
        return "\n\n".join(["#include <complex.h>\n" * is_complex + _HEADERS, *parts])
