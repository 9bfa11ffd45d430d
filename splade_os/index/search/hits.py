"""Search results."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from splade_os.cluster.responses import Source, StoredDocument
from splade_os.index.search.passages import INNER_HITS_NAME, Passage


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
        passages: Its best passages, best first, if they were asked for.
    """

    id: str
    score: float
    source: dict[str, Any]
    index: str
    highlights: dict[str, list[str]]
    sort: list[Any] = field(default_factory=list, compare=False)
    inner_hits: dict[str, Hits] = field(default_factory=dict)
    passages: list[Passage] = field(default_factory=list)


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


def to_hit(
    document: StoredDocument, score: float, is_shown: Callable[[str], bool], passages: Iterable[Passage] = ()
) -> Hit:
    """A hit with this score and these passages, and the fields of its source that are shown."""
    # Vectors are dropped here, unparsed: filtering them out on the server costs milliseconds a search.
    source = parsed({key: value for key, value in document.source.items() if is_shown(key)})
    inner = {
        name: Hits((to_hit(each, each.score or 0.0, is_shown) for each in group.docs), group.hits.total.get("value"))
        for name, group in document.inner_hits.items()
        if name != INNER_HITS_NAME
    }
    highlights = parsed(document.highlight)
    return Hit(document.id, score, source, document.index, highlights, document.sort, inner, list(passages))


def selected(value: Any, patterns: Sequence[str], prefix: str = "") -> Any:
    """The fields of a parsed source that the search API's `_source` would keep for these paths or patterns."""
    if isinstance(value, list):
        return [kept for item in value if (kept := selected(item, patterns, prefix))]
    found = {}
    for key, child in value.items() if isinstance(value, dict) else ():
        if any(fnmatchcase(f"{prefix}{key}.", f"{each.replace('[', '[[]')}.*") for each in patterns):
            found[key] = child
        elif kept := selected(child, patterns, f"{prefix}{key}."):
            found[key] = kept
    return found


def parsed(source: Source) -> dict[str, Any]:
    """A source as Python values."""
    return json.loads(msgspec.json.encode(source)) if source else {}
