"""Prints a user's loops in MLIR's affine dialect, and in `scf` and `memref` where that cannot."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from sparsenb.analysis.affine.linear import Linear
from sparsenb.analysis.affine.nests import Nests
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.listing import Listing
from sparsenb.ir.mlir.operations import arith_name
from sparsenb.ir.mlir.printer import MlirPrinter
from sparsenb.ir.mlir.syntax import type_text, types_text
from sparsenb.ir.opcodes import PURE
from sparsenb.ir.types import I64, INDEX

# MLIR's verifier takes no integer minimum, maximum or xor here, and nothing complex.
_REDUCIBLE = {"f": ("add", "mul", "min", "max"), "c": ()}
_REDUCIBLE_INTEGERS = ("add", "mul", "and", "or")
_MAX_DEPTH = 4
_MAX_CHOICES = 16


def print_affine(function: Function, large: Collection[str] = (), wraps: bool = False) -> Listing:
    """Prints twice: the first time shows which arithmetic the affine expressions absorb."""
    nests = Nests(function, large, wraps)
    draft = _AffinePrinter(nests, hidden=())
    draft.print_module([function])
    return _AffinePrinter(nests, draft.absorbed(function)).print_module([function])


class _AffinePrinter(MlirPrinter):
    def __init__(self, nests: Nests, hidden: Collection[Op]) -> None:
        super().__init__()
        self.maps = AffineMaps(nests)
        self.hidden = hidden
        self.needed: set[Value] = set()
        self.in_pure_op = False

    def name(self, value: Value) -> str:
        if not self.in_pure_op:
            self.needed.add(value)
        return super().name(value)

    def absorbed(self, function: Function) -> set[Op]:
        """The pure operations whose results no printed line needs."""
        hidden = set()
        for op in reversed([op for op in function.walk() if op.name in PURE]):
            if op.result in self.needed:
                self.needed.update(op.operands)
            else:
                hidden.add(op)
        return hidden

    def print_op(self, op: Op) -> None:
        if op not in self.hidden:
            self.in_pure_op = op.name in PURE
            super().print_op(op)
            self.in_pure_op = False

    def expressions(self, values: Sequence[Value]) -> str | None:
        """With dimensions and symbols in place, as accesses and parallel loops take them."""
        if not all(self.maps.expression(value, str) for value in values):
            return None

        def spell(value: Value) -> str:
            name = self.name(value)
            return name if value in self.maps.dimensions else f"symbol({name})"

        return ", ".join(self.maps.expression(value, spell) or "" for value in values)

    def print_load(self, op: Op) -> None:
        self.print_access(op, op.operands[:1], op.operands[1:])

    def print_store(self, op: Op) -> None:
        self.print_access(op, op.operands[:2], op.operands[2:])

    def print_access(self, op: Op, operands: list[Value], subscripts: list[Value]) -> None:
        affine = self.expressions(subscripts)
        element = f"{self.names(operands)}[{affine or self.names(subscripts)}]"
        dialect = "affine" if affine else "memref"
        self.define(op, f"{dialect}.{op.name} {element} : {type_text(operands[-1].type)}")

    def bounds(self, loop: Op) -> list[tuple[str, list[Value]]] | None:
        """The values that each bound is the greatest or the least of, if the loop is affine."""
        found = []
        for bound, kind in zip(loop.operands, ("max", "min")):
            options = (self.maps.choices(bound, kind), [bound])
            affine = (o for o in options if all(self.maps.expression(value, str) for value in o))
            found.append((kind, next(affine, [])))
        is_affine = loop.operands[2].constant is not None and all(values for _, values in found)
        return found if is_affine else None

    def bound_map(self, kind: str, values: list[Value]) -> str:
        """A bound of `affine.for`, which takes a map and its operands."""
        (first, *others), dimensions, symbols = values, list[Value](), list[Value]()
        if not others and first.constant is not None:
            return str(first.constant)

        def spell(value: Value) -> str:
            letter, group = ("d", dimensions) if value in self.maps.dimensions else ("s", symbols)
            group += [value] * (value not in group)
            return f"{letter}{group.index(value)}"

        results = ", ".join(self.maps.expression(value, spell) or "" for value in values)
        if results == "s0":
            return self.names(symbols)
        head, operands = f"({', '.join(map(spell, dimensions))})", f"({self.names(dimensions)})"
        if symbols:
            head += f"[{', '.join(map(spell, symbols))}]"
            operands += f"[{self.names(symbols)}]"
        applied = f"affine_map<{head} -> ({results})>{operands}"
        return f"{kind} {applied}" if others else applied

    def print_for(self, op: Op) -> None:
        if not (bounds := self.bounds(op)):
            super().print_for(op)
            return
        lower, upper = (self.bound_map(*bound) for bound in bounds)
        self.names(op.results)
        variable, *carried = op.blocks[0].arguments
        step = op.operands[2].constant
        header = f"affine.for {self.name(variable)} = {lower} to {upper}"
        if step != 1:
            header += f" step {step}"
        if carried:
            header += self.iter_args(op)
        self.maps.dimensions.add(variable)
        self.open_loop(op, header)
        self.print_body(op.blocks[0], "affine.yield")
        self.line("}", op)

    def print_parallel(self, op: Op) -> None:
        body, bounds = op.blocks[0], self.bounds(op)
        pairs = list(zip(body.terminator.attrs["kinds"], (r.type.element for r in op.results)))
        can_reduce = all(k in _REDUCIBLE.get(t.kind, _REDUCIBLE_INTEGERS) for k, t in pairs)
        if not bounds or not can_reduce:
            super().print_parallel(op)
            return
        lower, upper = (
            f"{kind}({self.expressions(values)})" if values[1:] else self.expressions(values)
            for kind, values in bounds
        )
        step = op.operands[2].constant
        header = f"affine.parallel ({self.names(body.arguments)}) = ({lower}) to ({upper})"
        if step != 1:
            header += f" step ({step})"
        # It cannot reduce indices, so a count goes through i64.
        totals = [Value(I64, r.name) if r.type == INDEX else r for r in op.results]
        if totals:
            kinds = ", ".join(f'"{arith_name(*pair)}"' for pair in pairs)
            header += f" reduce ({kinds}) -> ({types_text(totals)})"
        self.maps.dimensions.update(body.arguments)
        self.print_header(op, totals, header)
        self.print_parallel_body(op, totals)
        self.line("}", op)
        for total, result in zip(totals, op.results):
            if total is not result:
                self.line(f"{self.name(result)} = {self.index_cast(total, result)}", op)

    def print_header(self, op: Op, totals: list[Value], header: str) -> None:
        self.open_loop(replace(op, results=totals), header)
        self.lines[-1] = replace(self.lines[-1], op=op)

    def print_parallel_body(self, op: Op, totals: list[Value]) -> None:
        *ops, reduce = op.blocks[0].ops
        with self.indented():
            for inner in ops:
                self.print_op(inner)
            parts = [
                self.name(part)
                if part.type == total.type
                else self.temporary(self.index_cast(part, total), reduce)
                for part, total in zip(reduce.operands, totals)
            ]
            if parts:
                self.line(f"affine.yield {', '.join(parts)} : {types_text(totals)}", reduce)

    def index_cast(self, value: Value, like: Value) -> str:
        return f"arith.index_cast {self.typed([value])} to {type_text(like.type)}"


class AffineMaps:
    """Writes the bounds and subscripts that MLIR's affine dialect can express.

    Its *dimensions* are the variables of affine loops, and its *symbols* are indices defined
    outside all loops. An expression adds multiples of those, and divides by constants.
    """

    def __init__(self, nests: Nests) -> None:
        self.forms = nests.forms
        entry = nests.function.entry
        top = [*entry.arguments, *(result for op in entry.ops for result in op.results)]
        self.symbols = {value for value in top if value.type == INDEX}
        self.dimensions: set[Value] = set()

    def expression(self, value: Value, name: Callable[[Value], str]) -> str | None:
        """The value as an affine expression, if it is one. `name` spells its variables."""
        if self._is_affine(self.forms[value], _MAX_DEPTH):
            return self._text(self.forms[value], name)
        return name(value) if value in self.symbols else None

    def _is_affine(self, form: Linear, depth: int) -> bool:
        for atom in form.terms:
            if atom in self.symbols or atom in self.dimensions:
                continue
            division = self.forms.floor_division(atom)
            if not (division and depth and self._is_affine(division[1], depth - 1)):
                return False
        return True

    def _text(self, form: Linear, name: Callable[[Value], str]) -> str:
        def atom_text(atom: Value) -> str:
            division = None if atom in self.symbols else self.forms.floor_division(atom)
            if not division:
                return name(atom)
            kind, dividend, divisor = division
            inner = self._text(dividend, name)
            text = f"{f'({inner})' if ' ' in inner or '-' in inner else inner} {kind} {divisor}"
            return text if form == Linear({atom: 1}) else f"({text})"

        return form.text(atom_text)

    def choices(self, bound: Value, kind: str) -> list[Value]:
        """The values that a bound is the "min" or the "max" of."""
        found, pending = list[Value](), [bound]
        while pending:
            value = pending.pop()
            sides = _sides(value, kind) if len(found) + len(pending) < _MAX_CHOICES else None
            if sides:
                pending += sides
            else:
                found.append(value)
        return found


def _sides(value: Value, kind: str) -> list[Value] | None:
    """The two arguments, if the value is a `min` or a `max`. Python's is `b if b < a else a`."""
    match value.op:
        case Op(name, operands) if name == kind:
            return operands
        case Op("select", [Value(op=Op(test, compared)), *sides]) if compared == sides:
            return sides if test == {"min": "lt", "max": "gt"}[kind] else None
    return None
