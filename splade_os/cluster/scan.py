"""Reading an index in sequence-number order.

The cluster holds no scroll or point in time for it, so nothing expires and a restart loses nothing.
Every write takes a new number, so the next round sees exactly what has changed since the last.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import StoredDocument
from splade_os.errors import ClusterError
from splade_os.formats.slices import Slice

_POSITION_FIELDS = ",".join(
    f"indices.*.shards.*.{key}" for key in ("seq_no", "routing.primary", "commit.user_data.history_uuid")
)
_PAGE_BYTES = 4 * 2**20
_FIRST_PAGE, _LARGEST_PAGE = 16, 1000


class _Position(NamedTuple):
    newest: int
    # Every write up to here is on every copy of the shard.
    complete: int
    # A restored snapshot starts a new history, in which the same numbers mean other writes.
    history: str


class Scanner:
    """The documents of one concrete index that were written since the last round."""

    def __init__(
        self,
        cluster: Cluster,
        index: str,
        settings: dict[str, Any],
        filters: list[dict[str, Any]],
        part: Slice | None = None,
    ):
        self._cluster = cluster
        self._index = index
        self._filters = filters
        self._shards = int(settings["index.number_of_shards"])
        self._own_shards, self._part = (part or Slice()).of_shards(self._shards)
        # Under segment replication a refresh does not bring the replicas up to date.
        self._copies = "|_primary" if settings.get("index.replication.type") == "SEGMENT" else ""
        self._scanned: dict[str, _Position] = {}
        self._reached: dict[str, _Position] = {}
        self._largest_page = min(_LARGEST_PAGE, int(settings.get("index.max_result_window", 10_000)) - 1)
        self._page = min(_FIRST_PAGE, self._largest_page)

    def check(self) -> None:
        """Raise unless this user can read the shard statistics that a scan needs."""
        try:
            self._cluster.retrying(self._positions)
        except ClusterError as error:
            if error.status not in (403, 404) or error.kind == "index_not_found_exception":
                raise
            raise ClusterError(
                f"This job needs the shard statistics of {self._index}. {error} Where there are none, as on "
                "Serverless, write vectors with `splade-os index` or SparseIndex.enrich."
            ) from error

    def changes(self) -> Iterator[StoredDocument]:
        """The documents written since the last `commit`."""
        self._reached = {}
        positions = self._cluster.retrying(self._positions)
        own = {str(shard): positions[str(shard)] for shard in self._own_shards}
        moved = {shard: at for shard, at in own.items() if at.newest > self._cursor(shard, at)}
        if moved:
            # After the positions were taken, so that every write up to them is visible.
            self._cluster.refresh(self._index)
        for shard, position in moved.items():
            found = self._between(shard, self._cursor(shard, position), position.newest)
            yield from (document for document in found if self._part.holds(document.id))
            self._reached[shard] = position

    def commit(self) -> None:
        """Record that the documents of the last `changes` have been dealt with."""
        self._scanned |= self._reached

    def _cursor(self, shard: str, now: _Position) -> int:
        before = self._scanned.get(shard)
        return before.complete if before and before.history == now.history and before.complete <= now.newest else -1

    def _positions(self) -> dict[str, _Position]:
        stats = self._cluster.send(
            "GET",
            path(self._index, "_stats", "docs"),
            params={"level": "shards", "filter_path": _POSITION_FIELDS},
        )
        positions = {
            shard: _Position(copy["seq_no"]["max_seq_no"], copy["seq_no"]["global_checkpoint"], str(copy.get("commit")))
            for shard, copies in stats.get("indices", {}).get(self._index, {}).get("shards", {}).items()
            for copy in copies
            if copy["routing"]["primary"] and "seq_no" in copy
        }
        if len(positions) < self._shards:
            raise ClusterError(f"A primary shard of {self._index} is not available. Check its health.", transient=True)
        return positions

    def _between(self, shard: str, after: int, last: int) -> Iterator[StoredDocument]:
        """Each page looks at a narrow span of numbers, so its cost does not grow with the shard."""
        span = self._page
        while after < last:
            until, size = min(after + span, last), self._page + 1
            hits = self._search(shard, after, until, size)
            if len(hits) == size:
                # A shrunk index repeats numbers, so the last one of a full page is read again.
                until = hits[-1].seq_no - 1
                hits = [hit for hit in hits if hit.seq_no <= until]
            yield from hits
            if hits:
                fitting = _PAGE_BYTES * len(hits) // (1 + sum(hit.size for hit in hits))
                self._page = max(1, min(fitting, 2 * self._page, self._largest_page))
            elif until < min(after + span, last):
                self._page *= 2
            span = max(self._page, (until - after) * min(8, self._page // max(len(hits), 1)))
            after = until

    def _search(self, shard: str, after: int, until: int, size: int) -> list[StoredDocument]:
        body = {
            "query": {"bool": {"filter": [{"range": {"_seq_no": {"gt": after, "lte": until}}}, *self._filters]}},
            "sort": ["_seq_no"],
            "size": size,
            "seq_no_primary_term": True,
            "track_total_hits": False,
        }
        return self._cluster.search(self._index, body, {"preference": f"_shards:{shard}{self._copies}"}).docs
