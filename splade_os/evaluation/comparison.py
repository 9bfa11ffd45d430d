"""Rankings side by side."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import pandas as pd

from splade_os.errors import InputError
from splade_os.evaluation.measures import DEFAULT_MEASURES, parse_measures, per_query
from splade_os.formats.judgments import Qrels, Query
from splade_os.index.sparse_index import SparseIndex


def evaluate(
    index: SparseIndex,
    queries: Mapping[str, Query],
    qrels: Qrels,
    *,
    modes: Sequence[str] = (),
    measures: Sequence[str] = (),
    query_mode: str | None = None,
) -> pd.DataFrame:
    """One row a mode, one column a measure."""
    parsed = parse_measures(measures or DEFAULT_MEASURES)
    qrels = {key: judged for key, judged in qrels.items() if key in queries}
    if not qrels:
        raise InputError("No query has judgments. Check that the two files use the same query ids.")
    depth = max(measure.params.get("cutoff", 1000) for measure in parsed)
    rows = {}
    for mode in modes or ("bm25", "sparse"):
        run = {}
        for key in qrels:
            body = index.request(queries[key], depth, mode=mode, query_mode=query_mode) | {"_source": False}
            run[key] = {hit.id: hit.score or 0.0 for hit in index.cluster.search(index.name, body).docs}
        rows[mode] = {name: fmean(values.values()) for name, values in per_query(parsed, qrels, run).items()}
    return pd.DataFrame.from_dict(rows, orient="index")
