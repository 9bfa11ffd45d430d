"""Whether an adapted model is better than the one that serves, as the teacher grades them."""

import logging
from typing import Any

import numpy as np

from splade_os.evaluation.measures import paired_p_value
from splade_os.training.data.corpus import Corpus
from splade_os.training.data.pseudo_queries import PseudoQuery
from splade_os.training.engine.teacher import Teacher

log = logging.getLogger(__name__)

_HITS = 10
# Two-sided, so a model that is no better is recommended one time in ten.
_HIGHEST_P_VALUE = 0.2

Rankings = list[list[str]]


def rankings_of(copy: Corpus, queries: list[PseudoQuery]) -> Rankings:
    """Any model finds the document that a pseudo-query came from, so that one is left out."""
    found = copy.search([each.query for each in queries], _HITS + 1, "sparse")
    return [[key for key in hits if key != each.source][:_HITS] for each, hits in zip(queries, found, strict=True)]


def verdict(teacher: Teacher, queries: list[PseudoQuery], texts: dict[str, str], *rankings: Rankings) -> dict[str, Any]:
    """The teacher grades what either model found, so neither has the advantage of having chosen the pool."""
    log.info("The teacher is grading both models on %d held-out queries.", len(queries))
    gains = [
        _discounted_gains(teacher, each.query, texts, [ranking[at] for ranking in rankings])
        for at, each in enumerate(queries)
    ]
    *found, ideal = np.array(gains).T
    # One norm for all queries. Its own would magnify the noise of a query that nothing answers.
    before, after = (each / (ideal.mean() or 1) for each in found)
    p_value = paired_p_value(after - before)
    return {
        "labels": "model-labelled",
        "validation_queries": len(queries),
        "before": {"nDCG@10": float(before.mean())},
        "after": {"nDCG@10": float(after.mean())},
        "won": int((after > before).sum()),
        "lost": int((after < before).sum()),
        "p_value": p_value,
        "recommended": bool(after.mean() > before.mean() and p_value < _HIGHEST_P_VALUE),
    }


def _discounted_gains(teacher: Teacher, query: str, texts: dict[str, str], rankings: Rankings) -> list[float]:
    """The DCG of each ranking, and then of the best one. A document's gain is its probability of being relevant."""
    pool = sorted({key for hits in rankings for key in hits})
    logits = np.array(teacher.scores([(query, texts[key]) for key in pool]))
    gains = dict(zip(pool, np.exp(-np.logaddexp(0, -logits)), strict=True))
    best = sorted(pool, key=gains.__getitem__, reverse=True)[:_HITS]
    return [sum(gains[key] / np.log2(rank + 2) for rank, key in enumerate(hits)) for hits in [*rankings, best]]
