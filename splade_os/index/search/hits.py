"""Search results."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec

from splade_os.cluster.responses import Source, StoredDocument


@dataclass(frozen=True, slots=True)
class Hit:
    """One document that a search found.

    Attributes:
        id: Its `_id`.
        score: Its score.
        source: Its fields, without the vectors.
        index: The concrete index that holds it.
        highlights: HTML fragments by field, if they were asked for. The document's own text is escaped.
    """

    id: str
    score: float
    source: dict[str, Any]
    index: str
    highlights: dict[str, list[str]]


def to_hit(document: StoredDocument, score: float, hidden: Collection[str]) -> Hit:
    """A hit with this score, less the `hidden` fields."""
    # Vectors are dropped here, unparsed: filtering them out on the server costs milliseconds a search.
    source = {key: value for key, value in document.source.items() if key not in hidden}
    return Hit(document.id, score, parsed(source), document.index, parsed(document.highlight))


def parsed(source: Source) -> dict[str, Any]:
    """A source as Python values."""
    return json.loads(msgspec.json.encode(source)) if source else {}
