"""Search results."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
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
        sort: Its sort values, if a sort was asked for. Pass those of a page's last hit as `search_after`.
        inner_hits: The hits that `collapse` has folded into this one, by the name given in its `inner_hits`.
    """

    id: str
    score: float
    source: dict[str, Any]
    index: str
    highlights: dict[str, list[str]]
    sort: list[Any] = field(default_factory=list, compare=False)
    inner_hits: dict[str, "Hits"] = field(default_factory=dict)


class Hits(list[Hit]):
    """The hits of one search, best first. It is a plain list, with two more attributes.

    Attributes:
        total: How many documents match, if `total` or `aggs` was asked for. `collapse` does not lower it.
        aggregations: The results of `aggs`, as the cluster returns them.
    """

    def __init__(self, hits: Iterable[Hit] = (), total: int | None = None):
        super().__init__(hits)
        self.total = total
        self.aggregations: dict[str, Any] = {}


def to_hit(document: StoredDocument, score: float, hidden: Collection[str]) -> Hit:
    """A hit with this score, less the `hidden` fields."""
    # Vectors are dropped here, unparsed: filtering them out on the server costs milliseconds a search.
    source = {key: value for key, value in document.source.items() if key not in hidden}
    inner = {
        name: Hits((to_hit(each, each.score or 0.0, hidden) for each in group.docs), group.hits.total.get("value"))
        for name, group in document.inner_hits.items()
    }
    return Hit(document.id, score, parsed(source), document.index, parsed(document.highlight), document.sort, inner)


def parsed(source: Source) -> dict[str, Any]:
    """A source as Python values."""
    return json.loads(msgspec.json.encode(source)) if source else {}
