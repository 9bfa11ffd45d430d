"""Rankings side by side, on the same judged queries."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from splade_os.errors import InputError
from splade_os.evaluation.measures import DEFAULT_MEASURES, parse_measures, per_query
from splade_os.evaluation.own_documents import own_documents
from splade_os.formats.judgments import Qrels, Run
from splade_os.index.documents import sampled_documents
from splade_os.index.search import plans
from splade_os.index.search.execution import query_vectors
from splade_os.index.search.options import MODES
from splade_os.index.sparse_index import SparseIndex
from splade_os.vectors import Query, Vector

log = logging.getLogger(__name__)

_TIMED_QUERIES = 100
_SAMPLED_DOCUMENTS = 2000
_DEEPEST = 1000


@dataclass(frozen=True)
class Comparison:
    """`summary` has a row for each ranking, and `per_query` one for each ranking and query."""

    summary: pd.DataFrame
    per_query: pd.DataFrame
    runs: dict[str, Run]


def evaluate(index: SparseIndex, queries: Mapping[str, Query], qrels: Qrels, **options: Any) -> pd.DataFrame:
    """The summary of `compare`."""
    return compare(index, queries, qrels, **options).summary


def compare(
    index: SparseIndex,
    queries: Mapping[str, Query],
    qrels: Qrels,
    *,
    modes: Sequence[str] = (),
    measures: Sequence[str] = (),
    drop_own_document: bool = False,
    other_runs: Mapping[str, Run] | None = None,
    **search: Any,
) -> Comparison:
    """Wins, losses and p-values are on the first measure, against the first mode. `search` is as for `search`."""
    parsed = parse_measures(measures or DEFAULT_MEASURES)
    queries, qrels = _judged(queries, qrels)
    have_text = all(isinstance(query, str) for query in queries.values())
    modes = list(dict.fromkeys(modes or (MODES if have_text else ["sparse"])))
    ranker = _Ranker(index, queries, search, own_documents(index, queries) if drop_own_document else set())
    runs, scores, extras = {}, {}, {}
    for mode in modes:
        runs[mode] = ranker.run(mode, max(measure.params.get("cutoff", _DEEPEST) for measure in parsed))
        scores[mode] = per_query(parsed, qrels, runs[mode])
        shallow = [measure for measure in parsed if measure.params.get("cutoff", _DEEPEST) <= plans.DEPTH]
        if mode == "sparse" and index.snapshot.plans and shallow:
            # The top ten as users get them: a deeper search gives way to the exact one.
            scores[mode] |= per_query(shallow, qrels, ranker.run(mode, plans.DEPTH))
        extras[mode] = ranker.latency(mode) | (ranker.sparsity() if mode == "sparse" else {})
    scores |= {name: per_query(parsed, qrels, run) for name, run in (other_runs or {}).items()}
    table = pd.concat({name: pd.DataFrame(values) for name, values in scores.items()}, names=["mode", "query"])
    return Comparison(_summary(table, list(scores), extras), table, runs)


def _judged(queries: Mapping[str, Query], qrels: Qrels) -> tuple[dict[str, Query], Qrels]:
    judged = {key: query for key, query in queries.items() if key in qrels}
    if not judged:
        raise InputError("No query has judgments. Check that the two files use the same query ids.")
    if len(judged) < len(qrels):
        log.warning("%d judged queries are not among the queries, and are left out.", len(qrels) - len(judged))
    return judged, {key: qrels[key] for key in judged}


class _Ranker:
    def __init__(self, index: SparseIndex, queries: dict[str, Query], search: dict[str, Any], own: set[str]):
        self._index = index
        self._queries = queries
        self._search = search
        self._own = own

    def run(self, mode: str, depth: int) -> Run:
        found = self._index.search_many(
            self._queries.values(), depth + bool(self._own), mode=mode, fields=[], **self._search
        )
        return {
            key: dict([(hit.id, hit.score) for hit in hits if not (hit.id == key and key in self._own)][:depth])
            for key, hits in zip(self._queries, found, strict=True)
        }

    def latency(self, mode: str) -> dict[str, float]:
        """From a query to its ten hits, one at a time, encoding included."""
        timed, seconds = list(self._queries.values())[:_TIMED_QUERIES], []
        for query in timed[:2] + timed:
            started = time.perf_counter()
            self._index.search(query, mode=mode, **self._search)
            seconds.append(time.perf_counter() - started)
        median, tail = 1000 * np.percentile(seconds[-len(timed) :], [50, 95])
        return {"p50_ms": median, "p95_ms": tail}

    def sparsity(self) -> dict[str, float]:
        index = self._index
        queries = query_vectors(index.snapshot, list(self._queries.values()), self._search.get("query_mode"))
        documents = [
            vector for _, vector in sampled_documents(index.cluster, index.name, index.field, _SAMPLED_DOCUMENTS)
        ]
        return {
            "query_terms": fmean(map(len, queries)),
            "document_terms": fmean(map(len, documents or [{}])),
            "flops": flops(queries, documents),
        }


def flops(queries: Sequence[Vector], documents: Sequence[Vector]) -> float:
    """The paper's metric: how many terms a query and a document are expected to share."""
    in_documents = Counter(token for vector in documents for token in vector)
    return sum(in_documents[token] for vector in queries for token in vector) / max(len(queries) * len(documents), 1)


def _summary(table: pd.DataFrame, names: list[str], extras: dict[str, dict[str, float]]) -> pd.DataFrame:
    first = table.iloc[:, 0]
    rows = {name: table.loc[name].mean().to_dict() for name in names}
    for name in names[1:]:
        gains = (first[name] - first[names[0]]).to_numpy()
        rows[name] |= {"won": (gains > 0).sum(), "lost": (gains < 0).sum(), "p_value": paired_t_test(gains)}
    columns = [*table.columns, *(["won", "lost", "p_value"] if names[1:] else [])]
    return pd.DataFrame.from_dict(rows, orient="index")[columns].join(pd.DataFrame.from_dict(extras, orient="index"))


def paired_t_test(gains: Any) -> float:
    """Two-sided. scipy.stats has it too, but takes a second to import."""
    if len(gains) < 2 or not gains.any():
        return 1.0
    error = gains.std(ddof=1) / len(gains) ** 0.5
    return float(2 * stdtr(len(gains) - 1, -abs(gains.mean()) / error)) if error else 0.0
