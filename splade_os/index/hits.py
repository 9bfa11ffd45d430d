"""Search results."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec

from splade_os.cluster.responses import SearchResponse, Source


@dataclass(frozen=True, slots=True)
class Hit:
    id: str
    score: float
    source: dict[str, Any]
    index: str


def read_hits(response: SearchResponse, hidden: Collection[str]) -> list[Hit]:
    return [Hit(hit.id, hit.score or 0.0, _visible(hit.source, hidden), hit.index) for hit in response.docs]


def _visible(source: Source, hidden: Collection[str]) -> dict[str, Any]:
    """Vectors are dropped here, unparsed: filtering them out on the server costs milliseconds a search."""
    return json.loads(msgspec.json.encode({key: value for key, value in source.items() if key not in hidden}))
