"""Keeping an open index in step with the cluster, where fields are switched and aliases are moved."""

import logging
import time

from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.errors import ClusterError, IndexStateError, SpladeError
from splade_os.index.mapping import catalog, schema
from splade_os.index.mapping import snapshot as snapshots
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.mapping.snapshot import FieldSnapshot, no_such_field
from splade_os.index.mapping.unmapped import require_no_unmapped_vectors

log = logging.getLogger(__name__)

# While something is wrong, and after a search that found nothing.
_URGENT_REREAD_SECONDS = 1.0
_DOCUMENTS_LOOKED_AT = 20


class FieldWatcher:
    """Holds the latest snapshot of a field, and knows when searching it would be an empty promise."""

    def __init__(self, snapshot: FieldSnapshot):
        self.adopt(snapshot)
        self._expects_vectors = False
        self._warned_of: list[str] = []

    def adopt(self, snapshot: FieldSnapshot) -> None:
        """Start again from a snapshot that the caller has just read or written."""
        self.snapshot = snapshot
        self._indexes = snapshot.indexes
        self._problem: SpladeError | None = None
        self._read_at = time.monotonic()

    def take_turn(self, is_urgent: bool = False) -> bool:
        """Whether the caller should now call `reread`. Other callers go on with the last snapshot meanwhile."""
        seconds = snapshots.REREAD_SECONDS
        if is_urgent or self._problem:
            seconds = min(seconds, _URGENT_REREAD_SECONDS)
        is_installed = self.snapshot.record or self.snapshot.foreign
        if not is_installed or time.monotonic() - self._read_at <= seconds:
            return False
        self._read_at = time.monotonic()
        return True

    def reread(self, cluster: Cluster) -> None:
        """Read the mappings again, with one attempt. If they cannot be read, the last snapshot stands."""
        try:
            self._read(cluster, cluster.send("GET", path(self.snapshot.name, "_mapping")))
            self._problem = None
        except SpladeError as error:
            if not isinstance(error, ClusterError) or error.kind == "index_not_found_exception":
                self._problem = error

    def searchable(self) -> FieldSnapshot:
        """The snapshot to search with. Raises if the last read showed that nothing could be found."""
        if problem := self._problem:
            raise problem.with_traceback(None)
        if (lacking := self._lacking(self._indexes)) != self._warned_of:
            self._warned_of = lacking
            if lacking:
                log.warning("%s", self._partly_missing(lacking))
        return self.snapshot

    def check_health(self, cluster: Cluster) -> None:
        """Raise unless the cluster answers, and every index behind the name that has documents can be searched."""
        self._expects_vectors = True
        self._read(cluster, cluster.request("GET", path(self.snapshot.name, "_mapping")))
        self._problem = None
        lacking = self._lacking(self._indexes)
        if lacking and cluster.count(self.snapshot.name, {"terms": {"_index": lacking}}):
            raise IndexStateError(self._partly_missing(lacking))

    def _read(self, cluster: Cluster, mappings: dict[str, object]) -> None:
        indexes = catalog.indexes_in(mappings, self.snapshot.name)
        has_moved = [index.name for index in indexes] != [index.name for index in self._indexes]
        snapshot = self.snapshot = self.snapshot.updated(indexes)
        snapshot.require_not_removed(indexes)
        # A `_meta` that was overwritten changes nothing, but another index must say which model it holds.
        is_unknown = has_moved and not snapshot.foreign and not catalog.searched_field(indexes, snapshot.field.name)
        if is_unknown or len(self._lacking(indexes)) == len(indexes):
            for index in indexes:
                require_no_unmapped_vectors(cluster, index, snapshot.field.name)
            raise no_such_field(indexes, snapshot.name, snapshot.field.name)
        self._indexes = indexes
        self._expects_vectors |= has_moved
        if not snapshot.foreign:
            self._require_vectors(cluster)

    def _require_vectors(self, cluster: Cluster) -> None:
        """An index that was rebuilt from a copy of the mapping has the field, and nothing in it."""
        name, field = self.snapshot.name, self.snapshot.field
        stamped = {"size": 0, "track_total_hits": 1, "terminate_after": 1, "query": schema.has_stamp(field.name)}
        if cluster.search(name, stamped).hits.total["value"]:
            self._expects_vectors = True
        elif self._expects_vectors:
            # Vectors that were written without this package have no stamp.
            first = {"size": _DOCUMENTS_LOOKED_AT, "_source": [*field.text_fields, field.nested_path or field.name]}
            sources = [hit.source for hit in cluster.search(name, first).docs]
            if any(map(field.text, sources)) and not any(map(field.encoded, sources)):
                raise IndexStateError(
                    f"The documents of {name} have no vectors in {field.name!r}. Run `splade-os backfill {name}`."
                )

    def _lacking(self, indexes: list[IndexMapping]) -> list[str]:
        return [index.name for index in indexes if not index.maps(self.snapshot.field)]

    def _partly_missing(self, lacking: list[str]) -> str:
        name = self.snapshot.name
        return (
            f"SPLADE cannot find the documents of {', '.join(lacking)}: behind {name}, only the other indexes have "
            f"the field {self.snapshot.field.name!r}. Run `splade-os backfill {name}`."
        )
