"""`/health` and Prometheus `/metrics` for a running backfill."""

import json
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, get_args

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from splade_os.errors import InputError
from splade_os.formats.outcomes import Report, Status

STALLED_SECONDS = 30.0
_RATE_SECONDS = 60
# The lag is measured once a second, so no less can be told from none.
_UNNOTICED_SECONDS = 3


class _JobCollector(Collector):
    def __init__(self, report: Report, delay: float):
        self._report, self._delay = report, delay
        self._encoded = deque([(time.monotonic(), 0)], maxlen=_RATE_SECONDS)

    def tick(self) -> None:
        if time.monotonic() - self._encoded[-1][0] >= 1:
            self._encoded.append((time.monotonic(), self._report.encoded))

    def health(self) -> dict[str, Any]:
        activity, now = self._report.activity, time.time()
        behind, idle = now - activity.current_until, now - activity.progressed_at
        is_stalled = min(behind, idle) > STALLED_SECONDS + self._delay
        seconds = behind if activity.lag_documents or behind > _UNNOTICED_SECONDS else 0
        lag = {"lag_documents": activity.lag_documents, "lag_seconds": round(seconds, 1)}
        detail = f"It is behind, and has made no progress for {idle:.0f} s. Its log says why."
        return {"status": "stalled", "detail": detail, **lag} if is_stalled else {"status": "ok", **lag}

    def collect(self) -> Iterator[Metric]:
        report, health = self._report, self.health()
        outcomes = CounterMetricFamily("splade_os_documents", "Documents, by outcome.", labels=["outcome"])
        for status in get_args(Status):
            outcomes.add_metric([status], getattr(report, status))
        yield outcomes
        yield CounterMetricFamily("splade_os_encoded_documents", "Documents that the model read.", report.encoded)
        yield CounterMetricFamily("splade_os_retries", "Requests that were sent again.", report.activity.retries)
        since, before = self._encoded[0]
        rate = (report.encoded - before) / max(1, time.monotonic() - since)
        yield GaugeMetricFamily("splade_os_encoding_rate", "Documents encoded a second, in the last minute.", rate)
        yield GaugeMetricFamily("splade_os_lag_documents", "Documents still to be dealt with.", health["lag_documents"])
        yield GaugeMetricFamily(
            "splade_os_lag_seconds", "Every older write has been dealt with.", health["lag_seconds"]
        )
        yield GaugeMetricFamily("splade_os_healthy", "1 while /health answers 200.", health["status"] == "ok")


@contextmanager
def serving_metrics(report: Report, host: str, port: int, delay: float = 0) -> Iterator[None]:
    """Answer `/health` and `/metrics` about the job of this report. `delay` is how long it leaves a write alone."""
    collector, registry = _JobCollector(report, delay), CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            route, kind = self.path.partition("?")[0], "application/json"
            if route == "/metrics":
                status, kind, body = 200, CONTENT_TYPE_LATEST, generate_latest(registry)
            elif route == "/health":
                health = collector.health()
                status, body = 200 if health["status"] == "ok" else 503, json.dumps(health).encode()
            else:
                status, body = 404, b'{"detail": "Ask for /health or /metrics."}'
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Probes would fill the log."""

    class Server(ThreadingHTTPServer):
        def service_actions(self) -> None:
            collector.tick()

        def handle_error(self, *_: Any) -> None:
            """A client that hangs up is no concern of the job."""

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --metrics-port.") from None
    report.activity.is_watched = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield
        finally:
            server.shutdown()
