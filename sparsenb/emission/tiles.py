"""Tiling: a loop for each tiled index, stepping by the tile size, around the nest on one tile."""

from collections.abc import Callable
from dataclasses import replace

from sparsenb.emission.levels import Levels
from sparsenb.emission.scope import Scope
from sparsenb.ir.builder import named
from sparsenb.ir.core import LoopLabel, Value
from sparsenb.planning.plan import Nest


def in_tiles(levels: Levels, nest: Nest, scope: Scope, body: Callable[[Scope], object]) -> None:
    if len(scope.tiles) == len(nest.tiles):
        body(scope)
        return
    index, size = nest.tiles[len(scope.tiles)]
    b, name, extent = levels.builder, str(index), levels.parameters.extent(index)

    def tile(start: Value) -> None:
        stop = named(b.op("min", b.add(start, size), extent), f"{name}_stop")  # the edge is ragged
        in_tiles(levels, nest, replace(scope, tiles={**scope.tiles, index: (start, stop)}), body)

    label = LoopLabel((name,), f"tiles of {size} values of {name}", steps=(size,), tile=True)
    b.for_(0, extent, tile, step=size, name=f"{name}_start", index=index, dense=True, label=label)
