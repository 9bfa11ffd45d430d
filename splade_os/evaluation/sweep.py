"""Quality against index size and latency, at several levels of pruning."""

import logging
import uuid
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from splade_os.cluster.calls import path
from splade_os.evaluation.comparison import evaluate
from splade_os.formats.judgments import Qrels
from splade_os.index.documents import all_documents
from splade_os.index.sparse_index import SparseIndex
from splade_os.index.temporary import temporary_index
from splade_os.vectors import Pruning, Query

log = logging.getLogger(__name__)


def sweep(
    index: SparseIndex, queries: Mapping[str, Query], qrels: Qrels, *, levels: Sequence[str], **options: Any
) -> pd.DataFrame:
    """Each level is measured in a temporary index of the stored vectors alone, so nothing is encoded again."""
    rows = {}
    for rule in [None, *map(Pruning.parse, levels)]:
        name = str(rule or "as stored")
        log.info("Measuring %s...", name)
        with _pruned_copy(index, rule) as copy:
            rows[name] = evaluate(copy, queries, qrels, modes=["sparse"], **options).loc["sparse"].to_dict()
            rows[name]["index_mib"] = _size(copy) / 2**20
    return pd.DataFrame.from_dict(rows, orient="index")


def _pruned_copy(index: SparseIndex, rule: Pruning | None) -> AbstractContextManager[SparseIndex]:
    cluster, field, name = index.cluster.for_job(), index.field, f"splade-os-sweep-{uuid.uuid4().hex[:8]}"
    unpruned = msgspec.structs.replace(field, config=msgspec.structs.replace(field.config, prune=None))
    stored = ((document.id, field.vector(document.source)) for document in all_documents(cluster, index.snapshot))
    pruned = ({"id": key, "vector": rule(vector) if rule else vector} for key, vector in stored if vector)
    return temporary_index(cluster, name, replace(index.snapshot.field_encoder, field=unpruned), pruned)


def _size(index: SparseIndex) -> int:
    """Of the live segments: the store also counts files that a merge has left behind."""
    (shards,) = index.cluster.request("GET", path(index.name, "_segments"))["indices"].values()
    segments = (each for copies in shards["shards"].values() for each in copies[0]["segments"].values())
    return sum(segment["size_in_bytes"] for segment in segments if segment["search"])


def plot_sweep(table: pd.DataFrame, file: Path) -> None:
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
