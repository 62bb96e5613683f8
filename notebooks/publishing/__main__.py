"""Each tutorial runs twice: GitHub shows only the plain form, and the site has the switches."""

import argparse

import nbformat

from notebooks.publishing.running import FOLDER, content, executed, read, tutorials
from notebooks.publishing.site import Entry, write_index, write_page

SITE = FOLDER.parent / "site"


def main() -> None:
    paths = tutorials()
    parser = argparse.ArgumentParser("python run.py tutorials", description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="of the tutorials; by default, all")
    parser.add_argument("--retime", action="store_true", help="save even if only times changed")
    options = parser.parse_args()
    numbers = options.numbers or range(1, len(paths) + 1)
    if not all(1 <= number <= len(paths) for number in numbers):
        parser.error(f"the tutorials are numbered 1 to {len(paths)}")
    for number, path in enumerate(paths, 1):
        # The pages link to one another, so one that the site lacks is built even if not asked for.
        if number in numbers or not (SITE / Entry.of(path).page).exists():
            print(f"Running {path.name}", flush=True)
            if number in numbers:
                fresh = executed(read(path), "plain")
                if options.retime or content(fresh) != content(read(path)):
                    nbformat.write(fresh, path)
            write_page(SITE, path, executed(read(path), "static"))
    print(f"The site starts at {write_index(SITE)}")


if __name__ == "__main__":
    main()
