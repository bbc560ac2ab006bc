"""Tables with a row per image: its label and its pixels.

numpy parses the rows, a block at a time. pandas would cut short a row with too many values, without
a word, whenever it reads in blocks or picks columns.
"""

import codecs
import csv
import heapq
import io
import random
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from paperlib.data.arrays import (
    NotImagesError,
    Piece,
    as_labels,
    checked_pixels,
    image_piece,
    image_shape,
)
from paperlib.data.files import Source, check_size
from paperlib.data.names import split_of
from paperlib.errors import DataError

_LABEL_NAMES = {"label", "labels", "class", "target", "digit", "y"}
_INDEX_NAMES = {"", "id", "index", "unnamed: 0", "imageid"}
_BLOCK = 2**20  # values parsed at a time
_LINE = 2**23  # characters read at a time
Row = tuple[int, str]  # a line's number and text


def _encoding(head: bytes) -> str:
    """Any other encoding affects only titles, since digits are ASCII."""
    return "utf-16" if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


def is_csv(head: bytes, suffixes: list[str]) -> bool:
    text = head.decode(_encoding(head), errors="replace")
    rows = re.search(r'([\d."]+ ?[,;\t|] ?){16}|(pixel\d+"?[,;\t|]"?){8}', text)
    return bool(rows or {".csv", ".tsv"} & {suffix.lower() for suffix in suffixes})


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*", cell) is not None


class Table:
    """A file's delimiter, header and width, from its first lines. Rows are read on demand."""

    def __init__(self, source: Source) -> None:
        self.source, self.start, self.header = source, 0, ""
        sample = "".join(line for _, line in islice(self._lines(), 50))
        marks = (mark for mark in ";\t|" if 2 * sample.count(mark) > sample.count(","))
        self.delimiter = next(marks, ",")
        top = [(*row, self._cells(row[1])) for row in islice(self.rows(), 50)]
        widest = max((len(cells) for *_, cells in top), default=0)
        below_titles = (
            row for row in top if 2 * len(row[2]) > widest or all(map(_is_number, row[2]))
        )
        self.start, line, cells = next(below_titles, (0, "", []))
        self.width, names = len(cells), [cell.strip().lower() for cell in cells]
        counts = [list(map(str, range(at, at + self.width - 1))) for at in (0, 1)]
        counting = names[1:] in counts or names[:-1] in counts  # as pandas numbers columns
        if counting or _LABEL_NAMES & set(names) or 2 * sum(map(_is_number, names)) < self.width:
            self.header = line
        self.names = names if self.header else ["pixel"] * self.width

    def _lines(self) -> Iterator[Row]:
        encoding = _encoding(self.source.head())
        with self.source.opened() as file, io.TextIOWrapper(file, encoding, "replace") as text:
            for number, line in enumerate(iter(partial(text.readline, _LINE), ""), start=1):
                if len(line) == _LINE:
                    raise DataError(
                        f"{self.source}, line {number}, is above the limit of {_LINE:,} "
                        "characters. Give each image a line, or save large ones as .npz."
                    )
                yield number, line

    def _cells(self, line: str) -> list[str]:
        try:
            return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        except csv.Error:  # several rows, or a cell of over 128 KiB, which is no pixel
            return [line]

    def rows(self) -> Iterator[Row]:
        """Without titles, blank rows, empty last columns, or repeats of the header."""
        padding = f"{self.delimiter} \xa0\n\x1a"
        for number, line in self._lines():
            line = line.rstrip(padding).lstrip("\ufeff")
            if number >= self.start and line.strip(f'{padding}"') and line != self.header:
                yield number, line

    def numbers(self, rows: list[Row], columns: list[int]) -> np.ndarray:
        """The values in `columns`. The others may hold anything."""
        mark = self.delimiter
        if all(line.count(mark) == self.width - 1 for _, line in rows):
            lines = [line if mark == "," else line.replace(",", ".") for _, line in rows]
            try:
                values = np.loadtxt(
                    lines, "f4", None, mark, usecols=columns, quotechar='"', ndmin=2
                )
                if len(values) == len(rows) and np.isfinite(values).all():
                    return values
            except ValueError:
                pass  # the slow path reads looser rows, and finds the line at fault
        return np.stack([self._slowly(*row, columns) for row in rows])

    def _slowly(self, number: int, line: str, columns: list[int]) -> np.ndarray:
        cells = self._cells(line)
        if not max(columns) < len(cells) <= self.width:
            raise DataError(
                f"{self.source}, line {number}, has {len(cells)} values where {self.width} are "
                "expected. If the file is truncated, download it again. Otherwise correct the "
                "line: each image takes one, with no line break in a cell."
            )
        cells = [cells[at] for at in columns]
        if all(map(str.isdecimal, cells)):  # the usual case, and much quicker
            return np.array(cells, np.float32)
        for cell in cells:
            if not _is_number(cell):
                fault = NotImagesError if number == next(self.rows())[0] else DataError
                raise fault(
                    f"{self.source}, line {number}: {cell!r} is not a number. Correct or remove it."
                )
        return np.array([cell.replace(",", ".").strip() for cell in cells], np.float32)


