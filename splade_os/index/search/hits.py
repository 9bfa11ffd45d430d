"""Search results."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec

from splade_os.cluster.responses import Source, StoredDocument


@dataclass(frozen=True, slots=True)
class Hit:
    """`highlights` holds HTML fragments by field, with the document's own text escaped."""

    id: str
    score: float
    source: dict[str, Any]
    index: str
    highlights: dict[str, list[str]]


def to_hit(document: StoredDocument, score: float, hidden: Collection[str]) -> Hit:
    # Vectors are dropped here, unparsed: filtering them out on the server costs milliseconds a search.
    source = {key: value for key, value in document.source.items() if key not in hidden}
    return Hit(document.id, score, parsed(source), document.index, parsed(document.highlight))


def parsed(source: Source) -> dict[str, Any]:
    return json.loads(msgspec.json.encode(source)) if source else {}
