"""Queries and relevance judgments."""

import os
from pathlib import Path

from splade_os.errors import InputError
from splade_os.formats.documents import to_document
from splade_os.formats.files import create, find_in, open_text, plain_suffix
from splade_os.formats.records import RecordReader
from splade_os.vectors import Vector

Query = str | Vector
Qrels = dict[str, dict[str, int]]
Run = dict[str, dict[str, float]]


def read_queries(path: str | os.PathLike[str]) -> dict[str, Query]:
    """Each query's text, or its ready vector if it has no text, by id."""
    if plain_suffix(Path(path)) in (".tsv", ".txt"):
        return _text_queries(Path(path))
    queries: dict[str, Query] = {}
    for record in RecordReader([path], beir_file="queries.jsonl"):
        query = to_document(record)
        text = query.fields.get("text", query.fields.get("query", query.vector))
        if not isinstance(text, str | dict):
            raise InputError(f"Query {query.id} in {path} has no text. Put it in a field named text.")
        queries[query.id] = text
    return queries


def _text_queries(path: Path) -> dict[str, Query]:
    """One query a line, after its id and a tab or else known by its line number."""
    with open_text(path) as lines:
        rows = [(number, line.strip().split("\t", 1)) for number, line in enumerate(lines, 1) if line.strip()]
    return {cells[0] if len(cells) > 1 else str(number): cells[-1] for number, cells in rows}


def read_run(path: str | os.PathLike[str]) -> Run:
    """TREC's `query Q0 document rank score tag`."""
    run: Run = {}
    with open_text(Path(path)) as lines:
        for number, line in enumerate(lines, 1):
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
