"""Rewriting a document that someone else owns: when that is safe, and how it is guarded."""

import uuid
from dataclasses import dataclass
from typing import Literal

from splade_os.cluster.bulk.batch import Write
from splade_os.cluster.bulk.destination import Destination
from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import Source, StoredDocument
from splade_os.errors import ClusterError, IndexStateError, InputError, WriteBlockedError
from splade_os.index.mapping.catalog import IndexDetails, IndexMapping
from splade_os.index.mapping.schema import source_bytes
from splade_os.index.write.guards.round_trip import altered_vector, round_trip_problem
from splade_os.index.write.guards.version_guard import VersionGuard

Versioning = Literal["keep", "internal"]

_BLOCKS = ("blocks.write", "blocks.read_only", "blocks.read_only_allow_delete", "append_only.enabled")


@dataclass(frozen=True)
class Rewriter:
    """Builds the rewrites of one index. Without a `guard`, each raises the document's `_version` by one."""

    index: IndexMapping
    details: IndexDetails
    destination: Destination
    guard: VersionGuard | None

    def rewrite(self, stored: StoredDocument, source: Source) -> Write:
        """A write that loses to any change made since `stored` was read."""
        if problem := altered_vector(self.index, self.details, stored.source):
            raise InputError(f"The {problem}")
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
    if problem := round_trip_problem(cluster, index, details) or _security_problem(cluster, index.name):
        raise IndexStateError(f"{refusal}: {problem}")


def _write_block(details: IndexDetails) -> str | None:
    if blocks := [name for name in _BLOCKS if details.is_on(name)]:
        return f"it has a write block (index.{blocks[0]}). Lift the block, or leave this index out."
    if details.is_closed:
        return "it is closed. Open it, or leave this index out."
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
                "field-level security, document-level security or masking hides data from this user, and a "
                "rewrite would drop it. Use credentials that see whole documents."
            )
        if error.status not in (400, 404):
            raise
    return None
