"""Deep recursion without raising Python's recursion limit, which belongs to the user."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps


def recursive[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Marks a function that may recurse for hundreds of levels.

    Once a quarter of the allowed depth is used, the call goes on in a new thread, whose stack is
    empty, and this one waits for it. Ordinary kernels never get that deep.
    """

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        if not _is_deep():
            return function(*arguments, **keywords)
        with ThreadPoolExecutor(1) as thread:
            rest = partial(function, *arguments, **keywords)
            return thread.submit(copy_context().run, rest).result()

    return call


def _is_deep() -> bool:
    try:
        sys._getframe(sys.getrecursionlimit() // 4)
    except ValueError:
        return False
    return True
