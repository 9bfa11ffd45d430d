"""From the start of a table to its delimiter, its field names and its first record."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from splade_os.errors import InputError
from splade_os.formats.readers.rows import ANY_SPACE, Dialect, Row, filled, rows
from splade_os.formats.readers.schemas import DOCUMENTS, QRELS, TRIPLES, Layout, RecordSchema
from splade_os.formats.readers.text import Text, is_decoded

_ROWS_BEFORE_HEADER, _ROWS_LOOKED_AT = 10, 200
_NAME = re.compile(r"\s*([^\W\d][\w.()/-]{0,40}( [\w.()/-]{1,20})?)?\s*")


class Table(NamedTuple):
    dialect: Dialect
    fields: list[str]
    # Records start after this line.
    last_heading: int = 0
    header: list[str] | None = None
    # The header has no name that we know.
    is_guess: bool = False


def read_table(text: Text, schema: RecordSchema, layout: Layout) -> Table | None:
    """None if the text does not look like a table of this shape."""
    delimiters = layout.delimiter or "\t,;|" + ANY_SPACE * (schema == QRELS)
    views = {delimiter: _View(text, delimiter, schema, layout) for delimiter in delimiters}
    if layout.columns:
        fields = [name.strip() for name in layout.columns.split(",")]
        view = max(views.values(), key=lambda each: each.widths[len(fields)])
        return Table(view.dialect(has_header=False), fields)
    named = [(view.known_header(), view) for view in views.values()]
    (_, _, row), view = max(named, key=lambda pair: (pair[0][0], 1 < pair[0][1] == pair[1].width, pair[0][1]))
    if row and (filled(row.cells) > 1 or all(each.width < 2 for each in views.values())):
        return view.under(row)
    tables = (table for each in views.values() for table in each.guesses())
    return max(tables, key=lambda table: len(table.fields) > 1, default=view.under(row) if row else None)


class _View:
    """The first rows, split at one delimiter."""

    def __init__(self, text: Text, delimiter: str, schema: RecordSchema, layout: Layout):
        self._text, self._delimiter, self._schema = text, delimiter, schema
        self._spellings = {name.lower(): name for name in layout.known_fields}
        self._known_fields = layout.known_fields
        lines = text.head.split("\n", 2 * _ROWS_LOOKED_AT)[: 2 * _ROWS_LOOKED_AT]
        numbered = enumerate((f"{line}\n" for line in lines), 1)
        self._rows = list(islice(rows(numbered, Dialect(delimiter, quotes_freely=False)), _ROWS_LOOKED_AT))
        self.widths = Counter(filled(row.cells) for row in self._rows)
        self.width = max(self.widths, key=lambda width: (self.widths[width], width), default=0)

    def dialect(self, *, has_header: bool, is_padded: bool = False) -> Dialect:
        """No program that quotes its cells leaves a quote in a cell that it did not quote."""
        cells = (cell for row in self._rows if _is_split_plainly(row) for cell in row.cells or ())
        is_bare = self._delimiter == "\t" and not all(map(_is_wrapped, cells))
        return Dialect(self._delimiter, is_bare, has_header, is_padded)

    def known_header(self) -> tuple[int, int, Row | None]:
        """The row that names the most known fields, how many, and its width. Only a title may stand above it."""
        best: tuple[int, int, Row | None] = (0, 0, None)
        widest_above = 0
        for row in self._rows[:_ROWS_BEFORE_HEADER]:
            cells, width = row.cells or [], filled(row.cells)
            known = len({self._field_for(cell.strip()) for cell in cells} - {None})
            is_likely = known > 1 or (known and width > widest_above and all(map(_NAME.fullmatch, cells)))
            if is_likely and (known, width) > best[:2] and not (self._schema == QRELS and known < 3):
                best = known, width, row
            widest_above = max(widest_above, width)
        return best

    def guesses(self) -> Iterator[Table]:
        """With no known name to go by: a header of other names, or none."""
        first = next((row for row in self._rows[:_ROWS_BEFORE_HEADER] if filled(row.cells) >= self.width), None)
        if first is None or first.cells is None or (self.width < 2 and self._delimiter != "\t"):
            return
        is_like_the_rest = self._delimiter == "\t" and self.width == 2 and all(map(_is_wordy, self._rows))
        if self._schema == DOCUMENTS and self.width > 1 and _is_wordy(first) and not is_like_the_rest:
            yield self.under(first)._replace(is_guess=True)
            return
        keyed = [row for row in self._rows if row.cells and filled(row.cells) > 1 and len(row.cells[0].split()) == 1]
        starts_with_ids = 2 * len(keyed) >= len(self._rows)
        may_start_with_text = self._delimiter == "\t" and (self.width == 1 or self._schema == TRIPLES)
        if (fields := self._schema.headerless.get(self.width)) and (starts_with_ids or may_start_with_text):
            if self._schema == DOCUMENTS and "url" in fields and "://" not in first.cells[1]:
                return
            is_heading = self._schema == QRELS and not re.search(r"\d", first.content or "")
            yield Table(self.dialect(has_header=False), list(fields), first.number - 1 + is_heading)

    def under(self, row: Row) -> Table:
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
        return Table(self.dialect(has_header=True, is_padded=is_padded), fields, row.number, cells)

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
