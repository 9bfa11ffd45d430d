"""From the start of a table to its delimiter, its field names and its first record."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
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


class _Header(NamedTuple):
    row: Row | None = None
    known_names: int = 0
    width: int = 0


def detect_table(text: TextFile, schema: RecordSchema, options: ReadOptions) -> TableFormat | None:
    """Find the delimiter and the header from the first rows. Returns None if they are no table of this schema."""
    delimiters = options.delimiter or schema.delimiters
    previews = [_Preview(text, delimiter, schema, options) for delimiter in delimiters]
    if options.columns:
        fields = [name.strip() for name in options.columns.split(",")]
        best = max(previews, key=lambda preview: preview.widths[len(fields)])
        return TableFormat(best.dialect(has_header=False), fields)
    best = max(previews, key=_header_quality)
    row = best.header.row
    if row and (best.header.width > 1 or all(preview.width < 2 for preview in previews)):
        return best.with_header(row)
    tables = (table for preview in previews for table in preview.guesses())
    return max(tables, key=lambda table: len(table.fields) > 1, default=best.with_header(row) if row else None)


def _header_quality(preview: "_Preview") -> tuple[int, bool, int]:
    header = preview.header
    is_as_wide_as_the_rows = 1 < header.width == preview.width
    return header.known_names, is_as_wide_as_the_rows, header.width


class _Preview:
    """The first rows, split at one delimiter."""

    def __init__(self, text: TextFile, delimiter: str, schema: RecordSchema, options: ReadOptions):
        self._text, self._delimiter, self._schema = text, delimiter, schema
        self._spellings = {name.lower(): name for name in options.known_fields}
        self._known_fields = options.known_fields
        lines = text.head.split("\n", 2 * _ROWS_LOOKED_AT)[: 2 * _ROWS_LOOKED_AT]
        numbered = enumerate((f"{line}\n" for line in lines), 1)
        self._rows = list(islice(rows(numbered, Dialect(delimiter, quotes_freely=False)), _ROWS_LOOKED_AT))
        self.widths = Counter(filled(row.cells) for row in self._rows)
        self.width = max(self.widths, key=lambda width: (self.widths[width], width), default=0)

    def dialect(self, *, has_header: bool, is_padded: bool = False) -> Dialect:
        """Quotes count as text if a cell has one that a CSV writer would have escaped."""
        cells = (cell for row in self._rows if _is_split_plainly(row) for cell in row.cells or ())
        is_bare = self._delimiter == "\t" and not all(map(_is_wrapped, cells))
        return Dialect(self._delimiter, is_bare, has_header, is_padded)

    @cached_property
    def header(self) -> _Header:
        """The row that names the most known fields. Only a title may stand above it."""
        best, widest_above = _Header(), 0
        for row in self._rows[:_ROWS_BEFORE_HEADER]:
            cells, width = row.cells or [], filled(row.cells)
            known = len({self._field_for(cell.strip()) for cell in cells} - {None})
            is_likely = known > 1 or (width > widest_above and all(map(_NAME.fullmatch, cells)))
            is_better = (known, width) > (best.known_names, best.width)
            if is_likely and known >= self._schema.fewest_known_names and is_better:
                best = _Header(row, known, width)
            widest_above = max(widest_above, width)
        return best

    def guesses(self) -> Iterator[TableFormat]:
        """Formats to try when no name is known: a header of other names, or no header."""
        first = next((row for row in self._rows[:_ROWS_BEFORE_HEADER] if filled(row.cells) >= self.width), None)
        if first is None or first.cells is None or (self.width < 2 and self._delimiter != "\t"):
            return
        is_like_the_rest = self._delimiter == "\t" and self.width == 2 and all(map(_is_wordy, self._rows))
        if self._schema.is_free_form and self.width > 1 and _is_wordy(first) and not is_like_the_rest:
            yield self.with_header(first)._replace(is_guess=True)
            return
        keyed = [row for row in self._rows if row.cells and filled(row.cells) > 1 and len(row.cells[0].split()) == 1]
        starts_with_ids = 2 * len(keyed) >= len(self._rows)
        may_start_with_text = self._delimiter == "\t" and (self.width == 1 or self._schema.starts_with_text)
        if (fields := self._schema.headerless.get(self.width)) and (starts_with_ids or may_start_with_text):
            if "url" in fields and "://" not in first.cells[1]:
                return
            is_heading = self._schema.rows_have_digits and not re.search(r"\d", first.content or "")
            yield TableFormat(self.dialect(has_header=False), list(fields), first.number - 1 + is_heading)

    def with_header(self, row: Row) -> TableFormat:
        """The format of the table whose header is `row`."""
        cells = row.cells or []
        if not is_decoded(row.content or ""):
            raise InputError(f"{self._text.path}, line {row.number}: {self._text.wrong_encoding}")
        names = [cell.strip() for cell in cells]
        is_in_other_case = any(self._field_for(name) not in (name, None) for name in names)
        fields = [self._field_for(name) or (_lowered(name) if is_in_other_case else name) for name in names]
        # Where two headers would become one field, the first or the exact one takes the name.
        fields = [
            name if field != name and (field in names or field in fields[:at]) else field
            for at, (name, field) in enumerate(zip(names, fields, strict=True))
        ]
        if twice := [field for field, count in Counter(fields).items() if field and count > 1]:
            raise InputError(f"{self._text.path}, line {row.number}: two columns are named {twice[0]!r}. Rename one.")
        is_padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
        return TableFormat(self.dialect(has_header=True, is_padded=is_padded), fields, row.number, cells)

    def _field_for(self, header: str) -> str | None:
        if header in self._known_fields:
            return header
        return self._spellings.get(header.lower()) or self._schema.field_for(header)


def _is_wordy(row: Row) -> bool:
    return bool(row.cells and all(map(_NAME.fullmatch, row.cells)) and not re.search(r"\d", row.cells[0]))


def _is_split_plainly(row: Row) -> bool:
    return row.cells == (row.content or "").removesuffix("\n").split("\t")


def _is_wrapped(cell: str) -> bool:
    """It may also be the first or the last line of a quoted cell."""
    return bool(re.fullmatch(r'"?(?:[^"]++|"")*+"?', cell))


def _lowered(name: str) -> str:
    """A name in mixed case, such as productName, was spelt so on purpose."""
    return name.lower() if name.isupper() or name.istitle() or name == name.capitalize() else name
