"""Outcomes and log lines, from the workers to the one report."""

import logging
import math
import queue
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

from splade_os.formats.outcomes import Activity, Outcome, Report, Status
from splade_os.workers.tasks import Task

log = logging.getLogger(__name__)

_SEND_SECONDS = 0.5


class Message(NamedTuple):
    """What a worker has to report since its last message."""

    worker: int
    is_first: bool
    counts: Counter[Status]
    failures: list[Outcome]
    logs: list[tuple[int, str]]
    activity: Activity


class _Outbox(logging.Handler):
    def __init__(self, worker: int, mailbox: Any, activity: Activity):
        super().__init__()
        self._mailbox, self._changing = mailbox, threading.Lock()
        self._message = Message(worker, True, Counter(), [], [], activity)

    def emit(self, record: logging.LogRecord) -> None:
        with self._changing:
            self._message.logs.append((record.levelno, record.getMessage()))

    def add(self, outcome: Outcome) -> None:
        with self._changing:
            if outcome.status == "failed":
                self._message.failures.append(outcome)
            else:
                self._message.counts[outcome.status] += 1

    def send_until(self, done: threading.Event) -> None:
        is_last = False
        while not is_last:
            is_last = done.wait(_SEND_SECONDS)
            with self._changing:
                message = self._message
                self._message = message._replace(is_first=False, counts=Counter(), failures=[], logs=[])
            self._mailbox.put(message._replace(activity=copy(message.activity)))


def work(task: Task, worker: int, mailbox: Any) -> None:
    """A worker's whole life. `mailbox` is a queue that the driver reads."""
    activity = Activity(is_watched=task.is_watched)
    outbox, done, logger = _Outbox(worker, mailbox, activity), threading.Event(), logging.getLogger("splade_os")
    logger.handlers, logger.propagate = [outbox], False
    sender = threading.Thread(target=outbox.send_until, args=[done])
    sender.start()
    try:
        task.run(Report(outbox.add, activity=activity))
        # A part that has ended is behind on nothing.
        activity.lag_documents, activity.current_until = 0, math.inf
    finally:
        done.set()
        sender.join()


class Inbox:
    """A part that is redone meets again what its lost worker had reported, and that is not counted twice."""

    def __init__(self, mailbox: Any, report: Report):
        self._mailbox, self._report = mailbox, report
        self._reported: defaultdict[int, Counter[int | None]] = defaultdict(Counter)
        self._to_pass_over: dict[int, Counter[int | None]] = {}
        self._activities: dict[int, Activity] = {}
        self._logged: set[str] = set()

    def read_until(self, is_done: Callable[[], bool]) -> None:
        """Pass the workers' messages to the report until `is_done`, and then any that are left."""
        while True:
            was_done = is_done()
            try:
                self._take(self._mailbox.get(timeout=0.05 if was_done else _SEND_SECONDS))
            except queue.Empty:
                if was_done:
                    return

    def _take(self, message: Message) -> None:
        if message.is_first:
            if message.worker in self._to_pass_over:
                log.warning("A worker was lost, and its part is being redone.")
            self._to_pass_over[message.worker] = self._reported[message.worker].copy()
        self._activities[message.worker] = message.activity
        self._report.activity.take_from(self._activities.values())
        for status, count in message.counts.items():
            self._report.add_all(status, self._new(message.worker, None, count))
        for failure in message.failures:
            if self._new(message.worker, hash(repr(failure)), 1):
                self._report.add(failure)
        for level, text in message.logs:
            if text not in self._logged:
                self._logged.add(text)
                log.log(level, "%s", text)

    def _new(self, worker: int, key: int | None, count: int) -> int:
        again = min(count, self._to_pass_over[worker][key])
        self._to_pass_over[worker][key] -= again
        self._reported[worker][key] += count - again
        return count - again
