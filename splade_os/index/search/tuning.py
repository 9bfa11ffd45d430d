"""Measuring faster search plans against exact search, on the user's own index."""

import logging
import random
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean, pstdev

from msgspec.structs import replace

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import StoredDocument
from splade_os.errors import InputError
from splade_os.index.documents import sampled_documents
from splade_os.index.mapping import catalog
from splade_os.index.mapping.schema import Meta
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.queries import Clause, after_the_query, planned_request, search_request
from splade_os.index.sampling import word_span
from splade_os.index.search.execution import Body
from splade_os.index.search.plans import CASES, DEPTH, READY_VECTORS, Plan
from splade_os.index.search.ranking import query_vectors
from splade_os.pruning import FREQUENT, THRESHOLD_SAMPLE, Pruning, Thresholds
from splade_os.vectors import Query, Vector

log = logging.getLogger(__name__)

REQUIRED_OVERLAP = 0.99
# The choice aims higher, so that it seldom fails on the held-out queries.
_AIMED_OVERLAP = 0.9935
_WORTHWHILE_SPEEDUP = 1.1
_DEFERRED_SHARES = (0.08, 0.14, 0.2, 0.25, 0.3, 0.35, 0.4)
# As multiples of the hits that are asked for.
_WINDOWS = (2.5, 5, 10, 20, 40, 70)
_WIDEST_WINDOW = 2000
# A deeper search says more about a plan, so fewer are needed.
_MOST_DEEP_QUERIES = 160
_FEWEST_QUERIES, _MOST_QUERIES, _TIMED_QUERIES = 40, 500, 60
_SAMPLED_DOCUMENTS, _COMMON_TERMS = 3000, 1000
_SPAN_WORDS, _LONGEST_SPAN = (2, 10), 200
_CHARACTERS_DRAWN_FROM = 50_000
_EQUAL_SCORES = 1 - 1e-5


@dataclass(frozen=True)
class Trial:
    """One measurement of a search plan.

    Attributes:
        name: The plan in words, or `exact`.
        queries: The half of the queries that it was measured on: `choice` or `held out`.
        overlap: The mean share of the exact hits that it returned.
        mean_ms: The mean time of a search, in milliseconds.
        speedup: The time of exact search divided by that of the plan.
        depth: How many hits were asked for. Past ten, half of the searches had a filter.
    """

    name: str
    queries: str
    overlap: float
    mean_ms: float
    speedup: float
    depth: int = DEPTH


@dataclass(frozen=True)
class Tuning:
    """The result of tuning.

    Attributes:
        trials: Every measurement, in order.
        chosen: The held-out measurement of the best plan for the top ten, or None if exact search is best.
        deeper: The same for each plan that takes filters and more hits.
        pruning: What `--prune frequent:1` would save, in words. Empty if the field is pruned so already.
    """

    trials: list[Trial]
    chosen: Trial | None
    deeper: list[Trial]
    pruning: str

    @property
    def verdict(self) -> str:
        """The outcome, in a line for each plan."""
        lines = [
            f"Best plan{f' for up to {best.depth} hits, also with a filter' * (best.depth > DEPTH)}: {best.name}. "
            f"On held-out queries: {best.speedup:.1f}x faster, overlap {best.overlap:.3f}."
            for best in filter(None, [self.chosen, *self.deeper])
        ]
        return (
            "\n".join(lines) or f"Exact search is best: no plan was clearly faster at an overlap of {REQUIRED_OVERLAP}."
        )


