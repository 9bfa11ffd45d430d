"""One bulk request's worth of changes, from reading the documents to their outcomes."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

from splade_os.cluster.bulk.destination import Destination
from splade_os.cluster.calls import path
from splade_os.cluster.failures import Backoff, from_response
from splade_os.cluster.responses import Fetched, StoredDocument
from splade_os.errors import ClusterError, IndexStateError, InputError
from splade_os.formats.documents import to_json
from splade_os.formats.outcomes import Outcome, Report, Status

# Small Amazon instances take 10 MiB a request.
MAX_REQUEST_BYTES = 10 * 2**20 - 2**16
_TRIES_OF_ONE_TOO_LARGE = 6
_TRIES_OF_CONFLICT = 20
_TRIES_OF_SERVER_ERROR = 3


class Write(NamedTuple):
    """A document to store. It is refused if `replaces` has changed since it was read, or, without one, if it exists."""

    source: bytes
    replaces: StoredDocument | None = None
    # In place of the index's default pipeline.
    pipeline: str | None = None
    # The `_version` that the document must have afterwards.
    version: int | None = None


@dataclass(slots=True)
class Change:
    """`plan` is given the document as it is right now, before every attempt."""

    id: str
    routing: str | None
    size: int
    record: Any
    plan: Callable[[StoredDocument | None], Write | Status]
    expect_new: bool = False
    # A scan meets a document again after anyone has written it, so giving way loses nothing.
    is_from_scan: bool = False
    maybe_written: bool = False
    retries: int = 0


class Address(Protocol):
    """Where a document is."""

    @property
    def id(self) -> str:
        """Its `_id`."""

    @property
    def routing(self) -> str | None:
        """Its routing, if it has its own."""


def fetch(destination: Destination, addresses: Sequence[Address]) -> list[StoredDocument | None]:
    """The newest state of each document, refreshed or not. One attempt."""
    if not addresses:
        return []
    docs = [{"_id": a.id} | ({"routing": a.routing} if a.routing else {}) for a in addresses]
    # Without this, a rewrite would erase the owner's dense vectors.
    params = {"_source_exclude_vectors": "false"} if destination.hides_vectors else None
    url = path(destination.name, "_mget")
    fetched = destination.cluster.send("POST", url, {"docs": docs}, params=params, into=Fetched).docs
    for document in fetched:
        if document.error and "routing_missing" not in str(document.error):
            raise from_response(None, document.error)
    return [document if document.found and not document.error else None for document in fetched]


class Batch:
    """Changes to distinct documents of one index. Each gets exactly one outcome, whatever goes wrong."""

    def __init__(self, destination: Destination, changes: list[Change], report: Report, hurry: threading.Event):
        self._destination = destination
        self._cluster = destination.cluster
        self._report = report
        self._hurry = hurry
        self._open = {id(change): change for change in changes}
        self._largest = len(changes)
        self._refusals = 0

    def abandon(self, status: Status, reason: str) -> None:
        """Give this outcome to every change that has none yet."""
        for change in list(self._open.values()):
            self._settle(change, status, reason)

    def write(self) -> None:
        """Read, plan and send until every change has its outcome. Raises if the whole job must stop."""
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
            lines = [(change, write, self._action(change, write)) for change, write in self._plan(changes)]
            self._send(_first_request(lines))
        except ClusterError as error:
            if error.status not in (400, 413) or error.transient or _concerns_the_job(error):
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
        stored = iter(fetch(self._destination, [change for change in changes if not change.expect_new]))
        writes = []
        for change in changes:
            current = None if change.expect_new else next(stored)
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
        try:
            items = self._destination.bulk(body)
        except ClusterError:
            for change, _, _ in lines:
                change.expect_new, change.maybe_written = False, True
            raise
        errors = [self._take(change, write, item) for (change, write, _), item in zip(lines, items, strict=True)]
        if found := [error for error in errors if error]:
            raise min(found, key=lambda error: error.transient)

    def _take(self, change: Change, write: Write, item: dict[str, Any]) -> ClusterError | None:
        """Settle one item, or leave it open. Returns an error that concerns more than this document."""
        change.expect_new = False
        if "error" not in item:
            self._settle(change, "written")
            if write.version not in (None, item["_version"]):
                raise IndexStateError(
                    f"The pipeline {write.pipeline} no longer keeps each _version, so the job stopped: that of "
                    f"{change.id!r} went from {write.version} to {item['_version']}. Run the command again."
                )
            return None
        error = from_response(item["status"], item["error"])
        if item["status"] == 409 and change.retries < _TRIES_OF_CONFLICT:
            change.retries += 1
        elif item["status"] == 409:
            reason = f"Another writer changed the document during each of {change.retries} tries. Send it again."
            self._settle(change, "skipped" if change.is_from_scan else "failed", reason)
        elif error.transient or item["status"] in (401, 403, 404, 429) or _concerns_the_job(error):
            return error
        elif item["status"] >= 500 and change.retries < _TRIES_OF_SERVER_ERROR:
            # A node that is shutting down fails items in many ways.
            change.retries, change.maybe_written = change.retries + 1, True
        else:
            self._settle(change, "failed", str(error))
        return None

    def _action(self, change: Change, write: Write) -> bytes:
        routing = change.routing or self._destination.routing
        conflicts_allowed = _TRIES_OF_CONFLICT // 2 if write.replaces else 0
        if self._destination.has_pipeline and not write.pipeline and change.retries > conflicts_allowed:
            # The owner's pipeline must be sending the document elsewhere, where no condition of ours can hold.
            return to_json({"index": _address(change.id, routing)})
        return action_line(change.id, routing, write)

    def _settle(self, change: Change, status: Status, reason: str = "") -> None:
        del self._open[id(change)]
        self._report.add(Outcome(status, change.record, reason))


def action_line(document_id: str, routing: str | None, write: Write) -> bytes:
    """The bulk action of a write. It is always conditional, so a request that is applied late changes nothing."""
    address = _address(document_id, routing) | ({"pipeline": write.pipeline} if write.pipeline else {})
    return to_json({"index": address | write.replaces.unchanged_since} if write.replaces else {"create": address})


def _address(document_id: str, routing: str | None) -> dict[str, Any]:
    return {"_id": document_id, "routing": routing} if routing else {"_id": document_id}


def _concerns_the_job(error: ClusterError) -> bool:
    """A missing pipeline is reported as the fault of each document."""
    return "pipeline with id" in str(error) or "no ingest nodes" in str(error)


def _first_request(lines: list[tuple[Change, Write, bytes]]) -> list[tuple[Change, Write, bytes]]:
    """As many as fit in one request. The rest are read again for the next."""
    sizes = accumulate(len(write.source) + len(action) + 2 for _, write, action in lines)
    return lines[: max(1, sum(size <= MAX_REQUEST_BYTES for size in sizes))]
