"""Rewriting a document that someone else owns: when that is safe, and how it is guarded."""

import uuid
from dataclasses import dataclass
from typing import Any, Literal

from splade_os.cluster.bulk.batch import FRESH_READ_SECONDS, Write
from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import Source, StoredDocument
from splade_os.errors import ClusterError, IndexStateError, InputError, WriteBlockedError
from splade_os.index.mapping.catalog import IndexMapping, read_details
from splade_os.index.mapping.schema import source_bytes

Versioning = Literal["keep", "internal"]

_BLOCKS = ("blocks.write", "blocks.read_only", "blocks.read_only_allow_delete", "append_only.enabled")
_SECONDS = {"nanos": 1e-9, "micros": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400, "": 1e-3}


@dataclass(frozen=True)
class RewritableIndex:
    """A concrete index that passed every check."""

    name: str
    uuid: str
    settings: dict[str, Any]
    alias_filters: list[dict[str, Any]]
    keeps_version: bool

    def rewrite(self, stored: StoredDocument, source: Source) -> Write:
        """A write that loses to any change made since `stored` was read."""
        guard: dict[str, Any]
        if self.keeps_version:
            # A raised version would make the cluster refuse the next write of an owner who versions externally.
            guard = {"version": stored.version, "version_type": "external_gte"}
        else:
            guard = stored.unchanged_since
        return Write(source_bytes(source), guard)


def check_rewritable(cluster: Cluster, index: IndexMapping, alias: str, versioning: Versioning) -> RewritableIndex:
    if versioning not in ("keep", "internal"):
        raise InputError(f"versioning must be keep or internal, not {versioning!r}.")
    settings, alias_filters, is_in_data_stream = read_details(cluster, index.name, alias)
    # A data stream takes no external versions, from its owner or from us.
    keeps_version = versioning == "keep" and not is_in_data_stream
    refusal = f"Nothing was changed, as the documents of {index.name} cannot be rewritten safely"
    if block := _write_block(settings):
        raise WriteBlockedError(f"{refusal}: {block}")
    problem = _source_problem(index, settings) or _write_problem(settings, keeps_version)
    if problem := problem or _security_problem(cluster, index.name):
        raise IndexStateError(f"{refusal}: {problem}")
    return RewritableIndex(index.name, settings["index.uuid"], settings, alias_filters, keeps_version)


def _source_problem(index: IndexMapping, settings: dict[str, Any]) -> str | None:
    source = index.mapping.get("_source", {})
    types = {definition.get("type") for definition in index.fields.values()}
    mode = str(source.get("mode") or settings.get("index.mapping.source.mode")).lower()

    def is_on(name: str) -> bool:
        return settings.get(f"index.{name}") == "true"

    if source.get("enabled") is False or mode == "disabled":
        state = "disabled"
    elif source.get("includes") or source.get("excludes"):
        state = "filtered"
    elif mode == "synthetic" or settings.get("index.mode") in ("logsdb", "time_series"):
        state = "synthetic"
    elif (
        is_on("derived_source.enabled")
        or (is_on("knn.derived_source.enabled") and "knn_vector" in types)
        or (is_on("mapping.exclude_source_vectors") and types & {"dense_vector", "sparse_vector", "rank_vectors"})
        or "semantic_text" in types
    ):
        state = "derived"
    else:
        return None
    return (
        f"its _source is {state}, so fields could be lost or altered. Index the original documents into an "
        "index that keeps its whole _source."
    )


def _write_block(settings: dict[str, Any]) -> str | None:
    if blocks := [name for name in _BLOCKS if settings.get(f"index.{name}") == "true"]:
        return f"it has a write block (index.{blocks[0]}). Lift the block, or leave this index out."
    if settings.get("index.verified_before_close") == "true":
        return "it is closed. Open it, or leave this index out."
    return None


def _write_problem(settings: dict[str, Any], keeps_version: bool) -> str | None:
    if (pipeline := settings.get("index.final_pipeline", "_none")) != "_none":
        return (
            f"its final pipeline {pipeline!r} would run on them again. Make it the default pipeline, "
            "or add vectors in the owner's write path with SparseIndex.enrich."
        )
    if keeps_version and _seconds(settings.get("index.gc_deletes", "60s")) < 3 * FRESH_READ_SECONDS:
        return (
            "index.gc_deletes is under 30s, so a deleted document could come back. Raise it, or pass "
            "--versioning internal if no writer sends versions of its own."
        )
    return None


def _seconds(duration: str) -> float:
    number = duration.rstrip("abcdefghijklmnopqrstuvwxyz")
    return float(number) * _SECONDS[duration[len(number) :]]


def _security_problem(cluster: Cluster, index: str) -> str | None:
    """Both products refuse any update from a user who sees only part of a document. This one has no target."""
    absent = f"splade-os-probe-{uuid.uuid4().hex}"
    try:
        cluster.request("POST", path(index, "_update", absent), {"doc": {}}, routing=absent)
    except ClusterError as error:
        if "FLS" in str(error) or "level security" in str(error):
            return (
                "field-level or document-level security hides data from this user, and a rewrite would drop "
                "it. Use credentials that see whole documents."
            )
        if error.status not in (400, 404):
            raise
    return None
