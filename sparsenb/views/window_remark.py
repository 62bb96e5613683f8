"""Says which part of the inputs a picture shows."""

from sparsenb.support.decisions import in_words
from sparsenb.views.samples.cutting import Labels
from sparsenb.views.samples.windows import Window


def window_remark(window: Window) -> str:
    """Empty if the picture is of the inputs as they are."""
    parts = [f"`{name}[{'; '.join(map(_ranges, axes))}]`" for name, axes in window.kept.items()]
    parts += [f"`{name}` cut to {'×'.join(map(str, s))}" for name, s in window.shrunk.items()]
    sentences = []
    if parts:
        sentences.append(f"The data is large, so this is a window of it: {in_words(parts)}.")
    if any(len(axis) and axis[-1] >= len(axis) for axes in window.kept.values() for axis in axes):
        also = ", also where the kernel uses them as values" * window.moves_values
        sentences.append(f"Its coordinates are renumbered from 0{also}.")
    if window.unsorted:
        names = in_words(f"`{name}`" for name in window.unsorted)
        sentences.append(f"In place of {names}, it shows a sorted copy, with repeats added up.")
    return " ".join(sentences)


def _ranges(coordinates: Labels) -> str:
    if isinstance(coordinates, range):
        runs = [(coordinates[0], coordinates[-1])] if coordinates else []
    else:
        present = set(coordinates)
        starts = (at for at in coordinates if at - 1 not in present)
        runs = list(zip(starts, (at for at in coordinates if at + 1 not in present)))
    return ", ".join(f"{a}" if a == b else f"{a}–{b}" for a, b in runs) or "none"
