"""Running a long job: progress, saved failures, clean interruption and the final counts."""

import gc
import logging
import os
import secrets
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from splade_os.cli.logs import log_style, without_values
from splade_os.cli.terminal import note, print_json
from splade_os.interrupts import lasting_interrupt

if TYPE_CHECKING:
    from splade_os.formats.outcomes import Outcome, Report

log = logging.getLogger(__name__)

_LOG_LINE_SECONDS = 10


def settle_in() -> None:
    """For a process that runs for months. Garbage is collected often again, where start-up had it wait for hours."""
    gc.set_threshold(1000)


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C or SIGTERM unwinds the block, and then ends the command. A second one ends it at once."""
    stopped_by: list[int] = []

    def on_signal(number: int, _: Any) -> None:
        stopped_by.append(number)
        signal.signal(number, signal.SIG_DFL)
        interrupt()

    handlers = {}
    try:
        with lasting_interrupt() as interrupt:
            handlers = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
            yield
    except KeyboardInterrupt:
        note("Stopped. Run the command again to finish.")
        sys.exit(128 + next(iter(stopped_by), signal.SIGINT))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def watched_job(verb: str, total: Callable[[], int | None], failures: Path | None, as_json: bool) -> Iterator[Report]:
    """Yield the report of a job, show its progress, save its failures, and exit with 1 if there were any."""
    from splade_os.formats.outcomes import Report, save_failure

    if failures and not os.access(failures.parent, os.W_OK):
        raise click.UsageError(f"Cannot write to the folder {failures.parent}. Choose another --failures file.")
    failures = failures or Path(f"{verb}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}.failures.jsonl")
    if failures.is_file() and failures.stat().st_size:
        raise click.UsageError(f"{failures} already holds records. Move it, or choose another --failures file.")

    def on_outcome(outcome: Outcome) -> None:
        save_failure(failures, outcome)
        if outcome.status == "failed" and log_style() != "plain" and report.failed.bit_count() == 1:
            # Ever more seldom, as a follower's summary may be months away.
            log.warning("%d failed so far, and are in %s. %s", report.failed, failures, without_values(outcome.reason))
        progress.update(report.read)

    report, progress = Report(on_outcome), _Progress(total)
    started = True
    try:
        with interruptible():
            yield report
    except Exception:
        started = report.read > 0
        raise
    finally:
        progress.close()
        if started:
            _summarise(report, failures, as_json, progress.seconds)
    if report.failed:
        sys.exit(1)


def _summarise(report: Report, failures: Path, as_json: bool, seconds: float) -> None:
    outcomes = ", ".join(f"{count:,} {name}" for name, count in report.counts().items() if name != "encoded")
    encoded = f" {report.encoded:,} had to be encoded." * (report.encoded < report.written)
    log.info("%s in %.1f s.%s", outcomes, seconds, encoded, extra={"counts": report.counts()})
    if report.failed:
        first = without_values(report.failures[0].reason)
        note(f"The failed records are in {failures}, each with its reason. The first: {first}")
    if as_json:
        print_json(report.counts())


class _Progress:
    """A bar in a terminal, and a line now and then in a log."""

    def __init__(self, total: Callable[[], int | None]):
        self._total = total
        self._started = self._shown_at = time.monotonic()
        self._bar: Any = None
        if sys.stderr.isatty() and log_style() == "plain":
            from rich.console import Console
            from rich.progress import BarColumn, Progress

            self._bar = Progress(
                BarColumn(),
                "{task.description}",
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("starting", total=None)
            self._bar.start()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def update(self, done: int) -> None:
        if time.monotonic() - self._shown_at < (0.2 if self._bar else _LOG_LINE_SECONDS):
            return
        self._shown_at = time.monotonic()
        total, rate = self._total(), done / self.seconds
        text = f"{done:,} documents, {rate:,.1f} a second"
        if total and total > done:
            left = int((total - done) / rate)
            text += f", {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
        if self._bar:
            self._bar.update(self._task, completed=done, total=total, description=text)
        else:
            note(text)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
