"""Queries and relevance judgments."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from splade_os.errors import InputError
from splade_os.formats.documents import ERROR_KEY, UNPARSED_KEY, Record, spelling, to_document
from splade_os.formats.files import as_text, create, find_in, open_bytes
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.readers.schemas import QRELS, QUERIES
from splade_os.vectors import Query

Qrels = dict[str, dict[str, int]]
Run = dict[str, dict[str, float]]


def read_queries(path: str | os.PathLike[str], **layout: Any) -> dict[str, Query]:
    """Each query's text, or its ready vector if it has no text, by id. `layout` is an `encoding` or a `delimiter`."""
    queries: dict[str, Query] = {}
    reader = RecordReader([path], QUERIES, **layout)
    for record in _unbroken(reader):
        try:
            query = to_document(record)
        except InputError as error:
            raise InputError(f"{reader.place}: {error}") from error
        text = query.fields.get(spelling(("text", "query", "question"), query.fields) or "", query.vector)
        if not isinstance(text, str | dict):
            raise InputError(f"{reader.place}: the query has no text. Put it in a field named text.")
        text = text.strip() if isinstance(text, str) else text
        if queries.setdefault(query.id.strip(), text) != text:
            raise InputError(f"{reader.place}: another query has the id {query.id!r} too. Give each its own.")
    return queries


def read_qrels(path: str | os.PathLike[str], split: str = "test", **layout: Any) -> Qrels:
    """BEIR's `query document grade`, or TREC's `query 0 document grade`. `split` is for a BEIR folder."""
    qrels: Qrels = {}
    if (folder := Path(path, "qrels")).is_dir():
        path = find_in(folder, f"{split}.tsv") or folder / f"{split}.tsv"
    elif Path(path).is_dir():
        raise InputError(f"{path} is a folder with no qrels/{split}.tsv. Name the file of judgments.")
    reader = RecordReader([path], QRELS, **layout)
    for record in _unbroken(reader):
        named = record if "grade" in record else {QRELS.field_for(key): value for key, value in record.items()}
        query, document, grade = (str(named.get(name, "")).strip() for name in QRELS.headers)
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
    """TREC's `query Q0 document rank score tag`."""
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
    if spaced := [key for query, hits in run.items() for key in (query, *hits) if key.split() != [key]]:
        raise InputError(f"A TREC run cannot hold an id with white space, such as {spaced[0]!r}. Leave out --runs.")
    with create(path) as file:
        for query, hits in run.items():
            for rank, (document, score) in enumerate(hits.items(), 1):
                file.write(f"{query} Q0 {document} {rank} {score!r} {tag}\n".encode())
