"""Quality against index size and latency, at several levels of pruning."""

import logging
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import msgspec
import pandas as pd

from splade_os.cluster.calls import path
from splade_os.errors import InputError
from splade_os.evaluation.comparison import evaluate
from splade_os.formats.documents import ENCODING_KEY, Record
from splade_os.formats.judgments import Qrels
from splade_os.index.documents import all_documents, sampled_documents
from splade_os.index.mapping.names import DEFAULT_FIELD
from splade_os.index.mapping.schema import Origin
from splade_os.index.sparse_index import SparseIndex
from splade_os.index.temporary import temporary_index
from splade_os.index.write.vector_files import vector_file_entries
from splade_os.pruning import FREQUENT, THRESHOLD_SAMPLE, Pruning, Thresholds
from splade_os.vectors import Query

log = logging.getLogger(__name__)


def sweep(
    index: SparseIndex,
    queries: Mapping[str, Query] | None,
    qrels: Qrels,
    *,
    levels: Sequence[str],
    measures: Sequence[str] = (),
    query_mode: str | None = None,
) -> pd.DataFrame:
    """Measure quality, index size and latency at several levels of pruning.

    Each level is measured in a temporary index of the stored vectors, so no document is encoded again.

    Args:
        index: The index whose vectors are pruned. It is only read.
        queries: Each query's text or ready vector by id, as from `read_queries`.
            None if the judgments have the texts.
        qrels: The judgments, as from `read_qrels`.
        levels: Pruning rules, such as `frequent:1`, `top_k:128` or `max_ratio:0.1`.
        measures: Names that ir_measures knows. By default nDCG@10, RR@10 and R@100.
        query_mode: `expand`, `terms` or `idf`. By default the index's.

    Returns:
        A row for the vectors as stored and one for each level, with the columns of `evaluate` and `index_mib`.
    """
    rows = {}
    for rule in [None, *map(Pruning.parse, levels)]:
        name = str(rule or "as stored")
        if rule and rule.kind == FREQUENT:
            sample = sampled_documents(index.cluster, index.snapshot, THRESHOLD_SAMPLE, seed=0)
            rule = replace(rule, thresholds=Thresholds.of([vector for _, vector in sample]))
        log.info("Measuring %s...", name)
        with _pruned_copy(index, rule) as copy:
            table = evaluate(copy, queries, qrels, modes=["sparse"], measures=measures, query_mode=query_mode)
            rows[name] = table.loc["sparse"].to_dict() | {"index_mib": _size(copy) / 2**20}
    return pd.DataFrame.from_dict(rows, orient="index")


def _pruned_copy(index: SparseIndex, rule: Pruning | None) -> AbstractContextManager[SparseIndex]:
    if (foreign := index.snapshot.foreign) and foreign.nested_path:
        raise InputError(f"A sweep needs one vector for each document, but {foreign.name!r} has one for each chunk.")
    cluster, field, name = index.cluster.for_job(), index.field, f"splade-os-sweep-{uuid.uuid4().hex[:8]}"
    unpruned = msgspec.structs.replace(
        field,
        name=DEFAULT_FIELD,
        undecided=[],
        config=msgspec.structs.replace(field.config, prune=None, thresholds=None),
    )
    origin = msgspec.to_builtins(Origin.of(unpruned))

    def records() -> Iterator[Record]:
        prune = rule or (lambda vector: vector)
        for document in all_documents(cluster, index.snapshot):
            encoded = next(foreign.vectors(document.source), None) if foreign else field.encoded(document.source)
            if isinstance(encoded, list):
                passages = [msgspec.structs.replace(each, vector=prune(each.vector)) for each in encoded]
                yield {"id": document.id, **vector_file_entries(passages), ENCODING_KEY: origin}
            elif encoded:
                yield {"id": document.id, "vector": prune(encoded)}

    return temporary_index(cluster, name, replace(index.snapshot.field_encoder, field=unpruned), records())


def _size(index: SparseIndex) -> int:
    """Bytes in the live segments. The store's size would also count files that a merge has left behind."""
    (shards,) = index.cluster.request("GET", path(index.name, "_segments"))["indices"].values()
    segments = (each for copies in shards["shards"].values() for each in copies[0]["segments"].values())
    return sum(segment["size_in_bytes"] for segment in segments if segment["search"])


def plot_sweep(table: pd.DataFrame, file: Path) -> None:
    """Plot the first measure of a `sweep` table against index size and against latency."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots(1, 2, sharey=True)
    measure = table.columns[0]
    for panel, column, label in zip(
        axes, ("index_mib", "p50_ms"), ("vectors on disk, MiB", "median latency, ms"), strict=True
    ):
        panel.scatter(table[column], table[measure])
        panel.set_xlabel(label)
        panel.margins(0.2)
        for name, row in table.iterrows():
            panel.annotate(name, (row[column], row[measure]), xytext=(5, 4), textcoords="offset points")
    axes[0].set_ylabel(measure)
    figure.savefig(file)
