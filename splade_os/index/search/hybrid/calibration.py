"""Measuring the factor that brings BM25's scores to SPLADE's scale, so that one clause can add them.

It is the median, over some pseudo-queries, of SPLADE's top ten scores divided by BM25's. It is kept in `_meta`. A
searcher who may not write measures it from the same seed, and keeps it in memory.
"""

import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from statistics import median

from splade_os.cluster.cluster import Cluster
from splade_os.errors import ClusterError, InputError, SpladeError
from splade_os.forks import after_fork
from splade_os.index.mapping import catalog, schema
from splade_os.index.mapping.schema import Meta, Scale
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.queries import MAX_CLAUSES, Clause, search_request
from splade_os.index.sampling import sample, word_span
from splade_os.index.search.hybrid import own_query

log = logging.getLogger(__name__)

_PSEUDO_QUERIES = 64
_PSEUDO_QUERY_WORDS = (2, 10)
_TOP_HITS = 10
# BM25's weights depend on the size of the index, but only through a logarithm.
_GROWTH_TO_MEASURE_AGAIN = 4
# Searchers watch the growth of a smaller index themselves, as it may be filled by no job.
_SMALL_INDEX, _RECOUNT_SECONDS = 100_000, 60
_MOST_STORED, _MOST_KEPT = 24, 1000


class Calibration:
    """The scales of one open index."""

    def __init__(self) -> None:
        self._measured: dict[tuple[str, ...], Scale] = {}
        self._counted_at: dict[tuple[str, ...], float] = {}
        self._renew_lock()
        after_fork(self, Calibration._renew_lock)

    def factor(
        self, cluster: Cluster, snapshot: FieldSnapshot, query_mode: str | None, own: Clause | None, text: str | None
    ) -> float:
        """What to multiply the lexical score by. `own` is the team's lexical query for `text`, if they have one."""
        if len(self._counted_at) > _MOST_KEPT:
            self._measured, self._counted_at = {}, {}
        purpose = _purpose(snapshot, query_mode, own)
        scale = self._known(snapshot, purpose)
        is_due = time.monotonic() - self._counted_at.setdefault(purpose, time.monotonic()) > _RECOUNT_SECONDS
        if scale and scale.documents < _SMALL_INDEX and is_due:
            self._counted_at[purpose] = time.monotonic()
            with suppress(SpladeError):
                return self._measure_if_outgrown(cluster, snapshot, scale, own, text).factor
        if scale is None:
            with self._lock:
                scale = self._known(snapshot, purpose) or self._measure(cluster, snapshot, purpose, own, text)
        return scale.factor

    def bring_up_to_date(self, cluster: Cluster, snapshot: FieldSnapshot) -> None:
        """After a job: measure for the built-in BM25 query, so that no searcher has to. It never fails the job."""
        purpose = _purpose(snapshot, None, None)
        try:
            if scale := self._known(snapshot, purpose):
                self._measure_if_outgrown(cluster, snapshot, scale, None, None)
            elif snapshot.lexical_fields.weights:
                self._measure(cluster, snapshot, purpose, None, None)
        except SpladeError as error:
            log.debug("The first hybrid search will measure the scale of BM25. %s", error)

    def _known(self, snapshot: FieldSnapshot, purpose: tuple[str, str, str]) -> Scale | None:
        """That of the most documents. Among equals the stored one, so that processes agree."""
        stored = [scale for index in snapshot.indexes for scale in index.meta.scales if scale.purpose == purpose]
        own = self._measured.get(purpose)
        return max([*stored, own] if own else stored, key=lambda scale: scale.documents, default=None)

    def _measure_if_outgrown(
        self, cluster: Cluster, snapshot: FieldSnapshot, scale: Scale, own: Clause | None, text: str | None
    ) -> Scale:
        if _count(cluster, snapshot) < _GROWTH_TO_MEASURE_AGAIN * scale.documents:
            return scale
        return self._measure(cluster, snapshot, scale.purpose, own, text)

    def _measure(
        self,
        cluster: Cluster,
        snapshot: FieldSnapshot,
        purpose: tuple[str, str, str],
        own: Clause | None,
        text: str | None,
    ) -> Scale:
        def lexical(other: str) -> Clause:
            if own:
                return own_query.with_other_text(own, text, other)
            return snapshot.lexical_fields.query(other, MAX_CLAUSES)

        documents = _count(cluster, snapshot)
        factor = _median_ratio(cluster, snapshot, purpose[1], lexical) if documents else None
        if factor:
            scale = Scale(*purpose, factor, documents)
        else:
            # Nothing matched. A guess from no documents gives way to any measurement, and is soon tried again.
            has_built_in = own and snapshot.lexical_fields.weights
            scale = Scale(*purpose, self.factor(cluster, snapshot, purpose[1], None, None) if has_built_in else 1.0, 0)
        self._measured[purpose] = scale
        if factor and not snapshot.foreign:
            with suppress(SpladeError):  # this user may not write, or the index is read-only
                for index in snapshot.indexes:
                    catalog.update_meta(cluster, index.name, _storing(scale))
        return scale

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()


def _purpose(snapshot: FieldSnapshot, query_mode: str | None, own: Clause | None) -> tuple[str, str, str]:
    field = snapshot.field
    return field.label, query_mode or field.config.query_mode, own_query.shape(own) if own else ""


def _count(cluster: Cluster, snapshot: FieldSnapshot) -> int:
    stamped = 0 if snapshot.foreign else cluster.count(snapshot.name, schema.has_stamp(snapshot.field.name))
    return stamped or cluster.count(snapshot.name)


def _median_ratio(
    cluster: Cluster, snapshot: FieldSnapshot, query_mode: str, lexical: Callable[[str], Clause]
) -> float | None:
    def top_scores(clause: Clause) -> list[float]:
        try:
            hits = cluster.search(snapshot.name, search_request(clause, _TOP_HITS) | {"_source": False}).docs
        except ClusterError as error:
            # Its message would quote a document. If the caller's own search is at fault too, that will say so.
            if error.status == 400:
                return []
            raise
        return [hit.score for hit in hits if hit.score]

    texts, ratios = _pseudo_queries(cluster, snapshot), []
    for text, vector in zip(texts, snapshot.field_encoder.encoder().encode_queries(texts, query_mode), strict=True):
        # The first hit alone would mislead: it is the document that the words came from, which suits BM25.
        if pairs := list(zip(top_scores(snapshot.sparse_query(vector)), top_scores(lexical(text)), strict=False)):
            ratios.append(sum(sparse for sparse, _ in pairs) / sum(bm25 for _, bm25 in pairs))
    return float(f"{median(ratios):.2g}") if ratios else None


def _pseudo_queries(cluster: Cluster, snapshot: FieldSnapshot) -> list[str]:
    rng, texts = random.Random(0), []
    for hit in sample(cluster, snapshot.name, _PSEUDO_QUERIES, source=snapshot.field.text_fields, seed=0):
        with suppress(InputError):
            texts.append(word_span(snapshot.field.text(hit.source)[:5000], rng, *_PSEUDO_QUERY_WORDS)[:200])
    return [text.encode(errors="replace").decode() for text in texts if text]


def _storing(scale: Scale) -> Callable[[Meta], None]:
    def store(meta: Meta) -> None:
        same = [each for each in meta.scales if each.purpose == scale.purpose]
        # A process that measured at the same moment has won, and one that came after a removal has lost.
        if scale.field.partition(":")[0] in meta.fields and not any(each.documents >= scale.documents for each in same):
            meta.scales = [*(each for each in meta.scales if each not in same), scale][-_MOST_STORED:]

    return store
