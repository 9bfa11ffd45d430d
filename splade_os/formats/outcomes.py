"""What became of each document, and the file that failures are saved to."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from splade_os.errors import InputError
from splade_os.formats.documents import ERROR_KEY, UNPARSED_KEY, to_json

Status = Literal["written", "unchanged", "skipped", "failed"]

_FAILURES_KEPT = 100


class Outcome(NamedTuple):
    """What became of one document.

    `status` is `written`, `unchanged`, `skipped` or `failed`, and `reason` says why it failed.
    """

    status: Status
    record: Any = None
    reason: str = ""


@dataclass
class Activity:
    """What a job is doing, beside its outcomes. All but the first three are kept only while it `is_watched`."""

    encoded: int = 0
    # Each passage is one.
    encoded_texts: int = 0
    scanned: int = 0
    retries: int = 0
    lag_documents: int = 0
    # Every write from before this time has been dealt with.
    current_until: float = field(default_factory=time.time)
    progressed_at: float = field(default_factory=time.time)
    is_watched: bool = False

    def take_from(self, parts: Collection[Activity]) -> None:
        """Become the sum of the job's parts. One part that is stalled makes it so."""
        for name in ("encoded", "encoded_texts", "scanned", "retries", "lag_documents"):
            setattr(self, name, sum(getattr(part, name) for part in parts))
        self.current_until = min(part.current_until for part in parts)
        self.progressed_at = min(max(part.progressed_at, part.current_until) for part in parts)


@dataclass
class Report:
    """What a job did: how many documents were `written`, `unchanged`, `skipped` and `failed`.

    A document is skipped when someone else changed or deleted it meanwhile. `failures` holds the first 100 that
    failed, and `repeated_ids` counts the ids that came more than once.

    Args:
        on_outcome: Is called with the `Outcome` of every document, one at a time.
    """

    on_outcome: Callable[[Outcome], None] | None = field(default=None, repr=False, compare=False)
    written: int = 0
    unchanged: int = 0
    skipped: int = 0
    failed: int = 0
    repeated_ids: int = 0
    failures: list[Outcome] = field(default_factory=list, repr=False)
    activity: Activity = field(default_factory=Activity, repr=False, compare=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False, compare=False)

    @property
    def read(self) -> int:
        """How many documents have an outcome: the sum of the four counts."""
        return self.written + self.unchanged + self.skipped + self.failed

    @property
    def encoded(self) -> int:
        """How many documents the model had to read, in whole or in part."""
        return self.activity.encoded

    def add(self, outcome: Outcome) -> None:
        """Count one document. Jobs call this.

        Args:
            outcome: What became of it. It is passed on to `on_outcome`.
        """
        with self._lock:
            setattr(self, outcome.status, getattr(self, outcome.status) + 1)
            if outcome.status == "failed" and self.failed <= _FAILURES_KEPT:
                self.failures.append(outcome)
            if self.on_outcome:
                self.on_outcome(outcome)

    def add_all(self, status: Status, count: int) -> None:
        """Count several documents at once. Jobs call this.

        Args:
            status: What became of them.
            count: How many they are.
        """
        for _ in range(count):
            self.add(Outcome(status))

    def counts(self) -> dict[str, int]:
        """The counts by name, as `--json` prints them."""
        return {name: getattr(self, name) for name in ("read", *get_args(Status), "encoded")}


def save_failure(path: Path, outcome: Outcome) -> None:
    """Append the record as it came, with the reason beside it, so that the file can be fed back in."""
    if outcome.status != "failed":
        return
    try:
        record = outcome.record if isinstance(outcome.record, Mapping) else {UNPARSED_KEY: outcome.record}
        line = to_json({**record, ERROR_KEY: outcome.reason})
    except InputError:
        line = to_json({UNPARSED_KEY: ascii(outcome.record), ERROR_KEY: ascii(outcome.reason)})
    with path.open("ab") as file:
        file.write(line + b"\n")
