"""Adding vectors to the documents that an index already has, while their owner keeps writing."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from splade_os.cluster.bulk import Change, Write
from splade_os.cluster.responses import Source, Stored
from splade_os.cluster.scan import Scanner
from splade_os.errors import ClusterError, InputError, WriteBlockedError
from splade_os.formats.outcomes import Outcome, Status
from splade_os.index import catalog
from splade_os.index import view as views
from splade_os.index.catalog import Concrete
from splade_os.index.installation import install_in
from splade_os.index.job import Job
from splade_os.index.rewrites import Target, Versioning, checked_target
from splade_os.index.schema import Field
from splade_os.index.view import View

# A document that is written during a round moves behind it, so later rounds collect it. A busy owner
# would keep them coming for ever.
_MOST_ROUNDS = 5
_POLL_SECONDS = 0.5


@dataclass(slots=True)
class _Outdated:
    address: dict[str, Any]
    text_to_encode: str
    size: int


class Sweep:
    """Rounds over every index behind a name. Each round sees what was written since the one before."""

    def __init__(self, job: Job, versioning: Versioning, filters: list[dict[str, Any]]):
        self._job = job
        self._versioning: Versioning = versioning
        self._filters = filters
        self._scanners: dict[str, Scanner] = {}
        self._checked: dict[str, tuple[Concrete, Target | None]] = {}
        self._passed: set[str] = set()
        self._checked_at = time.monotonic()
        self.rounds = 0

    @property
    def is_check_due(self) -> bool:
        return time.monotonic() - self._checked_at > views.REREAD_SECONDS

    def check(self, indexes: list[Concrete]) -> list[Target]:
        """The checks are repeated for an index that is new, has a new mapping, or was checked a while ago."""
        if self.is_check_due:
            self._checked, self._checked_at = {}, time.monotonic()
        for index in indexes:
            if index.name not in self._checked or self._checked[index.name][0] != index:
                self._checked[index.name] = (index, self._target(index))
        return [target for index in indexes if (target := self._checked[index.name][1])]

    def _target(self, index: Concrete) -> Target | None:
        try:
            target = checked_target(self._job.cluster, index, self._job.index, self._versioning)
        except WriteBlockedError:
            # An index is often made read-only once it has rolled over, which must not end a follower.
            if index.name not in self._passed:
                raise
            return None
        self._passed.add(index.name)
        if target.uuid not in self._scanners:
            filters = target.alias_filters + self._filters
            self._scanners[target.uuid] = Scanner(
                self._job.cluster, target.name, target.settings, filters, self._job.slice
            )
            self._scanners[target.uuid].check()
        return target

    def round(self, targets: list[Target], changes: Callable[[Target, Iterator[Stored]], Iterable[Change]]) -> int:
        """Returns how many documents needed a change."""
        submitted = 0
        for target in targets:
            with self._job.writer() as writer:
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
            self._job.report.add(Outcome("unchanged"))


def address_of(stored: Stored) -> dict[str, Any]:
    return {"_id": stored.id, "_index": stored.index} | ({"_routing": stored.routing} if stored.routing else {})


def rewrite_of(address: dict[str, Any], size: int, plan: Callable[[Stored | None], Write | Status]) -> Change:
    return Change(address["_index"], address["_id"], address.get("_routing"), size, address, plan)


class Backfill:
    def __init__(self, job: Job, view: View, sweep: Sweep):
        self._job = job
        self._view = view
        self._vectorizer = view.vectorizer
        self._field = view.field
        self._sweep = sweep

    def run(self) -> None:
        self._sweep.until_quiet(self._round)
        self._job.cluster.refresh(self._job.index)

    def follow(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                if not self._round():
                    stop.wait(_POLL_SECONDS)
            except ClusterError as error:
                # An old index behind the name may be deleted in the middle of a round.
                if error.kind != "index_not_found_exception":
                    raise
                catalog.read_indexes(self._job.cluster, self._job.index)

    def _round(self) -> int:
        return self._sweep.round(self._targets(), self._changes)

    def _targets(self) -> list[Target]:
        """Every index is checked before any is mapped, and mapped before it is written to."""
        indexes = catalog.read_indexes(self._job.cluster, self._job.index)
        targets = self._sweep.check(indexes)
        install_in(self._job.cluster, self._view, indexes)
        return targets

    def _changes(self, target: Target, documents: Iterator[Stored]) -> Iterator[Change]:
        for outdated, vector in self._vectorizer.stream(self._outdated(documents)):
            # A round can take days, in which the field may be removed or the index made unsafe.
            if self._sweep.is_check_due:
                self._targets()
            text = outdated.text_to_encode
            entries = self._field.entries(text, vector) if text else {}
            plan = partial(_plan, target, self._field, text, entries)
            yield rewrite_of(outdated.address, outdated.size + sum(map(len, entries.values())), plan)

    def _outdated(self, documents: Iterator[Stored]) -> Iterator[_Outdated]:
        for stored in documents:
            try:
                text = self._field.text(stored.source)
            except InputError as error:
                self._job.report.add(Outcome("failed", address_of(stored), str(error)))
                continue
            if self._field.state(stored.source, text) in ("stale", "missing"):
                yield _Outdated(address_of(stored), text, stored.size)
            else:
                self._sweep.count_unchanged()


def _plan(target: Target, field: Field, text: str, entries: Source, stored: Stored | None) -> Write | Status:
    if stored is None or field.text(stored.source) != text:
        return "skipped"
    if field.state(stored.source, text) in ("current", "no_text"):
        return "unchanged"
    if not bytes(stored.source.get(field.name, b"null")).startswith((b"{", b"null")):
        raise InputError(f"The document has a value of its own in {field.name!r}. Choose another --field.")
    return target.rewrite(stored, field.without(stored.source) | entries)
