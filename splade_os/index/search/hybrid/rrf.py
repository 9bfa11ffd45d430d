"""Reciprocal rank fusion, in an order that does not depend on which page is asked for."""

from collections import defaultdict
from collections.abc import Sequence

from splade_os.cluster.responses import StoredDocument
from splade_os.errors import InputError

_CONSTANT = 60
# Fusing deeper lists would reorder the pages already seen. So the top 100 of each side are fused first, then
# what the top 200 add to them, and so on.
_DEPTHS = (100, 200, 400, 800, 1600, 3200, 6400, 10_000)


def depth_for(last_hit: int) -> int:
    """How many hits each side must return for a page that ends at `last_hit`."""
    if last_hit > _DEPTHS[-1]:
        raise InputError(f"Rank fusion reaches {_DEPTHS[-1]:,} hits. Use the default fusion with search_after.")
    return next(depth for depth in _DEPTHS if depth >= last_hit)


def fuse(rankings: Sequence[list[StoredDocument]], weights: Sequence[float]) -> list[tuple[StoredDocument, float]]:
    """Every document of the rankings, best first, with the weighted sum of its reciprocal ranks."""
    fused: dict[tuple[str, str], tuple[StoredDocument, float]] = {}
    ceiling = 1.0
    for depth in _DEPTHS:
        documents: dict[tuple[str, str], StoredDocument] = {}
        scores: defaultdict[tuple[str, str], float] = defaultdict(float)
        for ranking, weight in zip(rankings, weights, strict=True):
            for rank, document in enumerate(ranking[:depth] if weight else [], 1):
                if (key := (document.index, document.id)) not in fused:
                    documents.setdefault(key, document)
                    scores[key] += weight / (_CONSTANT + rank)
        for key in sorted(scores, key=scores.__getitem__, reverse=True):
            ceiling = min(ceiling, scores[key])
            fused[key] = documents[key], ceiling
    return list(fused.values())
