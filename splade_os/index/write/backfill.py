"""Adding vectors to the documents that an index already has, while their owner keeps writing."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from splade_os.cluster.bulk.batch import Change, Write
from splade_os.cluster.responses import Source, StoredDocument
from splade_os.cluster.scan import Scanner
from splade_os.errors import ClusterError, InputError, WriteBlockedError
from splade_os.formats.outcomes import Outcome, Status
from splade_os.index.mapping import catalog
from splade_os.index.mapping import snapshot as snapshots
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.mapping.installation import install_in
from splade_os.index.mapping.schema import VectorField
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.write.context import WriteContext
from splade_os.index.write.rewrites import RewritableIndex, Versioning, check_rewritable

# A document that is written during a round moves behind it, so later rounds collect it. A busy owner
# would keep them coming for ever.
_MOST_ROUNDS = 5
_POLL_SECONDS = 0.5


@dataclass(slots=True)
class _Outdated:
    address: dict[str, Any]
    text_to_encode: str
    size: int


class ScanRounds:
    """Rounds over every index behind a name. Each round sees what was written since the one before."""

    def __init__(self, context: WriteContext, versioning: Versioning, filters: list[dict[str, Any]]):
        self._context = context
        self._versioning: Versioning = versioning
        self._filters = filters
        self._scanners: dict[str, Scanner] = {}
        self._checked: dict[str, tuple[IndexMapping, RewritableIndex | None]] = {}
        self._passed: set[str] = set()
        self._checked_at = time.monotonic()
        self.rounds = 0

    @property
    def is_check_due(self) -> bool:
        return time.monotonic() - self._checked_at > snapshots.REREAD_SECONDS

    def check(self, indexes: list[IndexMapping]) -> list[RewritableIndex]:
        """The checks are repeated for an index that is new, has a new mapping, or was checked a while ago."""
        if self.is_check_due:
            self._checked, self._checked_at = {}, time.monotonic()
        for index in indexes:
            if index.name not in self._checked or self._checked[index.name][0] != index:
                self._checked[index.name] = (index, self._target(index))
        return [target for index in indexes if (target := self._checked[index.name][1])]

    def _target(self, index: IndexMapping) -> RewritableIndex | None:
        try:
            target = check_rewritable(self._context.cluster, index, self._context.index, self._versioning)
        except WriteBlockedError:
            # An index is often made read-only once it has rolled over, which must not end a follower.
            if index.name not in self._passed:
                raise
            return None
        self._passed.add(index.name)
        if target.uuid not in self._scanners:
            filters = target.alias_filters + self._filters
            self._scanners[target.uuid] = Scanner(
                self._context.cluster, target.name, target.settings, filters, self._context.slice
            )
            self._scanners[target.uuid].check()
        return target

    def round(
        self,
        targets: list[RewritableIndex],
        changes: Callable[[RewritableIndex, Iterator[StoredDocument]], Iterable[Change]],
    ) -> int:
        """Returns how many documents needed a change."""
        submitted = 0
        for target in targets:
            with self._context.writer() as writer:
                for change in changes(target, self._scanners[target.uuid].changes()):
                    writer.submit(change)
                    submitted += 1
        self.rounds += 1
        return submitted

    def until_quiet(self, one_round: Callable[[], int]) -> None:
        while (one_round() or self.rounds == 1) and self.rounds < _MOST_ROUNDS:
            pass

    def count_unchanged(self) -> None:
        # Later rounds meet our own writes, which are counted already.
        if self.rounds == 0:
            self._context.report.add(Outcome("unchanged"))


def address_of(stored: StoredDocument) -> dict[str, Any]:
    return {"_id": stored.id, "_index": stored.index} | ({"_routing": stored.routing} if stored.routing else {})


def rewrite_of(address: dict[str, Any], size: int, plan: Callable[[StoredDocument | None], Write | Status]) -> Change:
    return Change(address["_index"], address["_id"], address.get("_routing"), size, address, plan)


class Backfill:
    def __init__(self, context: WriteContext, snapshot: FieldSnapshot, rounds: ScanRounds):
        self._context = context
        self._snapshot = snapshot
        self._field_encoder = snapshot.field_encoder
        self._field = snapshot.field
        self._rounds = rounds

    def run(self) -> None:
        self._rounds.until_quiet(self._round)
        self._context.cluster.refresh(self._context.index)

    def follow(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                if not self._round():
                    stop.wait(_POLL_SECONDS)
            except ClusterError as error:
                # An old index behind the name may be deleted in the middle of a round.
                if error.kind != "index_not_found_exception":
                    raise
                catalog.read_indexes(self._context.cluster, self._context.index)

    def _round(self) -> int:
        return self._rounds.round(self._targets(), self._changes)

    def _targets(self) -> list[RewritableIndex]:
        """Every index is checked before any is mapped, and mapped before it is written to."""
        indexes = catalog.read_indexes(self._context.cluster, self._context.index)
        targets = self._rounds.check(indexes)
        install_in(self._context.cluster, self._snapshot, indexes)
        return targets

    def _changes(self, target: RewritableIndex, documents: Iterator[StoredDocument]) -> Iterator[Change]:
        for outdated, vector in self._field_encoder.stream(self._outdated(documents)):
            # A round can take days, in which the field may be removed or the index made unsafe.
            if self._rounds.is_check_due:
                self._targets()
            text = outdated.text_to_encode
            entries = self._field.entries(text, vector) if text else {}
            plan = partial(_plan, target, self._field, text, entries)
            yield rewrite_of(outdated.address, outdated.size + sum(map(len, entries.values())), plan)

    def _outdated(self, documents: Iterator[StoredDocument]) -> Iterator[_Outdated]:
        for stored in documents:
            try:
                text = self._field.text(stored.source)
            except InputError as error:
                self._context.report.add(Outcome("failed", address_of(stored), str(error)))
                continue
            if self._field.state(stored.source, text) in ("stale", "missing"):
                yield _Outdated(address_of(stored), text, stored.size)
            else:
                self._rounds.count_unchanged()


def _plan(
    target: RewritableIndex, field: VectorField, text: str, entries: Source, stored: StoredDocument | None
) -> Write | Status:
    if stored is None or field.text(stored.source) != text:
        return "skipped"
    if field.state(stored.source, text) in ("current", "no_text"):
        return "unchanged"
    if not bytes(stored.source.get(field.name, b"null")).startswith((b"{", b"null")):
        raise InputError(f"The document has a value of its own in {field.name!r}. Choose another --field.")
    return target.rewrite(stored, field.without(stored.source) | entries)
