"""Training triples: a query, a document that answers it, and one that does not."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from splade_os.errors import InputError
from splade_os.formats.documents import ERROR_KEY, UNPARSED_KEY, Record, spelling, to_json
from splade_os.formats.files import create
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.readers.schemas import TRIPLES


class Triple(msgspec.Struct, frozen=True, omit_defaults=True):
    query: str
    positive: str
    negative: str
    # A teacher's score of the positive, less that of the negative.
    margin: float | None = None
    query_id: str | None = None
    positive_id: str | None = None
    negative_id: str | None = None


_NAMES = (("query", "anchor", "question"), ("positive", "pos"), ("negative", "neg"))


def read_triples(paths: Iterable[str | os.PathLike[str]], **layout: str) -> Iterator[Triple | InputError]:
    """A record that is no triple comes as the error that says why. `layout` is as for `RecordReader`."""
    reader = RecordReader(paths, TRIPLES, **layout)
    for record in reader:
        try:
            yield _to_triple(record, reader.place)
        except InputError as error:
            yield error


def _to_triple(record: Record, place: str) -> Triple:
    if UNPARSED_KEY in record:
        raise InputError(record[ERROR_KEY])
    query, positive, negative = texts = [_value(record, names) for names in _NAMES]
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise InputError(f"{place}: a triple needs the texts query, positive and negative. Correct it.")
    if (query + positive + negative).isdigit():
        raise InputError(f"{place}: this triple holds ids. Give the texts, as `splade-os mine` writes them.")
    try:
        margin = None if (given := _value(record, ("margin",))) in (None, "") else float(str(given))
    except ValueError:
        margin = math.nan
    if margin is not None and not math.isfinite(margin):
        raise InputError(f"{place}: the margin must be a number with a decimal point, not {given!r:.40}.")
    return Triple(query, positive, negative, margin)


def _value(record: Record, names: tuple[str, ...]) -> str:
    return record.get(names[0] if names[0] in record else spelling(names, record) or "")  # type: ignore[return-value]


def write_triples(path: Path, triples: Iterable[Triple]) -> int:
    """Returns how many were written."""
    count = 0
    with create(path) as file:
        for triple in triples:
            file.write(to_json(triple) + b"\n")
            count += 1
    return count
