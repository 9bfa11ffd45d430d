"""What became of each document, and the file that failures are saved to."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from splade_os.errors import InputError
from splade_os.formats.documents import ERROR_KEY, UNPARSED_KEY, to_json

Status = Literal["written", "unchanged", "skipped", "failed"]

_FAILURES_KEPT = 100


class Outcome(NamedTuple):
    status: Status
    record: Any = None
    reason: str = ""


@dataclass
class Report:
    """Counts that always add up, and the first failures. `on_outcome` is told of every document."""

    on_outcome: Callable[[Outcome], None] | None = field(default=None, repr=False, compare=False)
    written: int = 0
    unchanged: int = 0
    skipped: int = 0
    failed: int = 0
    repeated_ids: int = 0
    failures: list[Outcome] = field(default_factory=list, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False, compare=False)

    @property
    def read(self) -> int:
        return self.written + self.unchanged + self.skipped + self.failed

    def add(self, outcome: Outcome) -> None:
        with self._lock:
            setattr(self, outcome.status, getattr(self, outcome.status) + 1)
            if outcome.status == "failed" and self.failed <= _FAILURES_KEPT:
                self.failures.append(outcome)
            if self.on_outcome:
                self.on_outcome(outcome)

    def add_all(self, status: Status, count: int) -> None:
        for _ in range(count):
            self.add(Outcome(status))

    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("read", "written", "unchanged", "skipped", "failed")}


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
