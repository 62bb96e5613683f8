"""The options on a magic's first line."""

import argparse
import re
from typing import NoReturn

from sparsenb.planning.options import STRATEGIES, VECTORIZATIONS
from sparsenb.support.errors import SparseError, did_you_mean


class MagicParser(argparse.ArgumentParser):
    """Parses a magic's first line, and raises `SparseError` where argparse would exit."""

    def __init__(self, magic: str) -> None:
        super().__init__(f"%%{magic}", add_help=False, allow_abbrev=False)
        self.flags: list[str] = []

    def option(self, *flags: str, **settings: object) -> None:
        self.flags += flags
        self.add_argument(*flags, **settings)  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        raise SparseError(f"{self.prog}: {message}.", hint=f"`{self.prog}?` lists the options.")


def read_line(options: MagicParser, line: str) -> argparse.Namespace:
    words = re.sub(r"\s*([,=])\s*", r"\1", line.partition("#")[0]).split()
    found, unknown = options.parse_known_args([word.strip("'\"") for word in words])
    if unknown:
        close = did_you_mean(unknown[0].partition("=")[0], options.flags)
        hint = close or f"Only options go on this line: {', '.join(options.flags)}."
        raise SparseError(f"{options.prog} has no option `{unknown[0]}`.", hint=hint)
    return found


def _tile_sizes(text: str) -> dict[str, int]:
    pairs = [re.fullmatch(r"(\w+)=([0-9]{1,18})", pair) for pair in text.split(",")]
    sizes = {pair[1]: int(pair[2]) for pair in pairs if pair}
    if len(sizes) != len(pairs):
        raise argparse.ArgumentTypeError(f"give each index one size, as in i=2,j=4, not {text!r}")
    return sizes


SPARSE_OPTIONS, LOOPS_OPTIONS = MagicParser("sparse"), MagicParser("loops")
_sparse, _loops = SPARSE_OPTIONS.option, LOOPS_OPTIONS.option

_sparse(
    "-s",
    "--strategy",
    default="auto",
    metavar="NAME",
    help=f"which loops may be parallel: {', '.join(STRATEGIES)}",
)
_sparse(
    "--vectorize",
    default="auto",
    metavar="NAME",
    help=f"which may use vector lanes: {', '.join(VECTORIZATIONS)}",
)
_sparse("--order", type=lambda text: text.split(","), metavar="i,k,j", help="the loop order")
_sparse("--tile", type=_tile_sizes, metavar="i=2,j=4", help="tile sizes")
_sparse("--threads", type=int, metavar="N", help="how many threads; by default, one for each CPU")
_sparse("-q", "--quiet", action="store_true", help="show no explorer")
_sparse("--no-run", action="store_true", help="explain, but run and assign nothing")
_sparse("--sample", action="store_true", help="use sample data, and assign nothing")
_sparse("--as", dest="alias", metavar="NAME", help="also bind the kernel to NAME")

_loops("--parallel-reductions", action="store_true", help="let sums and the like run in parallel")
_loops("--max-nested", type=int, metavar="N", help="nest at most N parallel loops")
_loops("-q", "--quiet", action="store_true", help="show no explorer")
