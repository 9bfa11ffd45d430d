"""One stream of records from any files that users bring."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

from splade_os.errors import InputError
from splade_os.formats.documents import ERROR_KEY, ID_FIELDS, UNPARSED_KEY, PlainRecords, Record, unwrapped
from splade_os.formats.files import DEFAULT_ENCODING, as_text, open_bytes, plain_suffix
from splade_os.formats.readers.headers import TableFormat, detect_table
from splade_os.formats.readers.json_files import json_records
from splade_os.formats.readers.schemas import DOCUMENTS, ReadOptions, RecordSchema
from splade_os.formats.readers.sources import JSON_SUFFIXES, PARQUET_SUFFIXES, TEXT_SUFFIXES, InputFile, input_files
from splade_os.formats.readers.tables import table_records
from splade_os.formats.readers.text import MAX_RECORD_CHARACTERS, TOO_LONG, NumberedRecord, TextFile, is_decoded
from splade_os.formats.readers.trec import COLLECTION, TOPICS, trec_documents, trec_topics
from splade_os.formats.readers.workbench import workbench_records
from splade_os.streams import chunks

log = logging.getLogger(__name__)

_PEEKED_RECORDS, _PEEKED_CHARACTERS = 1000, 2**25
_JSON_START = re.compile(r'^\s*(\[\s*)?\{\s*"', re.MULTILINE)
_SNIFFED_CHARACTERS = 4096
_MARKUP_START = re.compile(r"\s*<([?!]|[A-Za-z][\w:-]*[\s>])")
_PROSE_SUFFIXES = (".md", ".markdown", ".rst")


class RecordReader(PlainRecords):
    """Streams records as dicts from JSON, CSV, TSV, Parquet, TREC and text files, compressed or not.

    A line that cannot be parsed becomes a record with `_error` and `_unparsed`, so the rest is still read.
    Each iteration starts from the first file again.

    Args:
        paths: Files, folders or glob patterns. `-` is standard input.
        schema: The kind of record to expect. Documents by default.
        encoding: The text encoding of the files.
        delimiter: The character between a table's cells, or `tab`. Detected by default.
        columns: The column names of a table with no header, joined with commas.
        id_field: The field that holds each id. A number there stays as typed, so `1.10` is not `1.1`.
        known_fields: Field names in use. A header that differs from one only in case takes its spelling.
    """

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        schema: RecordSchema = DOCUMENTS,
        *,
        encoding: str = DEFAULT_ENCODING,
        delimiter: str | None = None,
        columns: str | None = None,
        id_field: str | None = None,
        known_fields: Collection[str] = (),
    ):
        self._schema, self._options = schema, ReadOptions(encoding, delimiter, columns, id_field, known_fields)
        self._sources = [source for path in paths for source in input_files(Path(path), schema)]
        self.paths = [source.path for source in self._sources]
        self._sizes = [path.stat().st_size if path.is_file() else 0 for path in self.paths]
        self._finished_bytes = self._count = self.line = 0
        self.has_numbered = False
        self._path = Path()
        self._file: IO[bytes] | None = None
        self._peeked: Iterator[Record] | None = None

    def __iter__(self) -> Iterator[Record]:
        peeked, self._peeked = self._peeked, None
        return peeked or self._records()

    def __getstate__(self) -> dict[str, Any]:
        """Another process reads the same files from their start, wherever it runs."""
        sources = [source._replace(path=source.path.absolute()) for source in self._sources]
        return self.__dict__ | {"_sources": sources, "_file": None, "_peeked": None}

    @property
    def place(self) -> str:
        """The file and line of the record read last, for error messages."""
        return f"{self._path}, line {self.line}"

    @property
    def can_be_read_again(self) -> bool:
        """False if any input is a pipe."""
        return all(path.is_file() for path in self.paths)

    def peek(self) -> list[Record]:
        """Return the first readable records. The next iteration still begins with them."""
        remaining = self._records()
        first = next(chunks(remaining, _PEEKED_RECORDS, _PEEKED_CHARACTERS, _rough_size), [])
        self._peeked = chain(first, remaining)
        if readable := [record for record in first if UNPARSED_KEY not in record]:
            return readable
        raise InputError(f"No record could be read. {first[0][ERROR_KEY]}" if first else "The input has no records.")

    def estimated_total(self) -> int | None:
        """Estimate the number of records from the share of bytes read so far. None for a pipe."""
        position = self._finished_bytes
        with suppress(OSError, ValueError):
            position += self._file.tell() if self._file else 0
        return round(self._count * sum(self._sizes) / position) if position and self._sizes[0] else None

    def _records(self) -> Iterator[Record]:
        self._finished_bytes = self._count = 0
        for source, size in zip(self._sources, self._sizes, strict=True):
            self._path = source.path
            with open_bytes(source.path, lambda file: setattr(self, "_file", file)) as file:
                for line, record in self._numbered_records(file, source):
                    self.line = line
                    self._count += 1
                    if self._schema.is_free_form:
                        yield unwrapped(record)
                    else:
                        yield from workbench_records(unwrapped(record))
            self._finished_bytes += size

    def _numbered_records(self, file: IO[bytes], source: InputFile) -> Iterable[NumberedRecord]:
        suffix, options = plain_suffix(source.path), self._options
        if suffix in PARQUET_SUFFIXES:
            from splade_os.formats.readers.parquet import parquet_records

            return parquet_records(file, source.path)
        text = TextFile(as_text(file, options.encoding), source.path, options.encoding)
        start, is_declared_table = text.head[:_SNIFFED_CHARACTERS], options.delimiter or options.columns
        may_be_prose = suffix in TEXT_SUFFIXES and self._schema.is_free_form and not is_declared_table
        if suffix in _PROSE_SUFFIXES and (may_be_prose or source.is_among_texts):
            return [_whole(text, source.name)]
        # With no suffix to go by, a broken first line must not hide that the rest is JSON.
        if suffix in JSON_SUFFIXES or (_JSON_START.match if suffix else _JSON_START.search)(start):
            return json_records(text, {*ID_FIELDS, options.id_field or "id"})
        if COLLECTION.match(start) and self._schema.is_free_form:
            return trec_documents(text)
        if TOPICS.match(start) and self._schema.line_is_id:
            return trec_topics(text)
        is_trec = (TOPICS.match(start) or COLLECTION.match(start)) and not source.is_among_texts
        if is_trec or (_MARKUP_START.match(start) and not may_be_prose):
            raise InputError(
                f"Cannot read {text.path}: it is XML or SGML, which is read only as TREC's <DOC>s for documents, "
                "and as TREC's topics for queries. Check the file, or convert it to JSON Lines."
            )
        table = detect_table(text, self._schema, options)
        if may_be_prose and not (table and _is_no_prose(table, source)):
            return [_whole(text, source.name)]
        if table is None:
            return self._no_table(text)
        if table.is_guess:
            log.warning(
                "Line %d of %s is taken as its header. If it has none, give --columns.", table.last_heading, source.path
            )
        return self._query_records(text, table) if self._schema.line_is_id else table_records(text, table)

    def _query_records(self, text: TextFile, table: TableFormat) -> Iterable[NumberedRecord]:
        """A line such as `bergen, norway` is a query with a comma, unless its first cell is plainly an id."""
        delimiter = table.dialect.delimiter
        if table.header is None and delimiter != "\t" and not self._options.delimiter and not self._options.columns:
            lines = [
                line
                for line in text.head.split("\n")[table.last_heading :][:_PEEKED_RECORDS]
                if line.strip(f" {delimiter}")
            ]
            with_id = [line for line in lines if re.match(rf'"?[^\s{delimiter}]*\d', line)]
            is_csv, has_ids = plain_suffix(text.path) == ".csv", len(with_id) > len(lines) / 2
            if is_csv != has_ids and (is_csv or not table.is_regular):
                raise InputError(
                    f"{text.path}: {lines[0][:60]!r} may be one query, or an id and a query. For the first, give "
                    f"--delimiter tab; for the second, --delimiter {delimiter!r}, or add the header id{delimiter}text."
                )
            if not has_ids:
                table = detect_table(text, self._schema, replace(self._options, delimiter="\t")) or table
        self.has_numbered = table.fields == ["text"]
        records = table_records(text, table)
        return ((line, {"id": str(line), **record}) for line, record in records) if self.has_numbered else records

    def _no_table(self, text: TextFile) -> list[NumberedRecord]:
        if not text.head.strip():
            return []
        fix = "give --columns" if self._schema.is_free_form else f"add one: {', '.join(self._schema.aliases)}"
        cause = f"it is neither JSON nor a table with a header. Check --delimiter, or {fix}."
        raise InputError(f"Cannot read {text.path}: {cause if is_decoded(text.head) else text.wrong_encoding}")


def _is_no_prose(table: TableFormat, source: InputFile) -> bool:
    """Among other text files, only a header that we know makes a file a table."""
    if source.is_among_texts:
        return table.is_regular and table.header is not None and not table.is_guess
    return table.is_regular or (table.dialect.delimiter == "\t" and len(table.fields) > 1)


def _whole(text: TextFile, document_id: str) -> NumberedRecord:
    content = text.head + text.file.read(MAX_RECORD_CHARACTERS)
    if len(content) > MAX_RECORD_CHARACTERS:
        return text.broken(1, TOO_LONG)
    return (1, {"id": document_id, "text": content}) if is_decoded(content) else text.broken(1, "", content)


def _rough_size(record: Record) -> int:
    return sum(len(value) for value in record.values() if isinstance(value, str)) if isinstance(record, dict) else 0
