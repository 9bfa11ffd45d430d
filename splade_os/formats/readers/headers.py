"""From the start of a table to its delimiter, its field names and its first record.

Whether a row is the header is decided by that row and those above it, never by the rows that follow.
"""

import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from splade_os.errors import InputError
from splade_os.formats.readers.rows import Dialect, Row, filled, rows
from splade_os.formats.readers.schemas import ReadOptions, RecordSchema
from splade_os.formats.readers.text import TextFile, is_decoded

_ROWS_BEFORE_HEADER, _ROWS_LOOKED_AT = 10, 200
_NAME = re.compile(r"\s*([^\W\d][\w.()/-]{0,40}( [\w.()/-]{1,20})?)?\s*")


class TableFormat(NamedTuple):
    """How to read the rows of a CSV or TSV file as records."""

    dialect: Dialect
    fields: list[str]
    # Records start after this line.
    last_heading: int = 0
    header: list[str] | None = None
    # The header has no name that we know.
    is_guess: bool = False
    # Nearly all of the first rows have a cell for each field, and do not read as prose with commas.
    is_regular: bool = False


def detect_table(text: TextFile, schema: RecordSchema, options: ReadOptions) -> TableFormat | None:
    """Find the delimiter and the header from the first rows. Returns None if they are no table of this schema."""
    previews = [_Preview(text, delimiter, schema, options) for delimiter in options.delimiter or schema.delimiters]
    if options.columns:
        fields = [name.strip() for name in options.columns.split(",")]
        best = max(previews, key=lambda preview: preview.widths[len(fields)])
        return TableFormat(best.dialect(has_header=False), fields)
    if headers := [(*header, preview) for preview in previews if (header := preview.named_header())]:
        _, row, preview = max(headers, key=lambda header: (header[0], filled(header[1].cells) > 1))
        return preview.with_header(row)
    tables = [table for preview in previews if (table := preview.unnamed())]
    return max(tables, key=lambda table: len(table.fields) > 1, default=None)


class _Preview:
    """The first rows, split at one delimiter."""

    def __init__(self, text: TextFile, delimiter: str, schema: RecordSchema, options: ReadOptions):
        self._text, self._delimiter, self._schema, self._options = text, delimiter, schema, options
        lines = text.head.split("\n", 2 * _ROWS_LOOKED_AT)[: 2 * _ROWS_LOOKED_AT]
        numbered = enumerate((f"{line}\n" for line in lines), 1)
        self._rows = list(islice(rows(numbered, Dialect(delimiter, quotes_freely=False)), _ROWS_LOOKED_AT))
        self.widths = Counter(filled(row.cells) for row in self._rows)

    def dialect(self, *, has_header: bool, is_padded: bool = False) -> Dialect:
        """Quotes count as text if a cell has one that a CSV writer would have escaped."""
        cells = (cell for row in self._rows if _is_split_plainly(row) for cell in row.cells or ())
        is_bare = self._delimiter == "\t" and not all(map(_is_wrapped, cells))
        return Dialect(self._delimiter, is_bare, has_header, is_padded)

    def named_header(self) -> tuple[int, Row] | None:
        """The first row with names that we know, and how many. A lone name gives way to a wider header under it."""
        lone, widest_above = None, 0
        for row in self._rows[:_ROWS_BEFORE_HEADER]:
            cells, width = row.cells or [], filled(row.cells)
            known = len(self._known(cells))
            is_likely = known > 1 or (width > widest_above and all(map(_NAME.fullmatch, cells)))
            if is_likely and known >= self._schema.fewest_known_names:
                if width > 1:
                    return known, row
                lone = known, row
            widest_above = max(widest_above, width)
        return lone

    def unnamed(self) -> TableFormat | None:
        """The format where no name is known: under a header of other names, or with none."""
        width = max(self.widths, key=lambda width: (self.widths[width], width), default=0)
        if self._schema.may_end_empty and self.widths[width + 1]:
            width += width + 1 in self._schema.headerless
        first = next((row for row in self._rows[:_ROWS_BEFORE_HEADER] if len(row.cells or ()) >= width), None)
        if first is None or first.cells is None or (width < 2 and self._delimiter != "\t"):
            return None
        if self._schema.is_free_form and width > 1 and self._reads_as_names(first.cells[:width]):
            return self.with_header(first)._replace(is_guess=True)
        if not (fields := self._schema.headerless.get(width)) or ("url" in fields and "://" not in first.cells[1]):
            return None
        fitting = sum(self._schema.fits(row.cells[:width], self._delimiter) for row in self._rows if row.cells)
        is_heading = self._schema.is_heading(first.cells[:width])
        named = {
            field: first.cells.index(cell) for cell, field in self._known(first.cells).items() if cell in first.cells
        }
        is_in_other_order = is_heading and any(named.get(field, at) != at for at, field in enumerate(fields))
        if not fitting or 2 * (fitting + is_heading) < len(self._rows) or is_in_other_order:
            return None
        dialect, last_heading = self.dialect(has_header=False), first.number - 1 + is_heading
        return TableFormat(dialect, list(fields), last_heading, is_regular=self._is_regular(first, width))

    def with_header(self, row: Row) -> TableFormat:
        """The format of the table whose header is `row`."""
        cells = row.cells or []
        if not is_decoded(row.content or ""):
            raise InputError(f"{self._text.path}, line {row.number}: {self._text.wrong_encoding}")
        known, names = self._known(cells), [cell.strip() for cell in cells]
        is_in_other_case = any(name != field for name, field in known.items())
        fields = [known.get(name) or (_lowered(name, names) if is_in_other_case else name) for name in names]
        if twice := [field for field, count in Counter(fields).items() if field and count > 1]:
            raise InputError(f"{self._text.path}, line {row.number}: two columns are named {twice[0]!r}. Rename one.")
        is_padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
        dialect = self.dialect(has_header=True, is_padded=is_padded)
        if len(cells) == 1:
            # One column has no delimiter, so a comma in it is text.
            dialect = dialect._replace(delimiter=self._options.delimiter or "\t")
        return TableFormat(dialect, fields, row.number, cells, is_regular=self._is_regular(row, filled(cells)))

    def _known(self, cells: list[str]) -> dict[str, str]:
        return self._schema.fields_of(tuple(cell.strip() for cell in cells), self._options.known_fields)

    def _reads_as_names(self, cells: list[str]) -> bool:
        is_id_and_text = self._delimiter == "\t" and [" " in cell.strip() for cell in cells] == [False, True]
        return all(map(_NAME.fullmatch, cells)) and not re.search(r"\d", cells[0]) and not is_id_and_text

    def _is_regular(self, first: Row, width: int) -> bool:
        cells = first.cells or []
        is_prose = len(self._known(cells)) < 2 and any(cell.startswith(" ") for cell in cells[1:])
        fitting = [
            filled(row.cells) <= width <= len(row.cells or ()) for row in self._rows if row.number > first.number
        ]
        return width > 1 and not is_prose and sum(fitting) > len(fitting) / 2


def _is_split_plainly(row: Row) -> bool:
    return row.cells == (row.content or "").removesuffix("\n").split("\t")


def _is_wrapped(cell: str) -> bool:
    """It may also be the first or the last line of a quoted cell."""
    return bool(re.fullmatch(r'"?(?:[^"]++|"")*+"?', cell))


def _lowered(name: str, others: list[str]) -> str:
    """A name in mixed case, such as productName, was spelt so on purpose."""
    is_styled = name.isupper() or name.istitle() or name == name.capitalize()
    return name.lower() if is_styled and [other.lower() for other in others].count(name.lower()) == 1 else name
