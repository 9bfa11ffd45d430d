"""Queries and relevance judgments."""

import os
import re
from itertools import dropwhile
from pathlib import Path

from splade_os.errors import InputError
from splade_os.formats.documents import spelling, to_document
from splade_os.formats.files import create, find_in, open_text, plain_suffix
from splade_os.formats.records import RecordReader
from splade_os.formats.tables import read_rows, under_header
from splade_os.vectors import Vector

Query = str | Vector
Qrels = dict[str, dict[str, int]]
Run = dict[str, dict[str, float]]


def read_queries(path: str | os.PathLike[str]) -> dict[str, Query]:
    """Each query's text, or its ready vector if it has no text, by id."""
    if plain_suffix(Path(path)) in (".tsv", ".csv", ".txt"):
        return _text_queries(Path(path))
    queries: dict[str, Query] = {}
    for record in RecordReader([path], beir_file="queries.jsonl"):
        query = to_document(record)
        text = query.fields.get(spelling(("text", "query", "question"), query.fields) or "", query.vector)
        if not isinstance(text, str | dict):
            raise InputError(f"Query {query.id} in {path} has no text. Put it in a field named text.")
        queries[query.id] = text
    return queries


def _text_queries(path: Path) -> dict[str, Query]:
    """An id and a text on each line, or a bare text, which is then known by its line number."""
    rows = read_rows(path)
    pairs = under_header(rows, ["id|qid|queryid", "text|query|question|querytext"], path)
    if pairs is None and all(len(cells) == 1 for _, cells in rows):
        return {str(number): cells[0] for number, cells in rows}
    pairs = pairs if pairs is not None else list(dropwhile(lambda row: not any(row[1][1:]), rows))
    if odd := [number for number, cells in pairs if len(cells) < 2 or not cells[0] or any(cells[2:])]:
        raise InputError(f"{path}, line {odd[0]}: expected an id and a text. Put a tab between them.")
    return {cells[0]: cells[1] for _, cells in pairs}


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
    file = find_in(file / "qrels", "test.tsv") or file
    rows = [(number, cells[0].split() if len(cells) == 1 else cells) for number, cells in read_rows(file)]
    judgments = under_header(
        rows, ["qid|query(id)?|topic", "(corpus|doc|document)(id|no)?", "score|rel.*|grade|label"], file
    )
    if judgments is None:
        judgments = list(dropwhile(lambda row: _is_heading(row[1], len(rows[-1][1])), rows))
    qrels: Qrels = {}
    for number, cells in judgments:
        grade = re.fullmatch(r"([-+]?\d+)([.,]0+)?", cells[-1])
        if len(cells) not in (3, 4) or not (grade and cells[0] and cells[-2]):
            raise InputError(f"{file}, line {number}: expected a query id, a document id and a whole grade.")
        qrels.setdefault(cells[0], {})[cells[-2]] = int(grade[1])
    if not qrels:
        raise InputError(f"{file} has no judgments. Each line needs a query id, a document id and a grade.")
    return qrels


def _is_heading(cells: list[str], width: int) -> bool:
    return len(cells) < min(width, 3) or not re.search(r"\d", "".join(cells))
