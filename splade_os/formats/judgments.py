"""Queries and relevance judgments."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from splade_os.errors import InputError
from splade_os.formats.documents import ERROR_KEY, UNPARSED_KEY, Record, checked_id
from splade_os.formats.files import DEFAULT_ENCODING, as_text, create, find_in, open_bytes
from splade_os.formats.grades import Grade, label_scale, parse_grade
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.readers.schemas import QRELS, QUERIES
from splade_os.vectors import Query

log = logging.getLogger(__name__)

Qrels = Mapping[str, Mapping[str, float]]
Run = dict[str, dict[str, float]]


class NumberedQueries(dict[str, Query]):
    """Queries from a file without ids. Each is keyed by the number of its line."""


class Judgments(dict[str, dict[str, float]]):
    """Grades by query and document. `texts` has each query's text, where the file gives it."""

    texts: dict[str, str]


def read_queries(
    path: str | os.PathLike[str], *, encoding: str = DEFAULT_ENCODING, delimiter: str | None = None
) -> dict[str, Query]:
    """Read a file of queries. A broken line raises an `InputError` that names it.

    Args:
        path: JSON, CSV, TSV or Parquet, TREC topics, a file with one query a line, or a BEIR folder.
        encoding: The text encoding of the file.
        delimiter: The character between a table's cells, or `tab`. Detected by default.

    Returns:
        Each query's text by its id. A query with no text gives its ready vector instead. Without ids, the key is the
        text itself, or in a plain list of queries the line's number.
    """
    queries: dict[str, Query] = {}
    reader = RecordReader([path], QUERIES, encoding=encoding, delimiter=delimiter)
    for record in _unbroken(reader):
        text = QUERIES.value(record, "text", record.get("vector"))
        if not isinstance(text, str | dict):
            raise InputError(f"{reader.place}: the query has no text. Put it in a field named text.")
        text = text.strip() if isinstance(text, str) else text
        is_judgment = QRELS.value(record, "document") is not None and QRELS.value(record, "grade") is not None
        # The `id` of a judgment is that of its row.
        key = QRELS.value(record, "query_id") if is_judgment else record.get("_id", QUERIES.value(record, "id"))
        try:
            key = checked_id(key).strip() if key is not None else text if isinstance(text, str) else str(reader.line)
        except InputError as error:
            raise InputError(f"{reader.place}: {error}") from error
        if queries.setdefault(key, text) != text:
            raise InputError(f"{reader.place}: another query has the id {key!r} too. Give each its own.")
    return NumberedQueries(queries) if reader.has_numbered else queries


def read_qrels(
    path: str | os.PathLike[str], split: str = "test", *, encoding: str = DEFAULT_ENCODING, delimiter: str | None = None
) -> dict[str, dict[str, float]]:
    """Read relevance judgments. An unrated row is skipped. A broken line raises an `InputError` that names it.

    Args:
        path: A file as BEIR, TREC, Quepid, the Search Relevance Workbench, WANDS or ESCI has it, or a BEIR folder.
        split: Which file of a BEIR folder's `qrels/` to read, or which rows of a file with a `split` column.
        encoding: The text encoding of the file.
        delimiter: The character between a table's cells, or `tab`. Detected by default.

    Returns:
        The grades, as `{query: {document id: grade}}`. The query is its id, or its text where the file has no ids.
    """
    if (folder := Path(path, "qrels")).is_dir():
        path = find_in(folder, f"{split}.tsv") or folder / f"{split}.tsv"
    elif Path(path).is_dir():
        raise InputError(f"{path} is a folder with no qrels/{split}.tsv. Name the file of judgments.")
    reader = RecordReader([path], QRELS, encoding=encoding, delimiter=delimiter)
    splits: defaultdict[str, dict[str, dict[str, Grade]]] = defaultdict(dict)
    texts, unrated = {}, 0
    for record in _unbroken(reader):
        key, text, document, grade = _judgment(record, reader)
        if grade is None:
            unrated += 1
            continue
        splits[str(record.get("split", "")).lower()].setdefault(key or text, {})[document] = grade
        if text:
            texts[key or text] = text
    if not splits:
        raise InputError(f"{path} has no judgments. Each line needs a query, a document id and a grade.")
    if unrated:
        log.warning("%s of the rows in %s have no grade, and are skipped.", f"{unrated:,}", path)
    if split in splits and len(splits) > 1:
        log.info("Reading only the rows of %s whose split is %s.", path, split)
    return _judgments([splits[split]] if split in splits else list(splits.values()), texts, path)


