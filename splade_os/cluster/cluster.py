"""Requests through the caller's client, with one retry rule and readable errors."""

import copy
import re
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from opensearchpy import OpenSearch, exceptions

from splade_os.cluster.calls import Call, Params, path, search_call
from splade_os.cluster.failures import Backoff, from_exception
from splade_os.cluster.responses import SearchResponse
from splade_os.errors import ClusterError
from splade_os.forks import after_fork

# Long enough for a node to restart.
JOB_PATIENCE_SECONDS = 300.0


class Server(NamedTuple):
    """Which product answers, and its major and minor version if it says."""

    product: str
    version: tuple[int, ...]

    def is_at_least(self, *version: int) -> bool:
        """An unknown version counts as a recent one."""
        return not self.version or self.version >= version


class Cluster:
    """Sends requests through a client. `patience` is how many seconds to keep retrying while it is down."""

    def __init__(self, client: OpenSearch, patience: float = 0):
        self.client = client
        self.patience = patience
        self._has_search_pipelines = True
        if isinstance(client, OpenSearch):
            after_fork(self, Cluster._close_connections)

    def _close_connections(self) -> None:
        """A socket that two processes share would give each the other's answers. The client opens new ones."""
        self.client.close()

    def for_job(self) -> Cluster:
        """The same cluster, with retries that outlast a node's restart."""
        patient = copy.copy(self)
        patient.patience = JOB_PATIENCE_SECONDS
        return patient

    def attempt(self, call: Call) -> Any:
        """Send a request once, to the next of the client's hosts."""
        transport = self.client.transport
        connection = transport.get_connection()
        try:
            _, _, text = call.perform(connection)
        except exceptions.TransportError as error:
            raise from_exception(error, transport, connection) from None
        transport.connection_pool.mark_live(connection)
        return call.read(text, connection.host)

    def send(self, method: str, url: str, body: Any = None, *, params: Params | None = None, into: Any = Any) -> Any:
        """Send a request once, and decode its answer as the type `into`. `params` go in the query string."""
        return self.attempt(Call(method, url, body, params or {}, into))

    def request(self, method: str, url: str, body: Any = None, *, params: Params | None = None) -> Any:
        """Like `send`, but retried while the cluster is busy or down."""
        return self.retrying(lambda: self.send(method, url, body, params=params))

    def retrying[T](self, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it succeeds, or fails in a way that waiting cannot help."""
        backoff = Backoff(self.patience)
        while True:
            try:
                return attempt()
            except ClusterError as error:
                time.sleep(backoff.pause_after(error))

    def search_all(
        self, index: str, bodies: list[dict[str, Any]], params: Params | None = None
    ) -> list[SearchResponse]:
        """The user's searches, in one round trip. They go through the index's search pipeline."""
        return self.retrying(lambda: self.attempt(search_call(index, bodies, params)))

    def search(self, index: str, body: dict[str, Any], params: Params | None = None) -> SearchResponse:
        """A scan, count or sample of our own. It skips the index's search pipeline, which may hide documents."""
        if self._has_search_pipelines:
            try:
                return self.search_all(index, [body], {"search_pipeline": "_none", **(params or {})})[0]
            except ClusterError as error:
                # Elasticsearch, and OpenSearch before 2.9, have no such parameter.
                if error.status != 400 or "search_pipeline" not in str(error):
                    raise
                self._has_search_pipelines = False
        return self.search_all(index, [body], params)[0]

    def count(self, index: str, query: dict[str, Any] | None = None) -> int:
        """How many documents match the query, whatever the index's search pipeline."""
        body = {"size": 0, "track_total_hits": True, "query": query or {"match_all": {}}}
        return self.search(index, body).hits.total["value"]

    def refresh(self, index: str) -> None:
        """Make every write so far searchable, on every shard."""

        def attempt() -> None:
            if self.send("POST", path(index, "_refresh"))["_shards"]["failed"]:
                raise ClusterError(f"A shard of {index} did not refresh. Check its health.", transient=True)

        self.retrying(attempt)

    @cached_property
    def server(self) -> Server | None:
        """None where OpenSearch hides its root: on Serverless, or from a user with index permissions only."""
        try:
            version = self.request("GET", "/").get("version", {})
        except ClusterError as error:
            if error.status in (403, 404, 405):
                return Server("Elasticsearch", ()) if self._has_elastic_header() else None
            raise
        numbers = tuple(map(int, re.findall(r"\d+", version.get("number", ""))[:2]))
        # OpenSearch can be set to pose as Elasticsearch 7.10.2, but has no build flavor even then.
        is_elasticsearch = "distribution" not in version and "build_flavor" in version
        return Server("Elasticsearch" if is_elasticsearch else "OpenSearch", numbers) if numbers else None

    def _has_elastic_header(self) -> bool:
        """Elasticsearch names itself in every successful answer, such as that for a pattern with no index."""
        try:
            _, headers, _ = Call("GET", "/splade-os-none-*/_mapping").perform(self.client.transport.get_connection())
        except exceptions.TransportError:
            return False
        return "x-elastic-product" in map(str.lower, headers)

    def require_supported(self) -> None:
        """Raise if the server is too old to score a dot product."""
        server = self.server
        if server and server.product == "Elasticsearch" and not server.is_at_least(7, 12):
            raise ClusterError(
                f"Elasticsearch {'.'.join(map(str, server.version))} has no linear rank_feature query, so it "
                "cannot score a dot product. Upgrade to 7.12 or later."
            )
