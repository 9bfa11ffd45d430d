"""The one bulk writer: bounded queues, few requests in flight, and each document's changes in order."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import TracebackType

from splade_os.cluster.bulk.batch import Batch, Change
from splade_os.cluster.bulk.destination import Destination
from splade_os.errors import InputError
from splade_os.formats.outcomes import Report

DEFAULT_CONCURRENCY = 2
_BATCH_DOCUMENTS = 500
_BATCH_BYTES = 4 * 2**20
_LINGER_SECONDS = 2.0


@dataclass(frozen=True)
class Throttle:
    """How hard a job may press the cluster: requests in flight, and documents a second."""

    concurrency: int = DEFAULT_CONCURRENCY
    rate: float | None = None

    def __post_init__(self) -> None:
        if self.concurrency < 1 or (self.rate is not None and not self.rate > 0):
            raise InputError("The concurrency and the rate must be above 0.")


class _Lane:
    """The queue of one sending thread. A document always takes the same lane."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.size = 0

    @property
    def is_full(self) -> bool:
        return len(self.changes) >= _BATCH_DOCUMENTS or self.size >= _BATCH_BYTES


class BulkWriter:
    """Leaving the `with` block, for whatever reason, settles every change that was submitted.

    Args:
        destination: The index to write to.
        report: Gets the outcome of each change.
        throttle: The requests in flight, and the rate.
        before_batch: Is told the size of each batch, and may stop the job by raising.
        will_resume: Whether the caller goes on after this error. If so, unwritten changes are skipped, not failed.
    """

    def __init__(
        self,
        destination: Destination,
        report: Report,
        throttle: Throttle,
        before_batch: Callable[[int], None],
        will_resume: Callable[[BaseException], bool],
    ):
        self._destination = destination
        self._will_resume = will_resume
        self._report = report
        self._rate = throttle.rate
        self._before_batch = before_batch
        self._lanes = [_Lane() for _ in range(throttle.concurrency)]
        self._threads = [threading.Thread(target=self._drain, args=[lane], daemon=True) for lane in self._lanes]
        self._changed = threading.Condition()
        self._hurry = threading.Event()
        self._closing = False
        self._error: BaseException | None = None
        self._next_turn = 0.0

    def __enter__(self) -> BulkWriter:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, _: TracebackType | None) -> None:
        if error:
            self._hurry.set()
        try:
            self._close()
        except KeyboardInterrupt:
            self._hurry.set()
            self._close()
            raise
        if self._error and not error:
            raise self._error

    def submit(self, change: Change) -> None:
        """Queue a change, waiting while the queue is full. Raises if the job has stopped."""
        self._wait_turn()
        lane = self._lanes[hash(change.id) % len(self._lanes)]
        with self._changed:
            self._changed.wait_for(lambda: not lane.is_full)
            if self._error:
                raise self._error
            lane.changes.append(change)
            lane.size += change.size
            if lane.is_full:
                self._changed.notify_all()

    def _wait_turn(self) -> None:
        if self._rate:
            now = time.monotonic()
            self._next_turn = max(self._next_turn, now - 0.1) + 1 / self._rate
            time.sleep(max(0.0, self._next_turn - now))

    def _close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
            # Thread.join cannot be called again after an interrupt.
            self._changed.wait_for(lambda: not self._threads)

    def _drain(self, lane: _Lane) -> None:
        while (changes := self._take(lane)) is not None:
            for distinct in _in_turns(changes):
                self._write(distinct)
        with self._changed:
            self._threads.remove(threading.current_thread())
            self._changed.notify_all()

    def _take(self, lane: _Lane) -> list[Change] | None:
        with self._changed:
            self._changed.wait_for(lambda: lane.is_full or self._closing, _LINGER_SECONDS)
            changes, lane.changes, lane.size = lane.changes, [], 0
            self._changed.notify_all()
            return None if self._closing and not changes else changes

    def _write(self, changes: list[Change]) -> None:
        batch = Batch(self._destination, changes, self._report, self._hurry)
        try:
            if self._error is None:
                self._before_batch(sum(change.size for change in changes))
                batch.write()
        except Exception as error:
            self._error = self._error or error
            self._hurry.set()
        if self._error:
            with suppress(Exception):  # the error that stopped the job may be in saving failures
                batch.abandon(
                    "skipped" if self._will_resume(self._error) else "failed", f"The job stopped: {self._error}"
                )


def _in_turns(changes: list[Change]) -> list[list[Change]]:
    """A document's second change waits for its first, so that no retry can reorder them."""
    turns: defaultdict[int, list[Change]] = defaultdict(list)
    seen: Counter[str] = Counter()
    for change in changes:
        turns[seen[change.id]].append(change)
        seen[change.id] += 1
    return list(turns.values())
