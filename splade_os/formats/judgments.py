"""Queries and relevance judgments."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from splade_os.errors import InputError
from splade_os.formats.documents import ERROR_KEY, UNPARSED_KEY, Record, to_document
from splade_os.formats.files import DEFAULT_ENCODING, as_text, create, find_in, open_bytes
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.readers.schemas import QRELS, QUERIES
from splade_os.vectors import Query

Qrels = dict[str, dict[str, int]]
Run = dict[str, dict[str, float]]


def read_queries(
    path: str | os.PathLike[str], *, encoding: str = DEFAULT_ENCODING, delimiter: str | None = None
) -> dict[str, Query]:
    """Read a file of queries. A broken line raises an `InputError` that names it.

    Args:
        path: JSON, CSV, TSV or Parquet with an id and a text, a file with one query a line, or a BEIR folder.
        encoding: The text encoding of the file.
        delimiter: The character between a table's cells, or `tab`. Detected by default.

    Returns:
        Each query's text by its id. A query with no text gives its ready vector instead.
    """
    queries: dict[str, Query] = {}
    reader = RecordReader([path], QUERIES, encoding=encoding, delimiter=delimiter)
    for record in _unbroken(reader):
        try:
            query = to_document(record)
        except InputError as error:
            raise InputError(f"{reader.place}: {error}") from error
        text = QUERIES.value(query.fields, "text", query.vector)
        if not isinstance(text, str | dict):
            raise InputError(f"{reader.place}: the query has no text. Put it in a field named text.")
        text = text.strip() if isinstance(text, str) else text
        if queries.setdefault(query.id.strip(), text) != text:
            raise InputError(f"{reader.place}: another query has the id {query.id!r} too. Give each its own.")
    return queries


def read_qrels(
    path: str | os.PathLike[str], split: str = "test", *, encoding: str = DEFAULT_ENCODING, delimiter: str | None = None
) -> Qrels:
    """Read relevance judgments. A broken line raises an `InputError` that names it.

    Args:
        path: A file in BEIR's form (`query document grade`) or TREC's (`query 0 document grade`), or a BEIR folder.
        split: Which file of a BEIR folder's `qrels/` to read.
        encoding: The text encoding of the file.
        delimiter: The character between a table's cells, or `tab`. Detected by default.

    Returns:
        The grades, as `{query id: {document id: grade}}`.
    """
    qrels: Qrels = {}
    if (folder := Path(path, "qrels")).is_dir():
        path = find_in(folder, f"{split}.tsv") or folder / f"{split}.tsv"
    elif Path(path).is_dir():
        raise InputError(f"{path} is a folder with no qrels/{split}.tsv. Name the file of judgments.")
    reader = RecordReader([path], QRELS, encoding=encoding, delimiter=delimiter)
    for record in _unbroken(reader):
        named = record if "grade" in record else {QRELS.field_for(key): value for key, value in record.items()}
        query, document, grade = (str(named.get(name, "")).strip() for name in QRELS.aliases)
        if not (query and document and (whole := re.fullmatch(r"([-+]?\d{1,9})([.,]0+)?", grade))):
            raise InputError(f"{reader.place}: expected a query id, a document id and a whole grade.")
        qrels.setdefault(query, {})[document] = int(whole[1])
    if not qrels:
        raise InputError(f"{path} has no judgments. Each line needs a query id, a document id and a grade.")
    return qrels


def _unbroken(reader: RecordReader) -> Iterator[Record]:
    """A figure measured on part of the queries would be wrong, so a broken line stops the reading."""
    for record in reader:
        if UNPARSED_KEY in record:
            raise InputError(record[ERROR_KEY])
        yield record


def read_run(path: str | os.PathLike[str]) -> Run:
    """Read a ranking made by any system.

    Args:
        path: A TREC run, whose lines are `query Q0 document rank score tag`.

    Returns:
        The scores, as `{query id: {document id: score}}`.
    """
    run: Run = {}
    with open_bytes(Path(path)) as file:
        for number, line in enumerate(as_text(file, "utf-8-sig"), 1):
            try:
                if cells := line.split():
                    query, _, document, _, score, *_ = cells
                    run.setdefault(query, {})[document] = float(score)
            except ValueError:
                raise InputError(f"{path}, line {number}: expected query, Q0, document, rank, score and tag.") from None
    return run


def write_run(path: Path, run: Run, tag: str) -> None:
    """Write a TREC run, with `tag` in its last column. Each query's hits must be in rank order."""
    if spaced := [key for query, hits in run.items() for key in (query, *hits) if key.split() != [key]]:
        raise InputError(f"A TREC run cannot hold an id with white space, such as {spaced[0]!r}. Leave out --runs.")
    with create(path) as file:
        for query, hits in run.items():
            for rank, (document, score) in enumerate(hits.items(), 1):
                file.write(f"{query} Q0 {document} {rank} {score!r} {tag}\n".encode())
