"""Fusing several rankings into one."""

from collections import defaultdict
from collections.abc import Sequence

from splade_os.cluster.responses import StoredDocument

_RRF_CONSTANT = 60


def fuse(
    rankings: Sequence[list[StoredDocument]], weights: Sequence[float], method: str
) -> list[tuple[StoredDocument, float]]:
    """The weighted sum of each side's score divided by its best, or of its reciprocal rank."""
    documents: dict[tuple[str, str], StoredDocument] = {}
    scores: defaultdict[tuple[str, str], float] = defaultdict(float)
    for ranking, weight in zip(rankings, weights, strict=True):
        for rank, document in enumerate(ranking if weight else [], 1):
            key = (document.index, document.id)
            documents.setdefault(key, document)
            best = ranking[0].score or 1.0
            scores[key] += weight * (1 / (_RRF_CONSTANT + rank) if method == "rrf" else (document.score or 0.0) / best)
    return [(documents[key], scores[key]) for key in sorted(scores, key=lambda key: -scores[key])]