def _columns(table: Table) -> tuple[list[int], list[int]]:
    """The label's column, if the header tells it, and the rest that are not to be ignored."""
    names = {at: name for at, name in enumerate(table.names) if name not in _INDEX_NAMES}
    labels = [at for at, name in names.items() if name in _LABEL_NAMES]
    patterns = {at: re.sub(r"[\d _]", "", name) for at, name in names.items()}
    [(usual, count)] = Counter(patterns.values()).most_common(1) or [("", 0)]
    pixels = [at for at in names if patterns[at] == usual]
    if image_shape(count) and 2 * count > len(names):  # as in pixel0, pixel1… or 1x1, 1x2…
        if all(re.fullmatch(r"(pixel|px|p)?[ _]?\d+", names[at]) for at in pixels):
            pixels.sort(key=lambda at: int(re.sub(r"\D", "", names[at])))
    else:
        pixels = [at for at in names if at not in labels]
    count = len(pixels)
    if not labels and not image_shape(count):  # then one of them is the label
        count -= 1
    if len(labels) > 1:
        raise NotImagesError(
            f"{table.source} has several label columns. Keep one, and name it 'label'."
        )
    if count < 16 or not image_shape(count):
        raise NotImagesError(
            f"{table.source} has {count} columns beside its label, "
            "which do not make a square image of 4×4 or more (28×28 has 784). Remove any extra "
            "columns."
        )
    return labels, pixels


def _unlike_neighbours(values: np.ndarray) -> float:
    """How far column 0's distribution is from the nearest of the next three's: from 0 to 1."""
    levels = np.unique(values[:, :4])
    shares = [np.sort(column).searchsorted(levels, "right") for column in values[:, :4].T]
    return min(np.abs(shares[0] - other).max() for other in shares[1:]) / len(values)


def _label_end(table: Table, columns: list[int]) -> int:
    """0 or -1. A corner pixel takes values as its neighbours do, and a label does not."""
    chance = random.Random(0)
    sample = sorted(heapq.nsmallest(2000, table.rows(), key=lambda _: chance.random()))
    values = table.numbers(sample, columns[:4] + columns[-4:])
    first, last = _unlike_neighbours(values), _unlike_neighbours(values[:, ::-1])
    noise = np.clip(2 / np.sqrt(len(values)), 0.05, 0.3)
    if first > last + noise or not values[:, -2:].any():
        return 0
    if last > first + noise:
        return -1
    raise DataError(
        f"{table.source}: it is unclear which column holds the labels, the first or the last. Add "
        "a header that names that column 'label'."
    )


def read_csv(source: Source) -> list[Piece]:
    table = Table(source)
    if not (first := list(islice(table.rows(), 1))):
        raise NotImagesError(f"{source} has no rows of pixels. Check that it was saved whole.")
    label, columns = _columns(table)
    table.numbers(first, label + columns)  # a table of something else shows itself here
    for count, _ in enumerate(table.rows(), start=1):
        check_size(count * len(columns), source)
    guessed = not label and not image_shape(len(columns))
    if guessed:
        label = [columns.pop(_label_end(table, columns))]

    pixels, labels = np.empty((count, len(columns)), np.uint8), np.empty((count, len(label)))
    rows, step, scaled = table.rows(), max(1, _BLOCK // len(columns)), np.empty(count, bool)
    for start in range(0, count, step):
        block, at = list(islice(rows, step)), slice(start, start + step)
        labels[at], values = np.hsplit(table.numbers(block, label + columns), [len(label)])
        lines = f"{source}, in lines {block[0][0]} to {block[-1][0]},"
        pixels[at], scaled[at] = checked_pixels(values, lines)
    if not scaled.all():  # so a block within 0 and 1 was only dark
        if (pixels[scaled] % 255).any():
            raise DataError(f"{source} has fractions in some rows, 0 to 255 in others. Use one.")
        pixels[scaled] //= 255
    training = split_of(str(source.path)) in ("train", None)  # a test set may have one of each
    if guessed and training and count > 10 and len(np.unique(labels)) == count:
        raise DataError(
            f"{source}: column {label[0] + 1} differs in every row, so it seems to hold row "
            "numbers. Add a column of classes, and name it 'label'."
        )
    known = as_labels(labels, source) if label else None
    return [image_piece(str(source), str(source.path), pixels, known)]
