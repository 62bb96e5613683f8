"""What is known at one place in a nest. Entering a loop or a case makes a new scope."""

from collections.abc import Callable, Mapping
from dataclasses import field, replace

from sparsenb.ir.core import Value
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Expr
from sparsenb.support.caching import cached_property
from sparsenb.support.records import record


@record
class Cursor:
    """How far down its levels an access has come: `depth` of them, to `position` in the last.

    `end` is where the run of equal coordinates stops, in a level that is not unique. `present`
    is a constant in a lattice's cases, and known only at run time in a guarded loop.
    """

    depth: int
    position: Value
    present: Value
    end: Value | None = None


@record
class Scope:
    """What is known at one place: cursors, the values of indices, and what has been computed."""

    cursors: Mapping[Access, Cursor]
    coordinates: Mapping[Index, Value] = field(default_factory=dict)
    ranges: Mapping[Index, tuple[Value, Value]] = field(default_factory=dict)  # tiles and bounds
    computed: dict[Expr, Value] = field(default_factory=dict)
    shifts: Mapping[str, Value] = field(default_factory=dict)  # for each row that a worker keeps
    iteration: Value | None = None  # the innermost `for` loop's own variable
    deferred: Mapping[Expr, Callable[[Scope], None]] = field(default_factory=dict)  # lazy sums
    unmet: frozenset[Expr] = frozenset()  # the conditions that are false here

    @cached_property
    def absent(self) -> frozenset[Expr]:
        """The accesses that are known, while compiling, to have no entry here, and the `unmet`."""
        return self.unmet.union(a for a, at in self.cursors.items() if at.present.constant == 0)

    def moved(self, cursors: Mapping[Access, Cursor]) -> Scope:
        return replace(self, cursors={**self.cursors, **cursors}, computed=dict(self.computed))

    def bound(self, index: Index, coordinate: Value, cursors: Mapping[Access, Cursor]) -> Scope:
        return replace(self.moved(cursors), coordinates={**self.coordinates, index: coordinate})