def _judgment(record: Record, reader: RecordReader) -> tuple[str, str, str, Grade | None]:
    key, text, document, cell = (QRELS.value(record, name) for name in QRELS.aliases)
    key, text, document = ("" if each is None else str(each).strip() for each in (key, text, document))
    try:
        grade = parse_grade(cell)
    except ValueError:
        raise InputError(
            f"{reader.place}: the grade {cell!r:.40} is no number, and no label of WANDS or ESCI. Correct it, or "
            "leave it empty."
        ) from None
    if grade is not None and not ((key or text) and document):
        raise InputError(f"{reader.place}: expected a query, a document id and a grade.")
    return key, text, document, grade


def _judgments(parts: list[dict[str, dict[str, Grade]]], texts: dict[str, str], path: Any) -> Judgments:
    labels = {
        grade for part in parts for grades in part.values() for grade in grades.values() if isinstance(grade, str)
    }
    if (scale := label_scale(labels)) is None:
        raise InputError(f"{path} mixes the labels of WANDS and ESCI: {', '.join(sorted(labels))}. Use numbers.")
    qrels = Judgments()
    for key, grades in (item for part in parts for item in part.items()):
        qrels.setdefault(key, {}).update(
            {document: scale[grade] if isinstance(grade, str) else grade for document, grade in grades.items()}
        )
    qrels.texts = {key: texts[key] for key in qrels if key in texts}
    return qrels


def judged_queries(queries: Mapping[str, Query] | None, qrels: Qrels) -> dict[str, Query]:
    """Each judged query under its key in `qrels`. Keys are matched by id or by text, whichever fits more of them.

    Args:
        queries: The queries by id. If None, the judgments must have their texts.
        qrels: The judgments.
    """
    texts = qrels.texts if isinstance(qrels, Judgments) else {key: key for key in qrels}
    if queries is None:
        # A column named `query` may hold ids, such as q17.
        if not texts or all(text == key and re.fullmatch(r"\S*\d\S*", key) for key, text in texts.items()):
            raise InputError("The judgments name their queries by id. Give --queries, with the text of each id.")
        queries = texts
    by_text = {_plain(query): query for query in queries.values() if isinstance(query, str)}
    found: dict[str, Query] = {
        key: by_text[plain] for key in qrels if (plain := _plain(texts.get(key, key))) in by_text
    }
    by_id = {key: query for key, query in queries.items() if key in qrels}
    if not by_id:
        # Topics may be numbered 001 in one file and 1 in the other.
        unpadded = {key.lstrip("0"): query for key, query in queries.items()}
        by_id = {key: unpadded[key.lstrip("0")] for key in qrels if key.lstrip("0") in unpadded}
    if len(by_id) > len(found) and isinstance(queries, NumberedQueries):
        _require_numbers_to_be_ids(queries, qrels)
    judged = by_id if len(by_id) >= len(found) + isinstance(queries, NumberedQueries) else found
    if not judged:
        raise InputError("No query has judgments. Check that the two files use the same query ids, or the same texts.")
    if len(judged) < len(qrels):
        log.warning("%d judged queries are not among the queries, and are left out.", len(qrels) - len(judged))
    return judged


def _require_numbers_to_be_ids(queries: NumberedQueries, qrels: Qrels) -> None:
    if queries.keys() != qrels.keys():
        raise InputError(
            "The queries have no ids, and their line numbers are not exactly the judged ids, so any match would be "
            "by chance. Put each query's id and a tab before it."
        )
    log.warning("The queries have no ids, so line 1 is taken as the judged query 1, and so on.")


def _plain(text: str) -> str:
    return " ".join(text.split())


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
