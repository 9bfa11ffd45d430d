"""Counts and latencies of the service's requests, over all of its workers."""

import os
import time
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest, multiprocess
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class RequestMetrics:
    """The metrics of one application."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        is_shared = SHARED_FOLDER_VARIABLE in os.environ
        self.seconds = Histogram(
            "splade_os_request_seconds",
            "The time to answer a request.",
            ["route", "status"],
            buckets=_BUCKETS,
            registry=None if is_shared else self._registry,
        )
        if is_shared:
            multiprocess.MultiProcessCollector(self._registry)
        else:
            ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        """As Prometheus reads them."""
        return generate_latest(self._registry)


class TimingMiddleware:
    """Times each request. Its label is the route, never the path, which a caller could fill with any text."""

    def __init__(self, app: ASGIApp, metrics: RequestMetrics):
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, noting_status)
        finally:
            route: Any = scope.get("route")
            self._metrics.seconds.labels(route.path if route else "other", status).observe(
                time.perf_counter() - started
            )
