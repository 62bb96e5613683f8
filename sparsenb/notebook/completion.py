"""Tab completion of the magics' options, and of formats and names in a `%%sparse` cell."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from IPython.core.completer import CompletionContext, SimpleCompletion, context_matcher
from IPython.core.getipython import get_ipython

from sparsenb.notation.parser import WORDS
from sparsenb.notebook.options import MAGIC_OPTIONS
from sparsenb.planning.options import STRATEGIES, VECTORIZATIONS
from sparsenb.storage.levels import KINDS
from sparsenb.storage.spelling import FORMAT_NAMES
from sparsenb.support.promotion import DTYPES

_VALUES = {"-s": STRATEGIES, "--strategy": STRATEGIES, "--vectorize": VECTORIZATIONS}


@context_matcher(identifier="sparsenb")
def matcher(context: CompletionContext) -> Any:
    before = context.text_until_cursor
    namespace = getattr(get_ipython(), "user_ns", {})
    words = candidates(context.full_text, context.cursor_line, before, namespace)
    if words is None:
        return {"completions": []}
    # IPython replaces only its own token, which a hyphen ends.
    typed = re.split(r"[^\w-]" if context.cursor_line == 0 else r"\W", before)[-1]
    stays = max(0, len(typed) - len(context.token))
    prefix = context.token[: max(0, len(context.token) - len(typed))]
    found = (prefix + word[stays:] for word in dict.fromkeys(words) if word.startswith(typed))
    return {
        "completions": [SimpleCompletion(word, type="keyword") for word in found],
        "suppress": True,
    }


def candidates(
    cell: str, row: int, before: str, namespace: Mapping[str, Any]
) -> Iterable[str] | None:
    """The words that may stand at the cursor, or None to leave completion to IPython."""
    magic = re.match(r"%%(sparse|loops|mlir)\s", cell)
    if not magic or (row == 0 and " " not in before):
        return None
    if row == 0:
        previous = re.split(r"[\s=]+", before)[-2]
        if previous == "--function":
            return re.findall(r"func\.func[^@\n]*@(\w+)", cell)
        flags = MAGIC_OPTIONS[magic[1]].flags
        return _VALUES.get(previous) or [flag for flag in flags if flag.startswith("--")]
    if magic[1] != "sparse":
        return None
    if ":" in before:
        return list(dict.fromkeys([*FORMAT_NAMES, *DTYPES, "int", *KINDS]))
    arrays = (name for name, value in namespace.items() if _is_operand(name, value))
    named = re.findall(r"([^\W\d]\w*)[(\[:]", cell.partition("\n")[2])
    return [*arrays, *named, *sorted(WORDS), "let", *DTYPES]


def _is_operand(name: str, value: Any) -> bool:
    is_data = isinstance(value, int | float | complex | list) or hasattr(type(value), "shape")
    return is_data and not name.startswith("_") and name != "In"
