"""Whether an adapted model is better than the one that serves, as the teacher grades them."""

import logging
from typing import Any

import numpy as np

from splade_os.evaluation.measures import ndcg_by_query, paired_p_value
from splade_os.training.data.corpus import Corpus
from splade_os.training.data.pseudo_queries import PseudoQuery
from splade_os.training.engine.teacher import Teacher

log = logging.getLogger(__name__)

_HITS, _TOP_GRADE = 10, 5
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
    qrels = {}
    for at, each in enumerate(queries):
        pool = sorted({key for ranking in rankings for key in ranking[at]})
        scores = dict(zip(pool, teacher.scores([(each.query, texts[key]) for key in pool]), strict=True))
        best = sorted(pool, key=scores.__getitem__, reverse=True)[:_TOP_GRADE]
        qrels[str(at)] = {key: _TOP_GRADE - rank for rank, key in enumerate(best)} or {"": 1}
    runs = (
        {str(at): {key: float(_HITS - rank) for rank, key in enumerate(hits)} for at, hits in enumerate(ranking)}
        for ranking in rankings
    )
    before, after = (np.array(ndcg_by_query(qrels, run)) for run in runs)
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
