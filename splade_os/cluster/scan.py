"""Reading an index in sequence-number order.

The cluster holds no scroll or point in time for it, so nothing expires and a restart loses nothing.
Every write takes a new number, so the next round sees exactly what has changed since the last.
"""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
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
# Up to here, a backlog of writes is taken for as many documents, without counting them.
_UNCOUNTED_WRITES = 1000


# A shard's number, the sequence number up to which it was dealt with, and its history.
ShardCheckpoint = tuple[str, int, str]


class _Position(NamedTuple):
    newest: int
    # Every write up to here is on every copy of the shard.
    complete: int
    # A restored snapshot starts a new history, in which the same numbers mean other writes.
    history: str


class Scanner:
    """The documents of one concrete index that were written since the last round.

    Args:
        cluster: The cluster that holds the index.
        index: Its concrete name.
        settings: Its flat settings.
        filters: Only documents that match these clauses are read.
        part: Only those of this slice.
        delay: A write is left for a later round until it was first seen this many seconds ago.
        doc_values: Read these fields' doc values in place of the source.
    """

    def __init__(
        self,
        cluster: Cluster,
        index: str,
        settings: dict[str, Any],
        filters: list[dict[str, Any]],
        part: Slice | None = None,
        *,
        delay: float = 0,
        doc_values: Sequence[str] = (),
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
        self._delay = delay
        self._seen: deque[tuple[float, dict[str, _Position]]] = deque()
        self._fetched = {"_source": False, "docvalue_fields": list(doc_values)} if doc_values else {}
        self._also_wanted: dict[str, Any] | None = None
        # The last sequence number that the round under way has read in each shard.
        self._read: dict[str, int] = {}
        # Every write from before this time has been dealt with.
        self.current_until = self._reached_at = time.time()
        self.has_begun = False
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
        self._reached, self._read, self.has_begun = {}, {}, True
        own = self._ripe_positions()
        cursors = {shard: self._cursor(shard, at) for shard, at in own.items()}
        moved = {shard: at for shard, at in own.items() if at.newest > cursors[shard]}
        if moved:
            # After the positions were taken, so that every write up to them is visible.
            self._cluster.refresh(self._index)
        for shard, position in moved.items():
            for document in self._between(shard, cursors[shard], position.newest):
                self._read[shard] = document.seq_no
                if self._part.holds(document.id):
                    yield document
            self._reached[shard], self._read[shard] = position, position.newest
        if self._also_wanted and own:
            for shard, cursor in cursors.items():
                found = self._between(shard, -1, cursor, self._also_wanted)
                yield from (document for document in found if self._part.holds(document.id))
            self._also_wanted = None

    def commit(self) -> None:
        """Record that the documents of the last `changes` have been dealt with."""
        self._scanned |= self._reached
        self.current_until = self._reached_at

    def abandon(self) -> None:
        """Record that what was read since the last `commit` is still to be dealt with."""
        self._read = {}

    def committed(self) -> list[ShardCheckpoint]:
        """How far the scan has come, for `resume`."""
        return [(shard, position.complete, position.history) for shard, position in sorted(self._scanned.items())]

    def resume(self, shards: Sequence[ShardCheckpoint], also_wanted: dict[str, Any]) -> None:
        """Go on where another scanner stopped. Of older documents, the next round reads those that match the clause."""
        self._scanned = {shard: _Position(seq_no, seq_no, history) for shard, seq_no, history in shards}
        self._also_wanted = also_wanted

    def backlog(self) -> int:
        """About how many documents are still to be read. It asks the cluster, and may be called from any thread."""
        unread, positions = 0, self._positions()
        for shard in map(str, self._own_shards):
            now, before = positions[shard], self._scanned.get(shard)
            after = max(self._read.get(shard, -1), before.newest if before and self._cursor(shard, now) >= 0 else -1)
            if (writes := max(0, now.newest - after)) > _UNCOUNTED_WRITES:
                counting = {"query": self._query(after, now.newest), "size": 0, "track_total_hits": True}
                writes = self._cluster.search(self._index, counting, self._only(shard)).hits.total["value"]
            unread += writes
        return math.ceil(unread / self._part.count / (self._part.inner.count if self._part.inner else 1))

    def _ripe_positions(self) -> dict[str, _Position]:
        now, positions = time.time(), self._cluster.retrying(self._positions)
        self._seen.append((now, {str(shard): positions[str(shard)] for shard in self._own_shards}))
        while len(self._seen) > 1 and now - self._seen[1][0] >= self._delay:
            self._seen.popleft()
        if now - self._seen[0][0] < self._delay:
            return {}
        self._reached_at, ripe = self._seen[0]
        return ripe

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
            shard: _Position(copy["seq_no"]["max_seq_no"], copy["seq_no"]["global_checkpoint"], _history(copy))
            for shard, copies in stats.get("indices", {}).get(self._index, {}).get("shards", {}).items()
            for copy in copies
            if copy["routing"]["primary"] and "seq_no" in copy
        }
        if len(positions) < self._shards:
            raise ClusterError(f"A primary shard of {self._index} is not available. Check its health.", transient=True)
        return positions

    def _between(self, shard: str, after: int, last: int, *filters: dict[str, Any]) -> Iterator[StoredDocument]:
        """Each page looks at a narrow span of numbers, so its cost does not grow with the shard."""
        span = self._page
        while after < last:
            until, size = min(after + span, last), self._page + 1
            hits = self._search(shard, self._query(after, until, *filters), size)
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

    def _search(self, shard: str, query: dict[str, Any], size: int) -> list[StoredDocument]:
        body = {
            "query": query,
            "sort": ["_seq_no"],
            "size": size,
            "seq_no_primary_term": True,
            "track_total_hits": False,
        }
        return self._cluster.search(self._index, body | self._fetched, self._only(shard)).docs

    def _query(self, after: int, until: int, *filters: dict[str, Any]) -> dict[str, Any]:
        return {"bool": {"filter": [{"range": {"_seq_no": {"gt": after, "lte": until}}}, *self._filters, *filters]}}

    def _only(self, shard: str) -> dict[str, str]:
        return {"preference": f"_shards:{shard}{self._copies}"}


def _history(copy: dict[str, Any]) -> str:
    return copy.get("commit", {}).get("user_data", {}).get("history_uuid", "")
