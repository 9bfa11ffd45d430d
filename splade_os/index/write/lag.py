"""Measuring how far a backfill is behind, on a thread of its own, so that a job which hangs is seen to."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from splade_os.cluster.failures import Backoff
from splade_os.errors import SpladeError
from splade_os.formats.outcomes import Report
from splade_os.index.write.rounds import ScanRounds

_MEASURE_SECONDS = 1.0


@contextmanager
def measuring_lag(rounds: ScanRounds, report: Report) -> Iterator[None]:
    """Keep the lag, the retries and the time of the last progress in `report.activity`, if that is watched."""
    activity, stop = report.activity, threading.Event()

    def measure() -> None:
        done = 0
        while not stop.wait(_MEASURE_SECONDS):
            activity.retries = Backoff.pauses
            if done != (done := activity.scanned + activity.encoded_texts + report.written):
                activity.progressed_at = time.time()
            # While the cluster does not answer, the lag in seconds grows by itself.
            with suppress(SpladeError):
                activity.lag_documents, activity.current_until = rounds.lag() or (0, activity.current_until)

    if activity.is_watched:
        threading.Thread(target=measure, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
