"""Requests through the caller's client, with one retry rule and readable errors."""

import re
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from opensearchpy import OpenSearch, exceptions

from splade_os.cluster.calls import Call, path, search_call
from splade_os.cluster.failures import Backoff, from_exception
from splade_os.cluster.responses import SearchResponse
from splade_os.errors import ClusterError
from splade_os.forks import after_fork

T = TypeVar("T")

# Long enough for a node to restart.
JOB_PATIENCE_SECONDS = 300.0


class Server(NamedTuple):
    product: str
    version: tuple[int, ...]


class Cluster:
    def __init__(self, client: OpenSearch, patience: float = 0):
        self.client = client
        self.patience = patience
        self._has_search_pipelines = True
        if isinstance(client, OpenSearch):
            after_fork(self, Cluster._close_connections)

    def _close_connections(self) -> None:
        """A socket that two processes share would give each the other's answers. The client opens new ones."""
        self.client.close()

    def for_job(self) -> "Cluster":
        """The same cluster, with retries that outlast a node's restart."""
        return Cluster(self.client, JOB_PATIENCE_SECONDS)

    def attempt(self, call: Call) -> Any:
        transport = self.client.transport
        connection = transport.get_connection()
        try:
            _, _, text = call.perform(connection)
        except exceptions.TransportError as error:
            raise from_exception(error, transport, connection) from None
        transport.connection_pool.mark_live(connection)
        return call.read(text, connection.host)

    def send(self, method: str, url: str, body: Any = None, *, into: Any = Any, **params: Any) -> Any:
        """One attempt."""
        return self.attempt(Call(method, url, body, params, into))

    def request(self, method: str, url: str, body: Any = None, **options: Any) -> Any:
        return self.retrying(lambda: self.send(method, url, body, **options))

    def retrying(self, attempt: Callable[[], T]) -> T:
        backoff = Backoff(self.patience)
        while True:
            try:
                return attempt()
            except ClusterError as error:
                time.sleep(backoff.pause_after(error))

    def search_all(self, index: str, bodies: list[dict[str, Any]], **params: Any) -> list[SearchResponse]:
        """The user's searches, in one round trip. They go through the index's search pipeline."""
        return self.retrying(lambda: self.attempt(search_call(index, bodies, **params)))

    def search(self, index: str, body: dict[str, Any], **params: Any) -> SearchResponse:
        """A scan, count or sample of our own. It skips the index's search pipeline, which may hide documents."""
        if self._has_search_pipelines:
            try:
                return self.search_all(index, [body], search_pipeline="_none", **params)[0]
            except ClusterError as error:
                # Elasticsearch, and OpenSearch before 2.9, have no such parameter.
                if error.status != 400 or "search_pipeline" not in str(error):
                    raise
                self._has_search_pipelines = False
        return self.search_all(index, [body], **params)[0]

    def count(self, index: str, query: dict[str, Any] | None = None) -> int:
        body = {"size": 0, "track_total_hits": True, "query": query or {"match_all": {}}}
        return self.search(index, body).hits.total["value"]

    def refresh(self, index: str) -> None:
        def attempt() -> None:
            if self.send("POST", path(index, "_refresh"))["_shards"]["failed"]:
                raise ClusterError(f"A shard of {index} did not refresh. Check its health.", transient=True)

        self.retrying(attempt)

    @cached_property
    def server(self) -> Server | None:
        """None where the root is hidden: on Serverless, or from a user with index permissions only."""
        try:
            version = self.request("GET", "/").get("version", {})
        except ClusterError as error:
            if error.status in (403, 404, 405):
                return None
            raise
        numbers = tuple(map(int, re.findall(r"\d+", version.get("number", ""))[:2]))
        # OpenSearch can be set to pose as Elasticsearch 7.10.2, but has no build flavor even then.
        is_elasticsearch = "distribution" not in version and "build_flavor" in version
        return Server("Elasticsearch" if is_elasticsearch else "OpenSearch", numbers) if numbers else None

    def require_supported(self) -> None:
        server = self.server
        if server and server.product == "Elasticsearch" and server.version < (7, 12):
            raise ClusterError(
                f"Elasticsearch {'.'.join(map(str, server.version))} has no linear rank_feature query, so it "
                "cannot score a dot product. Upgrade to 7.12 or later."
            )
