"""Reads the cells of a picture as a person does: by where they stand, and by the labels nearby."""

import re
from collections import defaultdict
from dataclasses import dataclass
from html import unescape
from xml.etree import ElementTree

import numpy as np

SIDE = 22


@dataclass
class Picture:
    """`arrays` has the texts of each labelled array by place. The label of a pattern is ""."""

    name: str
    words: str
    width: int
    height: int
    arrays: dict


def pictures(html):
    return [_picture(ElementTree.fromstring(svg)) for svg in _outermost(str(html))]


def _outermost(html):
    return re.findall(r"<svg xmlns.*?</desc></svg>", html, re.DOTALL)


def _picture(svg):
    cells, texts, label, latest = defaultdict(dict), [], "", None
    for node in svg.iter():
        tag, classes = node.tag.partition("}")[2], node.get("class", "")
        x, y, text = int(node.get("x", 0)), int(node.get("y", 0)), "".join(node.itertext())
        is_cell = tag == "rect" and not re.search("snb-wire|snb-solid", classes)
        if is_cell and node.get("height") == str(SIDE):
            latest = x, y, int(node.get("width"))
            cells[label][latest] = ""
        elif tag == "text" and "snb-digits" in classes:
            cells[label][latest] = text
        elif tag == "text" and classes == "snb-mono snb-hue snb-end":
            label = text
        elif tag == "text":
            texts.append((x, y, classes, text))
    name, _, words = texts[0][3].partition("\u2002")
    arrays = {label: dict(_placed(boxes, texts)) for label, boxes in cells.items()}
    return Picture(name, words, int(svg.get("width")), int(svg.get("height")), arrays)


def _placed(boxes, texts):
    """Each cell's place and text. A block whose positions all lie under cursors is left out."""
    for x, y, width in boxes:
        if (x - width, y, width) in boxes or (x, y - SIDE, width) in boxes:
            continue
        columns = next(n for n in range(999) if (x + n * width, y, width) not in boxes)
        rows = next(n for n in range(999) if (x, y + n * SIDE, width) not in boxes)
        lefts = {
            int(text) - (left - x) // width
            for left, top, classes, text in texts
            if top == y - 3 and 0 < left - x < columns * width and classes.endswith("snb-middle")
        }
        lefts = lefts or ({0} if len(texts) == len(boxes) == 1 else set())  # a scalar
        assert len(lefts) <= 1, "the positions above a row do not count up"
        beside = (t for left, top, _, t in texts if abs(left + 4 - x) < 2 and top == y + 15)
        first_row = int(next(filter(str.isdigit, beside), 0))
        below = (t for left, top, _, t in texts if left == x and 0 < top - y - rows * SIDE < 16)
        outer = re.search(r"\[([\d, ]+), :, :\]", " ".join(below))
        outer = tuple(map(int, outer[1].split(","))) if outer else ()
        for left in lefts:
            for down, across in np.ndindex(rows, columns):
                text = boxes[x + across * width, y + down * SIDE, width]
                yield (*outer, first_row + down, left + across), text


def spells(text, value):
    """Whether the text is the value exactly, or starts with ≈ and has three digits of it."""
    value = np.asarray(value)
    if value.dtype == bool:
        return text in (("T", "True") if value else ("F", "False"))
    if value.dtype.kind in "iu":
        return text == str(value)
    read = complex(text.removeprefix("≈").replace("∞", "inf"))
    if not text.startswith("≈"):
        read = value.dtype.type(read if value.dtype.kind == "c" else read.real)
    parts = [read.real, read.imag], [value.real, value.imag]
    return np.allclose(*parts, rtol=0.005 * text.startswith("≈"), atol=0, equal_nan=True)


def copied(html):
    """The `textContent` of a listing, which is what Copy and Download take."""
    (listing,) = re.findall(r'<pre class="snb-listing".*?</pre>', str(html), re.DOTALL)
    return unescape(re.sub(r"<[^>]*>", "", listing))
