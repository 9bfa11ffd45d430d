"""Small tables of queries or judgments, with or without a header."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from splade_os.errors import InputError
from splade_os.formats.files import open_text

# A line number, and that line's cells.
Row = tuple[int, list[str]]

_LINES_BEFORE_HEADER = 10


def read_rows(path: Path) -> list[Row]:
    """Split at the separator that follows an id on most lines, or else not at all. Empty rows are left out."""
    with open_text(path) as file:
        text = file.read()
    lines = [line for line in text.split("\n", 200)[:200] if line.strip()]
    separator = next((s for s in "\t;," if 2 * sum(_follows_id(s, line) for line in lines) >= len(lines)), "\t")
    rows = _quoted_rows(text, separator)
    if rows is None:
        rows = [(number, line.split(separator)) for number, line in enumerate(text.split("\n"), 1)]
    return [(number, [cell.strip() for cell in cells]) for number, cells in rows if "".join(cells).strip()]


def _quoted_rows(text: str, separator: str) -> list[Row] | None:
    """None where quotes are part of the text, as in MS MARCO: they then break the syntax, or swallow rows."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True)
    try:
        rows = [(reader.line_num, cells) for cells in reader]
    except csv.Error:
        return None
    return None if any("\n" in cell and "\t" in cell for _, cells in rows for cell in cells) else rows


def _follows_id(separator: str, line: str) -> bool:
    return separator in line if separator == "\t" else bool(re.match(rf"[^\s{separator}]*{separator}", line))


def under_header(rows: list[Row], columns: Sequence[str], path: Path) -> list[Row] | None:
    """Just the columns whose names match these patterns, in their order. None if there is no such header."""
    for position, (_, cells) in enumerate(rows[:_LINES_BEFORE_HEADER]):
        names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        places = [next((at for at, name in enumerate(names) if re.fullmatch(column, name)), -1) for column in columns]
        if min(places) >= 0:
            if short := [number for number, row in rows[position + 1 :] if len(row) <= max(places)]:
                raise InputError(f"{path}, line {short[0]}: there are fewer cells than the header has. Correct it.")
            return [(number, [row[at] for at in places]) for number, row in rows[position + 1 :]]
    return None