def tune(
    cluster: Cluster, snapshot: FieldSnapshot, queries: Iterable[Query] | None, query_mode: str | None, dry_run: bool
) -> Tuning:
    """Find the fastest two-phase plans that return 99% of the exact hits, and store them in the index's `_meta`.

    Args:
        cluster: The cluster to measure on.
        snapshot: The vector field to tune.
        queries: Texts or ready vectors. If None, short spans of the documents serve as queries.
        query_mode: The query mode that the plan is for. If None, the index's.
        dry_run: Measure, but store nothing.
    """
    sample = sampled_documents(cluster, snapshot, _SAMPLED_DOCUMENTS)
    if not sample or snapshot.foreign:
        raise InputError(f"{snapshot.name} has no vectors of this package to tune on. Index or backfill it first.")
    rng = random.Random(0)
    pool = list(queries if queries is not None else _pseudo_queries(snapshot, sample, rng))
    used = rng.sample(pool, min(len(pool), _MOST_QUERIES))
    # A repeated query would stand on both sides of the split.
    vectors = list({tuple(sorted(each)): each for each in query_vectors(snapshot, used, query_mode) if each}.values())
    if len(vectors) < _FEWEST_QUERIES:
        raise InputError(f"Tuning needs {_FEWEST_QUERIES} different queries, not {len(vectors)}. Give --queries more.")
    mode = (query_mode or snapshot.field.config.query_mode) if isinstance(used[0], str) else READY_VECTORS
    template = Plan(snapshot.name, snapshot.field.name, mode, 0, 0, *_statistics(sample))
    documents, trials = cluster.count(snapshot.name), list[Trial]()
    chosen: dict[int, tuple[Plan, Trial]] = {}
    for depth, least_share in CASES:
        case = replace(template, depth=depth, least_share=least_share, documents=documents)
        filters = _passing(least_share, cluster, snapshot.name)
        benches = (
            _Bench(cluster, snapshot, vectors[: _MOST_DEEP_QUERIES if filters else None][at::2], depth, filters)
            for at in (0, 1)
        )
        choice, held_out = benches
        if best := _choose(case, choice, held_out, trials):
            chosen[depth] = best
    # Deepest first: release 0.1.0 knows only of the top ten, and takes the last.
    plans = [plan for plan, _ in reversed(chosen.values())]
    for index in [] if dry_run else snapshot.indexes:
        catalog.update_meta(cluster, index.name, lambda meta: _store(meta, template, plans))
    deeper = [trial for depth, (_, trial) in chosen.items() if depth > DEPTH]
    saving = _pruning_saving(snapshot, [vector for _, vector in sample], vectors)
    return Tuning(trials, chosen[DEPTH][1] if DEPTH in chosen else None, deeper, saving)


def _store(meta: Meta, template: Plan, plans: list[Plan]) -> None:
    meta.plans = [*(each for each in meta.plans if each.purpose[:3] != template.purpose[:3]), *plans]


def _passing(share: float, cluster: Cluster, index: str) -> list[Clause]:
    """A filter that any index can take: its most recently written documents."""
    if share == 1:
        return []
    aggregation = {"oldest": {"percentiles": {"field": "_seq_no", "percents": [100 * (1 - share)], "keyed": False}}}
    found = cluster.search(index, {"size": 0, "aggs": aggregation}).aggregations["oldest"]["values"]
    return [{"range": {"_seq_no": {"gte": int(found[0]["value"] or 0)}}}]


def _pruning_saving(snapshot: FieldSnapshot, documents: list[Vector], queries: list[Vector]) -> str:
    if snapshot.field.config.thresholds:
        return ""
    documents = random.Random(0).sample(documents, min(len(documents), 2 * THRESHOLD_SAMPLE))
    rule = Pruning(FREQUENT, 1, Thresholds.of(documents[:THRESHOLD_SAMPLE]))
    before, after = (
        Counter(token for vector in each for token in vector) for each in (documents, map(rule, documents))
    )
    read_before, read_after = (
        max(1, sum(held[token] for query in queries for token in query)) for held in (before, after)
    )
    return (
        f"--prune frequent:1 would keep {after.total() / max(1, before.total()):.0%} of the terms, and these queries "
        f"would read {read_after / read_before:.0%} of the postings. `evaluate --sweep frequent:1` shows its effect on "
        f"ranking, and this encodes nothing: splade-os backfill {snapshot.name} --field pruned --from {snapshot.name} "
        "--prune frequent:1"
    )


def _pseudo_queries(
    snapshot: FieldSnapshot, sample: list[tuple[StoredDocument, Vector]], rng: random.Random
) -> Iterator[str]:
    """One for each vector, so a document gives as many as it has passages."""
    for _, group in groupby(sample, lambda pair: (pair[0].index, pair[0].id)):
        documents = [stored for stored, _ in group][:_MOST_QUERIES]
        if text := snapshot.field.text(documents[0].source)[:_CHARACTERS_DRAWN_FROM]:
            yield from (word_span(text, rng, *_SPAN_WORDS)[:_LONGEST_SPAN] for _ in documents)


def _statistics(sample: list[tuple[StoredDocument, Vector]]) -> tuple[list[tuple[str, float]], float]:
    ranked = Counter(token for _, vector in sample for token in vector).most_common(_COMMON_TERMS)
    holders: dict[str, set[str]] = {token: set() for token, _ in ranked}
    for stored, vector in sample:
        for token in holders.keys() & vector.keys():
            holders[token].add(stored.id)
    common = [(token, round(count / len(sample), 4)) for token, count in ranked if len(holders[token]) >= 2 * DEPTH]
    return common, round((common[-1][1] if common else 1) / 3, 4)


