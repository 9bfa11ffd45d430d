"""Scanning every index behind a name again and again, and rewriting the documents that need it."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from splade_os.cluster.bulk.batch import Change, Write
from splade_os.cluster.bulk.destination import REPLACED, Destination
from splade_os.cluster.responses import StoredDocument
from splade_os.cluster.scan import Scanner
from splade_os.errors import ClusterError, IndexGoneError, IndexStateError, SpladeError, WriteBlockedError
from splade_os.formats.outcomes import Outcome, Status
from splade_os.index.mapping import catalog
from splade_os.index.mapping import snapshot as snapshots
from splade_os.index.mapping.catalog import IndexDetails, IndexMapping
from splade_os.index.write.context import WriteContext
from splade_os.index.write.guards.preflight import check_can_rewrite
from splade_os.index.write.guards.rewrites import Rewriter

log = logging.getLogger(__name__)

# A document that is written during a round moves behind it, so later rounds collect it. A busy owner
# would keep them coming for ever.
_MOST_ROUNDS = 5

Changes = Callable[[Rewriter, Iterator[StoredDocument]], Iterable[Change]]


@dataclass
class _Scanned:
    """One concrete index. It has no rewriter while it takes no writes."""

    index: IndexMapping
    details: IndexDetails
    destination: Destination
    scanner: Scanner | None = None
    rewriter: Rewriter | None = None
    is_checked: bool = False


class ScanRounds:
    """Each round sees what was written since the one before. Use it in a `with` block.

    Args:
        context: The job.
        filters: Scan only the documents that match these clauses.
        is_follower: Pass over an index that is closed, read-only, down or deleted, instead of stopping.
        delay: Leave a document alone for this many seconds after it was written.
    """

    def __init__(
        self, context: WriteContext, filters: Iterable[dict[str, Any]] = (), is_follower: bool = False, delay: float = 0
    ):
        self._context = context
        self._filters = list(filters)
        self._is_follower = is_follower
        self._indexes: dict[str, _Scanned] = {}
        self._checked_at = time.monotonic()
        self._warnings: dict[str, str] = {}
        self._rounds = 0
        self.delay = delay
        # For `lag`: the job's own writes before this round, how many of them it has read back, and its open documents.
        self._written_before = self._read_back = context.report.written
        self._taken = 0
        self._outcomes_before = context.report.read

    def __enter__(self) -> ScanRounds:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with ExitStack() as stack:
            for scanned in self._indexes.values():
                if self._is_follower:
                    stack.callback(scanned.destination.release)
                else:
                    stack.callback(scanned.destination.__exit__, kind, error, trace)

    @property
    def is_check_due(self) -> bool:
        """Whether the indexes were last checked a while ago."""
        return time.monotonic() - self._checked_at > snapshots.REREAD_SECONDS

    def check(self, indexes: list[IndexMapping]) -> list[Rewriter]:
        """Check each index that is new, has a new mapping, or was checked a while ago. Returns the writable ones."""
        is_first = not self._indexes
        if self.is_check_due:
            self._check_all_again()
        for name in self._indexes.keys() - {index.name for index in indexes}:
            # A follower goes where the name goes. Any other job has to know whether its index still exists.
            with self.riding_out_outages(name), self._indexes.pop(name).destination:
                pass
        blocks = [block for index in indexes if (block := self._check(index))]
        if (
            is_first
            and len(blocks) == len(indexes)
            and not any(each.details.is_closed for each in self._indexes.values())
        ):
            raise blocks[0]
        return [rewriter for index in indexes if (rewriter := self._indexes[index.name].rewriter)]

    def round(self, rewriters: list[Rewriter], changes: Changes) -> int:
        """Write what `changes` makes of each index's new documents. Returns how many needed a change."""
        submitted, self._written_before = 0, self._context.report.written
        for name in [rewriter.index.name for rewriter in rewriters]:
            with self.riding_out_outages(name):
                submitted += self._scan(name, changes)
        self._rounds += 1
        self._read_back = self._written_before
        return submitted

    def until_quiet(self, one_round: Callable[[], int]) -> None:
        """Run rounds until one after the first finds nothing to do, and make the writes searchable."""
        while (one_round() or self._rounds == 1) and self._rounds < _MOST_ROUNDS:
            pass
        self._context.cluster.refresh(self._context.index)

    def start_over(self) -> None:
        """End the scan under way, and let the next round read every document again."""
        for scanned in self._indexes.values():
            scanned.scanner = self._scanner(scanned)

    def count_unchanged(self) -> None:
        """Report a document that needed no change."""
        # Later rounds meet our own writes, which are counted already.
        if self._rounds == 0:
            self._context.report.add(Outcome("unchanged"))
        else:
            self._taken -= 1
            self._read_back = min(self._read_back + 1, self._written_before)

    def scanners(self) -> list[tuple[Scanner, IndexMapping, IndexDetails]]:
        """The scanner of each index that takes writes."""
        return [(it.scanner, it.index, it.details) for it in self._indexes.values() if it.scanner and it.rewriter]

    def lag(self) -> tuple[int, float] | None:
        """How many documents wait, and the time before which no write does. It may be called from any thread.

        None until the indexes have been checked.
        """
        now, report, known = time.time(), self._context.report, list(self._indexes.values())
        scanners = [each.scanner for each in known if each.scanner and not each.details.is_closed]
        backlogs = [scanner.backlog() for scanner in scanners]
        is_open = self._taken - (report.read - self._outcomes_before)
        waiting = max(0, sum(backlogs) - (report.written - self._read_back)) + max(0, is_open)
        behind = [
            each.current_until for each, backlog in zip(scanners, backlogs, strict=True) if backlog or is_open > 0
        ]
        return (waiting, min(behind, default=now) if waiting else now) if known else None

    def pass_over(self, index: str, error: SpladeError) -> None:
        """Warn that a follower cannot write to this index for now. Any other job stops with the error."""
        if not self._is_follower:
            raise error
        self._warn(index, error)

    @contextmanager
    def riding_out_outages(self, index: str = "") -> Iterator[None]:
        """Let a follower go on after an error that may pass, or that concerns only one index behind its name."""
        try:
            yield
        except (ClusterError, IndexGoneError) as error:
            if not self._will_resume(error):
                raise
            if not (isinstance(error, ClusterError) and error.transient):
                # Raises if the name itself is gone.
                catalog.read_indexes(self._context.cluster, self._context.index)
            self._warn(index, error)
            self._check_all_again()

    def _scan(self, name: str, changes: Changes) -> int:
        scanned, submitted = self._indexes.get(name), 0
        if not (scanned and (scanner := scanned.scanner) and scanned.rewriter):
            return 0
        try:
            with self._context.writer(scanned.destination, self._will_resume) as writer:
                for change in changes(scanned.rewriter, self._counted(scanner.changes())):
                    # `changes` repeats the checks now and then, which may have ended this scan.
                    if not self._is_writable(scanned) or scanned.scanner is not scanner:
                        return submitted
                    writer.submit(change)
                    submitted += 1
            scanner.commit()
        finally:
            scanner.abandon()
            self._taken, self._outcomes_before = 0, self._context.report.read
            if not self._is_writable(scanned):
                scanned.destination.release()
        if self._warnings.pop(name, None):
            log.info("Following %s again.", name)
        return submitted

    def _counted(self, documents: Iterator[StoredDocument]) -> Iterator[StoredDocument]:
        for document in documents:
            self._taken += 1
            self._context.report.activity.scanned += 1
            yield document

    def _is_writable(self, scanned: _Scanned) -> bool:
        return self._indexes.get(scanned.index.name) is scanned and scanned.rewriter is not None

    def _check(self, index: IndexMapping) -> WriteBlockedError | None:
        """Returns the block, where a follower passes over the index."""
        scanned, context = self._indexes.get(index.name), self._context
        if scanned and scanned.is_checked and scanned.index == index:
            return None
        details = catalog.read_details(context.cluster, index.name, context.index)
        if scanned and scanned.details.uuid != details.uuid:
            if not self._is_follower or index.name in context.index.split(","):
                raise IndexStateError(REPLACED.format(index.name))
            scanned = None
        if scanned is None:
            destination = Destination(context.cluster, index.name, details.uuid, hides_vectors=details.hides_vectors)
            destination.may_add_alias = not (context.dry_run or details.is_in_data_stream)
            scanned = self._indexes[index.name] = _Scanned(index, details, destination)
        scanned.index, scanned.details, scanned.rewriter = index, details, None
        try:
            rewriter = context.rewriter(index, details, scanned.destination)
        except WriteBlockedError as block:
            if not self._is_follower:
                raise
            # An index is often made read-only once it has rolled over.
            scanned.destination.release()
            scanned.is_checked = True
            self._warn(index.name, block)
            return block
        if scanned.scanner is None:
            scanner = self._scanner(scanned)
            scanner.check()
            check_can_rewrite(rewriter)
            scanned.scanner = scanner
        if rewriter.guard:
            rewriter.guard.check(index, scanned.destination)
        scanned.rewriter, scanned.is_checked = rewriter, True
        return None

    def _scanner(self, scanned: _Scanned) -> Scanner:
        context, filters = self._context, scanned.details.alias_filters + self._filters
        return Scanner(
            context.cluster, scanned.index.name, scanned.details.settings, filters, context.slice, delay=self.delay
        )

    def _check_all_again(self) -> None:
        self._checked_at = time.monotonic()
        for scanned in self._indexes.values():
            scanned.is_checked = False

    def _will_resume(self, error: BaseException) -> bool:
        if isinstance(error, ClusterError):
            may_pass = error.transient or error.kind in ("index_not_found_exception", "cluster_block_exception")
            return self._is_follower and may_pass
        return self._is_follower and isinstance(error, IndexGoneError)

    def _warn(self, index: str, error: Exception) -> None:
        if self._warnings.get(index) != str(error):
            self._warnings[index] = str(error)
            log.warning("New documents of %s get no vectors for now. %s", index or self._context.index, error)


def address_of(stored: StoredDocument) -> dict[str, Any]:
    """What a file of failures records of a document."""
    return {"_id": stored.id, "_index": stored.index} | ({"_routing": stored.routing} if stored.routing else {})


def rewrite_of(address: dict[str, Any], size: int, plan: Callable[[StoredDocument | None], Write | Status]) -> Change:
    """The change that `plan` makes to the scanned document at this address."""
    return Change(address["_id"], address.get("_routing"), size, address, plan, is_from_scan=True)
