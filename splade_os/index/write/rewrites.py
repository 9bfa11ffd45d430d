"""Rewriting a document that someone else owns: when that is safe, and how it is guarded."""

import uuid
from dataclasses import dataclass
from typing import Any, Literal

from splade_os.cluster.bulk.batch import Write
from splade_os.cluster.bulk.destination import Destination
from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import Source, StoredDocument
from splade_os.errors import ClusterError, IndexStateError, WriteBlockedError
from splade_os.index.mapping.catalog import IndexDetails, IndexMapping
from splade_os.index.mapping.schema import source_bytes
from splade_os.index.write.version_guard import VersionGuard

Versioning = Literal["keep", "internal"]

_BLOCKS = ("blocks.write", "blocks.read_only", "blocks.read_only_allow_delete", "append_only.enabled")


@dataclass(frozen=True)
class Rewriter:
    """Builds the rewrites of one index. Without a `guard`, each raises the document's `_version` by one."""

    index: IndexMapping
    destination: Destination
    guard: VersionGuard | None

    def rewrite(self, stored: StoredDocument, source: Source) -> Write:
        """A write that loses to any change made since `stored` was read."""
        if self.guard is None:
            # The document went through the default pipeline when its owner wrote it.
            return Write(source_bytes(source), stored, pipeline="_none")
        # An index that was empty when the job began had no document to test with.
        self.guard.check(self.index, self.destination, stored)
        return self.guard.write(self.index, stored, source, stored.version)


def check_rewritable(cluster: Cluster, index: IndexMapping, details: IndexDetails) -> None:
    """Refuse an index whose documents cannot be read and written back whole."""
    refusal = f"The documents of {index.name} cannot be rewritten safely, and were left as they are"
    if block := _write_block(details):
        raise WriteBlockedError(f"{refusal}: {block}")
    problem = _source_problem(index, details.settings) or _pipeline_problem(details.settings)
    if problem := problem or _security_problem(cluster, index.name):
        raise IndexStateError(f"{refusal}: {problem}")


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


def _write_block(details: IndexDetails) -> str | None:
    if blocks := [name for name in _BLOCKS if details.settings.get(f"index.{name}") == "true"]:
        return f"it has a write block (index.{blocks[0]}). Lift the block, or leave this index out."
    if details.is_closed:
        return "it is closed. Open it, or leave this index out."
    return None


def _pipeline_problem(settings: dict[str, Any]) -> str | None:
    if (pipeline := settings.get("index.final_pipeline", "_none")) != "_none":
        return (
            f"its final pipeline {pipeline!r} would run on them again. Make it the default pipeline, "
            "or add vectors in the owner's write path with SparseIndex.enrich."
        )
    return None


def _security_problem(cluster: Cluster, index: str) -> str | None:
    """Both products refuse any update from a user who sees only part of a document. This one has no target."""
    absent = f"splade-os-probe-{uuid.uuid4().hex}"
    try:
        # Without require_alias, the update would create an index that has just been deleted.
        cluster.request(
            "POST", path(index, "_update", absent), {"doc": {}}, params={"routing": absent, "require_alias": "true"}
        )
    except ClusterError as error:
        if "FLS" in str(error) or "level security" in str(error):
            return (
                "field-level or document-level security hides data from this user, and a rewrite would drop "
                "it. Use credentials that see whole documents."
            )
        if error.status not in (400, 404):
            raise
    return None