class _Bench:
    """Some queries, and their exact results. With `filters`, every other query has them."""

    def __init__(
        self, cluster: Cluster, snapshot: FieldSnapshot, vectors: list[Vector], depth: int, filters: list[Clause]
    ):
        self._cluster = cluster
        self._snapshot = snapshot
        self._depth = depth
        self._searches = [(vector, [] if at % 2 else filters) for at, vector in enumerate(vectors)]
        self._exact = [self._scores(None, search) for search in self._searches]

    def overlaps(self, plan: Plan) -> Iterator[float]:
        """Yield the share of each query's exact hits that `plan` returns."""
        for search, exact in zip(self._searches, self._exact, strict=True):
            found = self._scores(plan, search)
            # A search that finds too few is repeated exactly, and a hit that ties with the last is as good as it.
            yield 1.0 if len(found) < self._depth else fmean(score >= exact[-1] * _EQUAL_SCORES for score in found)

    def overlap_if_close(self, plan: Plan) -> float | None:
        """Return the mean overlap, or None as soon as too many hits are lost."""
        lost = 0.0
        for overlap in self.overlaps(plan):
            lost += (1 - overlap) / len(self._searches)
            if lost > 1 - _AIMED_OVERLAP:
                return None
        return 1 - lost

    def milliseconds(self, plans: list[Plan]) -> list[float]:
        """Time exact search and then each plan. They take turns, so that caches and load treat them alike."""
        numbered_plans = list(enumerate([None, *plans]))
        totals, timed = (
            [0.0] * len(numbered_plans),
            self._searches[: _TIMED_QUERIES * DEPTH // min(self._depth, 2 * DEPTH)],
        )
        for turn, search in enumerate(timed):
            for place, plan in numbered_plans[turn % len(totals) :] + numbered_plans[: turn % len(totals)]:
                started = time.perf_counter()
                self._cluster.search(self._snapshot.name, self._body(plan, search))
                totals[place] += time.perf_counter() - started
        return [1000 * total / len(timed) for total in totals]

    def _body(self, plan: Plan | None, search: tuple[Vector, list[Clause]]) -> Body:
        vector, filters = search
        planned = plan and planned_request(plan, vector, self._depth, has_passages=bool(self._snapshot.field.passages))
        return (planned or search_request(self._snapshot.sparse_query(vector), self._depth)) | after_the_query(filters)

    def _scores(self, plan: Plan | None, search: tuple[Vector, list[Clause]]) -> list[float]:
        response = self._cluster.search(self._snapshot.name, self._body(plan, search) | {"stored_fields": "_none_"})
        return [hit.score or 0.0 for hit in response.docs]


def _candidates(choice: _Bench, template: Plan) -> Iterator[tuple[Plan, float]]:
    """For each share deferred, the narrowest window that will do. Deferring more never needs a narrower one."""
    windows = [int(each * template.depth) for each in _WINDOWS if each * template.depth <= _WIDEST_WINDOW]
    for deferred in _DEFERRED_SHARES:
        while windows:
            plan = replace(template, deferred=deferred, window=windows[0])
            log.info("Trying for %d hits: %s", plan.depth, plan)
            if overlap := choice.overlap_if_close(plan):
                yield plan, overlap
                break
            del windows[0]


def _choose(template: Plan, choice: _Bench, held_out: _Bench, trials: list[Trial]) -> tuple[Plan, Trial] | None:
    """The fastest plan that also holds on other queries, with that measurement. Each one made is added to `trials`."""
    candidates, depth = list(_candidates(choice, template)), template.depth
    plans = [plan for plan, _ in candidates]
    exact_ms, *times = choice.milliseconds(plans)
    tried = [
        Trial(str(plan), "choice", overlap, ms, exact_ms / ms, depth)
        for (plan, overlap), ms in zip(candidates, times, strict=True)
    ]
    trials += [Trial("exact", "choice", 1.0, exact_ms, 1.0, depth), *tried]
    for trial, plan in sorted(zip(tried, plans, strict=True), key=lambda pair: pair[0].mean_ms):
        if trial.speedup < _WORTHWHILE_SPEEDUP:
            break
        overlaps, (exact_ms, ms) = list(held_out.overlaps(plan)), held_out.milliseconds([plan])
        trials.append(Trial(str(plan), "held out", fmean(overlaps), ms, exact_ms / ms, depth))
        # Less one standard error, as the queries are only a sample.
        is_close = fmean(overlaps) - pstdev(overlaps) / len(overlaps) ** 0.5 >= REQUIRED_OVERLAP
        if is_close and exact_ms / ms >= _WORTHWHILE_SPEEDUP:
            return plan, trials[-1]
    return None
