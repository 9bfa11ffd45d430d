"""Rankings side by side, on the same judged queries."""

import logging
import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import numpy as np
import pandas as pd

from splade_os.errors import InputError
from splade_os.evaluation.measures import DEFAULT_MEASURES, paired_p_value, parse_measures, per_query
from splade_os.evaluation.own_documents import own_documents
from splade_os.formats.judgments import Qrels, Run, judged_queries
from splade_os.index.documents import sampled_documents
from splade_os.index.queries import Clause, Filter
from splade_os.index.search.hybrid.own_query import has_placeholder
from splade_os.index.search.options import MODES, SearchOptions
from splade_os.index.search.ranking import query_vectors
from splade_os.index.sparse_index import SparseIndex
from splade_os.streams import chunks
from splade_os.vectors import Query, Vector

log = logging.getLogger(__name__)

_TIMED_QUERIES = 100
_SAMPLED_DOCUMENTS = 2000
_DEEPEST = 1000
_IDS_A_REQUEST = 10_000
_FEWEST_TO_FIT = 20
_WEIGHTS = [tenths / 10 for tenths in range(1, 10)]


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        summary: A row for each mode or other run, with the mean measures, significance, latency and sparsity.
        per_query: The measures of each query, indexed by mode and query id.
        runs: The hits of each mode, as `{mode: {query id: {document id: score}}}`.
    """

    summary: pd.DataFrame
    per_query: pd.DataFrame
    runs: dict[str, Run]


def evaluate(
    index: SparseIndex,
    queries: Mapping[str, Query] | None,
    qrels: Qrels,
    *,
    modes: Sequence[str] = (),
    measures: Sequence[str] = (),
    drop_own_document: bool = False,
    other_runs: Mapping[str, Run] | None = None,
    filter: Filter = None,
    query_mode: str | None = None,
    exact: bool = False,
    lexical_query: Clause | None = None,
    fusion: str = SearchOptions.fusion,
    weight: float = SearchOptions.weight,
    cutoff: bool | float = False,
    fit_weight: bool = False,
) -> pd.DataFrame:
    """Measure BM25, SPLADE and hybrid search on judged queries.

    Args:
        index: The index to search.
        queries: Each query's text or ready vector by id, as from `read_queries`. Unjudged queries are left out.
            None if the judgments have the texts.
        qrels: The judgments, as from `read_qrels`.
        modes: Any of `bm25`, `sparse` and `hybrid`. The first is the baseline. By default all three, or only
            `sparse` if any query is a ready vector.
        measures: Names that ir_measures knows. By default nDCG@10, RR@10 and R@100. Significance is on the first.
        drop_own_document: Leave out a hit whose id and text are both the query's own.
        other_runs: Rankings from other systems to score as well, by name, as from `read_run`.
        filter: A clause, or a list of them, that every hit must match.
        query_mode: `expand`, `terms` or `idf`. By default the index's.
        exact: Skip any tuned search plan.
        lexical_query: Your application's own query, with `{{query}}` where the text goes. It is the `bm25` baseline
            and the lexical side of `hybrid`, and its filters apply in every mode.
        fusion: How hybrid search combines its two rankings: `scores` or `rrf`.
        weight: SPLADE's share of a hybrid score, from 0 to 1.
        cutoff: Keep only relevant documents in `sparse` and `hybrid` mode, as for `search`.
        fit_weight: Choose `weight` on half of the queries, and report every mode on the other half.

    Returns:
        A row for each mode or other run, with the mean measures, significance, latency and sparsity.
    """
    return compare(
        index,
        queries,
        qrels,
        modes=modes,
        measures=measures,
        drop_own_document=drop_own_document,
        other_runs=other_runs,
        filter=filter,
        query_mode=query_mode,
        exact=exact,
        lexical_query=lexical_query,
        fusion=fusion,
        weight=weight,
        cutoff=cutoff,
        fit_weight=fit_weight,
    ).summary


def compare(
    index: SparseIndex,
    queries: Mapping[str, Query] | None,
    qrels: Qrels,
    *,
    modes: Sequence[str] = (),
    measures: Sequence[str] = (),
    drop_own_document: bool = False,
    other_runs: Mapping[str, Run] | None = None,
    filter: Filter = None,
    query_mode: str | None = None,
    exact: bool = False,
    lexical_query: Clause | None = None,
    fusion: str = SearchOptions.fusion,
    weight: float = SearchOptions.weight,
    cutoff: bool | float = False,
    fit_weight: bool = False,
) -> Comparison:
    """Like `evaluate`, but also return each query's scores and the hits themselves.

    Args:
        index: The index to search.
        queries: Each query's text or ready vector by id, as from `read_queries`. Unjudged queries are left out.
            None if the judgments have the texts.
        qrels: The judgments, as from `read_qrels`.
        modes: Any of `bm25`, `sparse` and `hybrid`. The first is the baseline. By default all three, or only
            `sparse` if any query is a ready vector.
        measures: Names that ir_measures knows. By default nDCG@10, RR@10 and R@100. Significance is on the first.
        drop_own_document: Leave out a hit whose id and text are both the query's own.
        other_runs: Rankings from other systems to score as well, by name, as from `read_run`.
        filter: A clause, or a list of them, that every hit must match.
        query_mode: `expand`, `terms` or `idf`. By default the index's.
        exact: Skip any tuned search plan.
        lexical_query: Your application's own query, with `{{query}}` where the text goes. It is the `bm25` baseline
            and the lexical side of `hybrid`, and its filters apply in every mode.
        fusion: How hybrid search combines its two rankings: `scores` or `rrf`.
        weight: SPLADE's share of a hybrid score, from 0 to 1.
        cutoff: Keep only relevant documents in `sparse` and `hybrid` mode, as for `search`.
        fit_weight: Choose `weight` on half of the queries, and report every mode on the other half.
    """
    parsed = parse_measures(measures or DEFAULT_MEASURES)
    queries = judged_queries(queries, qrels)
    qrels = {key: qrels[key] for key in queries}
    have_text = all(isinstance(query, str) for query in queries.values())
    modes = list(dict.fromkeys(modes or (MODES if have_text else ["sparse"])))
    search: dict[str, Any] = {"filter": filter, "query_mode": query_mode, "exact": exact}
    search |= {"lexical_query": lexical_query, "fusion": fusion, "weight": weight, "cutoff": cutoff}
    _check_lexical_side(index, modes, lexical_query)
    _check_judged_documents(index, qrels)
    own = own_documents(index, queries) if drop_own_document else set()
    if fit_weight:
        fitting, queries = _halves(queries, modes)
        search["weight"] = _best_weight(_Ranker(index, fitting, search, own), parsed[0], qrels)
        qrels = {key: qrels[key] for key in queries}
    ranker = _Ranker(index, queries, search, own)
    runs, scores, extras = {}, {}, {}
    for mode in modes:
        runs[mode] = ranker.run(mode, max(map(_depth_of, parsed)))
        if mode == "bm25" and lexical_query and not any(runs[mode].values()):
            raise InputError("The lexical query finds nothing for any query. Check its field names and its filters.")
        scores[mode] = per_query(parsed, qrels, runs[mode])
        for depth in (
            sorted({_depth_of(each) for each in parsed})[:-1] if mode == "sparse" and index.snapshot.plans else ()
        ):
            # Each depth has its own plan, so each is scored as users get it.
            shallow = [measure for measure in parsed if _depth_of(measure) == depth]
            scores[mode] |= per_query(shallow, qrels, ranker.run(mode, depth))
        extras[mode] = ranker.latency(mode) | (ranker.sparsity() if mode == "sparse" else {})
        if cutoff:
            extras[mode]["matches"] = ranker.median_matches(mode)
        if fit_weight and mode == "hybrid":
            extras[mode]["weight"] = search["weight"]
    scores |= {name: per_query(parsed, qrels, run) for name, run in (other_runs or {}).items()}
    table = pd.concat({name: pd.DataFrame(values) for name, values in scores.items()}, names=["mode", "query"])
    return Comparison(_summary(table, list(scores), extras), table, runs)


def _depth_of(measure: Any) -> int:
    return measure.params.get("cutoff", _DEEPEST)


def _check_judged_documents(index: SparseIndex, qrels: Qrels) -> None:
    """Every measure would be zero."""
    judged = list(dict.fromkeys(key for grades in qrels.values() for key in grades))
    if not any(index.cluster.count(index.name, {"ids": {"values": ids}}) for ids in chunks(judged, _IDS_A_REQUEST)):
        raise InputError(
            f"{index.name} has none of the judged documents, such as {next(iter(judged), '')!r}. The judgments must "
            "use each document's _id: check their columns, and the --id-field that the index was written with."
        )


def _check_lexical_side(index: SparseIndex, modes: list[str], own: Clause | None) -> None:
    """A baseline that cannot see the query or the text would hand SPLADE a false win."""
    lexical = index.snapshot.lexical_fields
    if own and not has_placeholder(own):
        raise InputError("The lexical query is the same for every query. Write {{query}} where the text goes.")
    if not own and set(modes) != {"sparse"}:
        lexical.require_all()


def _halves(queries: dict[str, Query], modes: list[str]) -> tuple[dict[str, Query], dict[str, Query]]:
    """The same on every run. A text that comes twice stays on one side."""
    texts = sorted({str(query) for query in queries.values()})
    if "hybrid" not in modes or len(texts) < _FEWEST_TO_FIT:
        raise InputError(f"Fitting the weight needs the hybrid mode, and at least {_FEWEST_TO_FIT} judged queries.")
    fitting = set(random.Random(0).sample(texts, len(texts) // 2))
    first, second = ({key: q for key, q in queries.items() if (str(q) in fitting) == side} for side in (True, False))
    return first, second


def _best_weight(ranker: _Ranker, measure: Any, qrels: Qrels) -> float:
    """Among equals, the nearest to the default."""

    def mean_score(weight: float) -> float:
        run = ranker.run("hybrid", _depth_of(measure), weight)
        return fmean(per_query([measure], {key: qrels[key] for key in run}, run)[str(measure)].values())

    return max(sorted(_WEIGHTS, key=lambda weight: abs(weight - SearchOptions.weight)), key=mean_score)


class _Ranker:
    """Runs the judged queries against the index. `own` holds the ids of the queries that are also documents."""

    def __init__(self, index: SparseIndex, queries: dict[str, Query], search: dict[str, Any], own: set[str]):
        self._index = index
        self._queries = queries
        self._search = search
        self._own = own

    def run(self, mode: str, depth: int, weight: float | None = None) -> Run:
        """Search to `depth` hits for every query."""
        options: dict[str, Any] = self._options(mode) | ({} if weight is None else {"weight": weight})
        found = self._index.search_many(self._queries.values(), depth + bool(self._own), fields=[], **options)
        return {
            key: dict([(hit.id, hit.score) for hit in hits if not (hit.id == key and key in self._own)][:depth])
            for key, hits in zip(self._queries, found, strict=True)
        }

    def latency(self, mode: str) -> dict[str, float]:
        """Time the queries one at a time, from text to ten hits, encoding included."""
        timed, seconds = list(self._queries.values())[:_TIMED_QUERIES], []
        for query in timed[:2] + timed:
            started = time.perf_counter()
            self._index.search(query, **self._options(mode))
            seconds.append(time.perf_counter() - started)
        middle, tail = 1000 * np.percentile(seconds[-len(timed) :], [50, 95])
        return {"p50_ms": middle, "p95_ms": tail}

    def median_matches(self, mode: str) -> float:
        """The total that a results page would show for the median query."""
        found = self._index.search_many(self._queries.values(), 0, total=True, **self._options(mode))
        return median(hits.total or 0 for hits in found)

    def _options(self, mode: str) -> dict[str, Any]:
        # The baseline is the search that the team has today, which has no cutoff.
        return self._search | {"mode": mode} | ({"cutoff": False} if mode == "bm25" else {})

    def sparsity(self) -> dict[str, float]:
        """Measure the size of the query vectors and of a sample of the document vectors."""
        index = self._index
        queries = query_vectors(index.snapshot, list(self._queries.values()), self._search["query_mode"])
        documents = [vector for _, vector in sampled_documents(index.cluster, index.snapshot, _SAMPLED_DOCUMENTS)]
        return {
            "query_terms": fmean(map(len, queries)),
            "document_terms": fmean(map(len, documents or [{}])),
            "flops": flops(queries, documents),
        }


def flops(queries: Sequence[Vector], documents: Sequence[Vector]) -> float:
    """The SPLADE paper's FLOPS metric: how many terms a query and a document are expected to share."""
    in_documents = Counter(token for vector in documents for token in vector)
    return sum(in_documents[token] for vector in queries for token in vector) / max(len(queries) * len(documents), 1)


def _summary(table: pd.DataFrame, names: list[str], extras: dict[str, dict[str, float]]) -> pd.DataFrame:
    first = table.iloc[:, 0]
    rows = {name: table.loc[name].mean().to_dict() for name in names}
    for name in names[1:]:
        gains = (first[name] - first[names[0]]).to_numpy()
        rows[name] |= {"won": (gains > 0).sum(), "lost": (gains < 0).sum(), "p_value": paired_p_value(gains)}
    columns = [*table.columns, *(["won", "lost", "p_value"] if names[1:] else [])]
    return pd.DataFrame.from_dict(rows, orient="index")[columns].join(pd.DataFrame.from_dict(extras, orient="index"))
