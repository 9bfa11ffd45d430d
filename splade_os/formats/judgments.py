"""Queries and relevance judgments."""

import os
from pathlib import Path

from splade_os.errors import InputError
from splade_os.formats.documents import to_document
from splade_os.formats.files import find_in, open_text
from splade_os.formats.records import RecordReader
from splade_os.vectors import Vector

Query = str | Vector
Qrels = dict[str, dict[str, int]]
Run = dict[str, dict[str, float]]


def read_queries(path: str | os.PathLike[str]) -> dict[str, Query]:
    """Each query's text, or its ready vector if it has no text, by id."""
    queries: dict[str, Query] = {}
    for record in RecordReader([path], beir_file="queries.jsonl"):
        query = to_document(record)
        text = query.fields.get("text", query.fields.get("query", query.vector))
        if not isinstance(text, str | dict):
            raise InputError(f"Query {query.id} in {path} has no text. Put it in a field named text.")
        queries[query.id] = text
    return queries


def read_qrels(path: str | os.PathLike[str]) -> Qrels:
    """BEIR's `query document grade` under a header, or TREC's `query 0 document grade`."""
    file = Path(path)
    qrels: Qrels = {}
    with open_text(find_in(file / "qrels", "test.tsv") or file) as lines:
        for number, line in enumerate(lines, 1):
            cells = [cell.strip() for cell in line.strip().split("\t" if "\t" in line else None)]
            if len(cells) in (3, 4) and cells[-1].removeprefix("-").isdecimal():
                qrels.setdefault(cells[0], {})[cells[-2]] = int(cells[-1])
            elif cells and qrels:
                raise InputError(f"{path}, line {number}: expected a query id, a document id and a whole grade.")
    if not qrels:
        raise InputError(f"{path} has no judgments. Each line needs a query id, a document id and a grade.")
    return qrels
