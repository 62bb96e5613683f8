"""Makes up names that differ from those already in use."""

from collections.abc import Callable, Iterator
from itertools import chain, count


def numbered(wish: str, separator: str = "") -> Iterator[str]:
    """The name itself, and then with each number from 2."""
    return chain([wish], (f"{wish}{separator}{number}" for number in count(2)))


def fresh_name(
    wish: str, taken: set[str], separator: str = "", spell: Callable[[str], str] = str
) -> str:
    """The name `wish`, with a number if that is `taken`, as `spell` writes it. It is then taken."""
    choices = map(spell, numbered(wish, separator))
    taken.add(name := next(name for name in choices if name not in taken))
    return name
