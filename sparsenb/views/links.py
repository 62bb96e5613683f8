"""Linked hovering, in CSS alone, so that it works in an exported page too."""

import re
import zlib
from collections.abc import Iterable

_LIT = "{background-color:var(--snb-lit);--lit:var(--snb-lit);--if-lit:visible}"


def key(*parts: object) -> str:
    """A name that is safe in a class, whatever users' text it is made from."""
    return f"{zlib.crc32(repr(parts).encode()):08x}"


def tensor(name: str) -> str:
    return key("tensor", name)


def access(text: str) -> str:
    """The key of a term, such as "A(i,j)"."""
    return key("access", text)


def point(index: str, accesses: Iterable[str]) -> str:
    """The key of a lattice point, from its index and the accesses that are present."""
    return key("point", index, sorted(accesses))


def loop(index: str) -> str:
    """The key of the loops over an index."""
    return key("loop", index)


def source(*keys: str) -> str:
    """The classes of an element that lights these keys when it is hovered over."""
    return " ".join(f"is-{key}" for key in dict.fromkeys(keys))


def follower(*keys: str) -> str:
    """The classes of an element that lights up with these keys."""
    return " ".join(f"in-{key}" for key in dict.fromkeys(keys))


def rules(html: str) -> str:
    """The CSS for the sources in `html`."""
    keys = dict.fromkeys(re.findall(r"\bis-([0-9a-f]{8})\b", html))
    selectors = [f".snb:has(.is-{key}:hover) :is(.is-{key},.in-{key})" for key in keys]
    return ",".join(selectors) + _LIT if selectors else ""
