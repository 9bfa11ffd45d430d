"""Records from CSV and TSV. Every value stays the text that was typed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from splade_os.formats.readers.headers import TableFormat
from splade_os.formats.readers.rows import filled, rows
from splade_os.formats.readers.text import TOO_LONG, NumberedRecord, TextFile, is_decoded


def table_records(text: TextFile, table: TableFormat) -> Iterator[NumberedRecord]:
    """Yield each row as a record. An empty cell is an absent field, and a repeated header is skipped."""
    fields = [name or f"column_{at}" for at, name in enumerate(table.fields, 1)]
    fewest = filled(table.fields)
    lines = (line for line in text.lines() if line[0] > table.last_heading)
    for number, cells, content in rows(lines, table.dialect):
        if content is None:
            yield text.broken(number, TOO_LONG)
        elif cells is None or not is_decoded(content):
            yield text.broken(number, "a quote is left open, or stands in the middle of a cell. Correct it.", content)
        elif len(cells) < fewest or (len(cells) > fewest and filled(cells) > fewest):
            reason = f"expected {fewest} cells, not {len(cells)}. Correct the line, or check --delimiter."
            yield text.broken(number, reason, content)
        elif cells != table.header:
            record: dict[str, Any] = {name: cell for name, cell in zip(fields, cells, strict=False) if cell}
            if record.get("vector", "").startswith("{"):
                with suppress(ValueError, RecursionError):
                    record["vector"] = msgspec.json.decode(record["vector"])
            yield number, record
