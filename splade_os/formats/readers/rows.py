"""Lines to rows of cells. A stray quote spoils only its own line."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from splade_os.formats.readers.text import MAX_RECORD_CHARACTERS

ANY_SPACE = " "

Line = tuple[int, str | None]


class Row(NamedTuple):
    """One row of a table: its first line's number, its cells and its text."""

    number: int
    # None where the line cannot be split.
    cells: list[str] | None
    content: str | None


class Dialect(NamedTuple):
    """How a table separates and quotes its cells."""

    delimiter: str
    # Quotes are part of the text, as in MS MARCO.
    has_bare_quotes: bool = False
    # Otherwise, in a TSV file, quotes around a cell that needs none are part of its text.
    quotes_freely: bool = True
    is_padded: bool = False


def filled(cells: list[str] | None) -> int:
    """Count the cells, less the empty ones that a spreadsheet leaves at the end."""
    return next((len(cells) - at for at, cell in enumerate(reversed(cells)) if cell.strip()), 0) if cells else 0


def rows(lines: Iterable[Line], dialect: Dialect) -> Iterator[Row]:
    """Split numbered lines into rows, leaving out empty ones. A quoted cell may span lines."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    source, again = iter(lines), deque[Line]()

    def following(taken: list[Line]) -> Iterator[str]:
        length = 0
        yield taken[0][1] or ""
        while length < MAX_RECORD_CHARACTERS and (line := again.popleft() if again else next(source, None)):
            taken.append(line)
            if line[1] is None:
                return
            length += len(line[1]) + 100
            yield line[1]

    while first := again.popleft() if again else next(source, None):
        number, content = first
        cells = None if content is None else _split(content, dialect)
        if content and '"' in content and not dialect.has_bare_quotes and dialect.delimiter != ANY_SPACE:
            taken = [first]
            if (quoted := _unquoted(following(taken), dialect, content)) is not None:
                cells, content = quoted, "".join(line or "" for _, line in taken)
            else:
                again.extendleft(reversed(taken[1:]))
                cells = cells if dialect.delimiter == "\t" else None
        if cells is None or filled(cells):
            yield Row(number, cells, content)


def _split(line: str, dialect: Dialect) -> list[str]:
    cells = line.split() if dialect.delimiter == ANY_SPACE else line.removesuffix("\n").split(dialect.delimiter)
    return [cell.strip(" ") for cell in cells] if dialect.is_padded else cells


def _unquoted(lines: Iterator[str], dialect: Dialect, first: str) -> list[str] | None:
    try:
        cells = next(csv.reader(lines, delimiter=dialect.delimiter, strict=True, skipinitialspace=dialect.is_padded))
    except csv.Error:
        return None
    if dialect.delimiter != "\t":
        return [cell.strip(" ") for cell in cells] if dialect.is_padded else cells
    # A quote that opens on one row and closes on a later one takes in that row's tabs.
    has_swallowed_rows = any(re.search(rf"\n\S+(\t[^\t\n]+){{{max(1, len(cells) - 1)}}}", cell) for cell in cells)
    is_needed = first[0] == '"' or any(mark in cell for cell in cells for mark in '"\n\t,')
    return cells if (is_needed or dialect.quotes_freely) and not has_swallowed_rows else None
