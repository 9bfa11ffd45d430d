"""Training triples: a query, a document that answers it, and one that does not."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from splade_os.errors import InputError
from splade_os.formats.documents import ERROR_KEY, UNPARSED_KEY, Record, to_json
from splade_os.formats.files import DEFAULT_ENCODING, create
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.readers.schemas import TRIPLES


class Triple(msgspec.Struct, frozen=True, omit_defaults=True):
    """One training example.

    Attributes:
        query: The query's text.
        positive: The text of a relevant document.
        negative: The text of a document that is not relevant.
        margin: A cross-encoder's score of the positive, minus its score of the negative.
        query_id: The query's id, if the triple was mined. Training does not use the ids.
        positive_id: The relevant document's id.
        negative_id: The other document's id.
    """

    query: str
    positive: str
    negative: str
    margin: float | None = None
    query_id: str | None = None
    positive_id: str | None = None
    negative_id: str | None = None


def read_triples(
    paths: Iterable[str | os.PathLike[str]],
    *,
    encoding: str = DEFAULT_ENCODING,
    delimiter: str | None = None,
    columns: str | None = None,
) -> Iterator[Triple | InputError]:
    """Stream training triples from files.

    Args:
        paths: Files, folders or glob patterns, with the fields `query`, `positive`, `negative` and any `margin`.
        encoding: The text encoding of the files.
        delimiter: The character between a table's cells, or `tab`. Detected by default.
        columns: The column names of a table with no header, joined with commas.

    Returns:
        The triples, without their ids. A record that is no triple comes as an `InputError` that says why.
    """
    return triples_of(RecordReader(paths, TRIPLES, encoding=encoding, delimiter=delimiter, columns=columns))


def triples_of(reader: RecordReader) -> Iterator[Triple | InputError]:
    """Yield each record of `reader` as a triple, or as the error that says why it is none."""
    for record in reader:
        try:
            yield _to_triple(record, reader.place)
        except InputError as error:
            yield error


def _to_triple(record: Record, place: str) -> Triple:
    if UNPARSED_KEY in record:
        raise InputError(record[ERROR_KEY])
    query, positive, negative = texts = [TRIPLES.value(record, field) for field in ("query", "positive", "negative")]
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise InputError(f"{place}: a triple needs the texts query, positive and negative. Correct it.")
    if (query + positive + negative).isdigit():
        raise InputError(f"{place}: this triple holds ids. Give the texts, as `splade-os mine` writes them.")
    try:
        margin = None if (value := TRIPLES.value(record, "margin")) in (None, "") else float(str(value))
    except ValueError:
        margin = math.nan
    if margin is not None and not math.isfinite(margin):
        raise InputError(f"{place}: the margin must be a number with a decimal point, not {value!r:.40}.")
    return Triple(query, positive, negative, margin)


def write_triples(path: str | os.PathLike[str], triples: Iterable[Triple]) -> int:
    """Write triples as JSON Lines, which `train` reads.

    Args:
        path: The file to write, or `-` for standard output. A suffix such as `.gz` compresses it.
        triples: The triples, such as those from `mine`.

    Returns:
        The number of triples written.
    """
    count = 0
    with create(Path(path)) as file:
        for triple in triples:
            file.write(to_json(triple) + b"\n")
            count += 1
    return count
