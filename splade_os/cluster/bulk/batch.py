"""One bulk request's worth of changes, from reading the documents to their outcomes."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.failures import Backoff, from_response
from splade_os.cluster.responses import Fetched, StoredDocument
from splade_os.errors import ClusterError, InputError
from splade_os.formats.documents import Document, to_json
from splade_os.formats.outcomes import Outcome, Report, Status

# Small Amazon instances take 10 MiB a request.
MAX_REQUEST_BYTES = 10 * 2**20 - 2**16
_ITEM_FIELDS = "items.*.status,items.*.error,items.*.result,items.*._seq_no,items.*._primary_term"
_SHARD_WAIT = "10s"
# A guarded write is safe only while the cluster remembers deletes: 60 s by default.
FRESH_READ_SECONDS = 10
_TRIES_OF_ONE_TOO_LARGE = 6
_TRIES_OF_CONFLICT = 20
_TRIES_OF_SERVER_ERROR = 3


class Write(NamedTuple):
    """A source, and the bulk parameters that make it conditional on the document as it was read."""

    source: bytes
    guard: dict[str, Any] | None = None
    only_if_new: bool = False
    # For the caller's own document: a request that timed out, and is applied late, must not undo a later one.
    replaces: StoredDocument | None = None


@dataclass(slots=True)
class Change:
    """`plan` is given the document as it is right now, before every attempt."""

    index: str
    id: str
    routing: str | None
    size: int
    record: Any
    plan: Callable[[StoredDocument | None], Write | Status]
    expect_new: bool = False
    maybe_written: bool = False
    retries: int = 0


def fetch(
    cluster: Cluster, index: str, addresses: Sequence[Change] | Sequence[Document]
) -> list[StoredDocument | None]:
    """The newest state of each document, refreshed or not. One attempt."""
    if not addresses:
        return []
    docs = [{"_id": a.id} | ({"routing": a.routing} if a.routing else {}) for a in addresses]
    fetched = cluster.send("POST", path(index, "_mget"), {"docs": docs}, into=Fetched).docs
    for document in fetched:
        if document.error and "routing_missing" not in str(document.error):
            raise from_response(None, document.error)
    return [document if document.found and not document.error else None for document in fetched]


class Batch:
    """Changes to distinct documents of one index. Each gets exactly one outcome, whatever goes wrong."""

    def __init__(self, cluster: Cluster, changes: list[Change], report: Report, hurry: threading.Event):
        self._cluster = cluster
        self._report = report
        self._hurry = hurry
        self._open = {id(change): change for change in changes}
        self._largest = len(changes)
        self._refusals = 0

    def fail_the_rest(self, reason: str) -> None:
        for change in list(self._open.values()):
            self._settle(change, "failed", reason)

    def write(self) -> None:
        backoff = Backoff(self._cluster.patience)
        while self._open:
            before = len(self._open)
            try:
                self._attempt(list(self._open.values())[: self._largest])
            except ClusterError as error:
                time.sleep(backoff.pause_after(error, self._hurry.is_set()))
            if len(self._open) < before:
                backoff = Backoff(self._cluster.patience)

    def _attempt(self, changes: list[Change]) -> None:
        try:
            read_at = time.time()
            writes = self._plan(changes)
            if any(write.guard for _, write in writes) and time.time() - read_at > FRESH_READ_SECONDS:
                self._largest = max(1, len(changes) // 2)
                raise ClusterError("The cluster is too slow to rewrite documents safely.", transient=True)
            lines = [(change, write, _action(change, write)) for change, write in writes]
            self._send(_first_request(lines))
        except ClusterError as error:
            if error.status not in (400, 413):
                raise
            self._narrow([change for change in changes if id(change) in self._open], error)
        else:
            self._refusals = 0
            self._largest *= 2

    def _narrow(self, changes: list[Change], error: ClusterError) -> None:
        """Halve a request that was refused whole, until the document at fault stands alone."""
        self._largest = max(1, len(changes) // 2)
        self._refusals += len(changes) == 1
        if self._refusals >= (_TRIES_OF_ONE_TOO_LARGE if error.status == 413 else 1):
            self._refusals = 0
            too_large = "The document is larger than the cluster takes in one request (413). Split it."
            self._settle(changes[0], "failed", too_large if error.status == 413 else str(error))

    def _plan(self, changes: list[Change]) -> list[tuple[Change, Write]]:
        stored = iter(fetch(self._cluster, changes[0].index, [change for change in changes if not change.expect_new]))
        writes = []
        for change in changes:
            current = None if change.expect_new else next(stored)
            # After a conflict with a document that cannot be read, a pipeline must be sending it elsewhere.
            change.expect_new = current is None and not change.retries
            try:
                planned = change.plan(current)
            except InputError as error:
                self._settle(change, "failed", str(error))
                continue
            if isinstance(planned, Write):
                writes.append((change, planned))
            else:
                # An attempt whose answer was lost may have gone through.
                self._settle(change, "written" if planned == "unchanged" and change.maybe_written else planned)
        return writes

    def _send(self, lines: list[tuple[Change, Write, bytes]]) -> None:
        if not lines:
            return
        body = b"".join(part for _, write, action in lines for part in (action, b"\n", write.source, b"\n"))
        url = path(lines[0][0].index, "_bulk")
        try:
            items = self._cluster.send("POST", url, body, filter_path=_ITEM_FIELDS, timeout=_SHARD_WAIT)["items"]
        except ClusterError:
            for change, _, _ in lines:
                change.expect_new, change.maybe_written = False, True
            raise
        errors = [
            self._take(change, write, *item.values()) for (change, write, _), item in zip(lines, items, strict=True)
        ]
        if found := [error for error in errors if error]:
            raise min(found, key=lambda error: error.transient)

    def _take(self, change: Change, write: Write, item: dict[str, Any]) -> ClusterError | None:
        """Settle one item, or leave it open. Returns an error that concerns more than this document."""
        change.expect_new = False
        if "error" not in item:
            revived = write.guard is not None and item.get("result") == "created"
            if revived:
                self._delete_again(change, item)
            self._settle(change, "skipped" if revived else "written")
            return None
        error = from_response(item["status"], item["error"])
        if item["status"] == 409 and change.retries < _TRIES_OF_CONFLICT:
            change.retries += 1
        elif item["status"] == 409:
            self._settle(change, "skipped")
        elif error.transient or item["status"] in (401, 403, 404, 429):
            return error
        elif item["status"] >= 500 and change.retries < _TRIES_OF_SERVER_ERROR:
            # A node that is shutting down fails items in many ways.
            change.retries, change.maybe_written = change.retries + 1, True
        else:
            self._settle(change, "failed", str(error))
        return None

    def _delete_again(self, change: Change, item: dict[str, Any]) -> None:
        """A rewrite that created its document crossed a delete that did not raise the version."""
        guard = {"if_seq_no": item["_seq_no"], "if_primary_term": item["_primary_term"]}
        self._cluster.request(
            "POST", path(change.index, "_bulk"), to_json({"delete": _address(change) | guard}) + b"\n"
        )

    def _settle(self, change: Change, status: Status, reason: str = "") -> None:
        del self._open[id(change)]
        self._report.add(Outcome(status, change.record, reason))


def _address(change: Change) -> dict[str, Any]:
    address = {"_id": change.id}
    return address | {"routing": change.routing} if change.routing else address


def _action(change: Change, write: Write) -> bytes:
    if write.guard is not None:
        # The document went through the owner's pipeline when they wrote it.
        return to_json({"index": _address(change) | write.guard | {"pipeline": "_none"}})
    if write.replaces and write.replaces.primary_term and change.retries < _TRIES_OF_CONFLICT // 2:
        return to_json({"index": _address(change) | write.replaces.unchanged_since})
    return to_json({"create" if change.expect_new or write.only_if_new else "index": _address(change)})


def _first_request(lines: list[tuple[Change, Write, bytes]]) -> list[tuple[Change, Write, bytes]]:
    """As many as fit in one request. The rest are read again for the next."""
    sizes = accumulate(len(write.source) + len(action) + 2 for _, write, action in lines)
    return lines[: max(1, sum(size <= MAX_REQUEST_BYTES for size in sizes))]
