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


def _add_kernel_options(parser: MagicParser) -> None:
    option = parser.option
    strategies = f"which loops may be parallel: {', '.join(STRATEGIES)}"
    option("-s", "--strategy", default="auto", metavar="NAME", help=strategies)
    lanes = f"which may use vector lanes: {', '.join(VECTORIZATIONS)}"
    option("--vectorize", default="auto", metavar="NAME", help=lanes)
    option("--order", type=lambda text: text.split(","), metavar="i,k,j", help="the loop order")
    option("--tile", type=_tile_sizes, metavar="i=2,j=4", help="tile sizes")
    threads = "how many threads; by default, one for each CPU"
    option("--threads", type=int, metavar="N", help=threads)


def _add_loop_options(parser: MagicParser) -> None:
    option = parser.option
    reductions = "let sums and the like run in parallel"
    option("--parallel-reductions", action="store_true", help=reductions)
    option("--max-nested", type=int, metavar="N", help="nest at most N parallel loops")


MAGIC_OPTIONS = {magic: MagicParser(magic) for magic in ("sparse", "loops", "mlir")}
SPARSE_OPTIONS, LOOPS_OPTIONS, MLIR_OPTIONS = MAGIC_OPTIONS.values()

MLIR_OPTIONS.option("--function", metavar="NAME", help="the function to explore")
_add_kernel_options(SPARSE_OPTIONS)
_add_kernel_options(MLIR_OPTIONS)
_add_loop_options(LOOPS_OPTIONS)
_add_loop_options(MLIR_OPTIONS)
for _parser in MAGIC_OPTIONS.values():
    _parser.option("-q", "--quiet", action="store_true", help="show no explorer")

_sparse = SPARSE_OPTIONS.option
_sparse("--no-run", action="store_true", help="explain, but run and assign nothing")
_sparse("--sample", action="store_true", help="use sample data, and assign nothing")
_sparse("--as", dest="alias", metavar="NAME", help="also bind the kernel to NAME")
