"""Requests through the caller's client, with one retry rule and readable errors."""

import logging
import re
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from opensearchpy import OpenSearch, exceptions

from splade_os.cluster.failures import Backoff, from_exception
from splade_os.cluster.responses import SearchResponse, decode
from splade_os.errors import ClusterError, InputError
from splade_os.formats.documents import to_json

log = logging.getLogger(__name__)
T = TypeVar("T")

# Long enough for a node to restart.
JOB_PATIENCE_SECONDS = 300.0
TRIES_BEFORE_NOTICE = 8

WHOLE_RESULTS = {"allow_partial_search_results": "false"}


class Server(NamedTuple):
    product: str
    version: tuple[int, ...]


def path(*parts: str) -> str:
    if any(part in ("", ".", "..") for part in parts):
        raise InputError("An index name or id cannot be empty, '.' or '..'.")
    return "/" + "/".join(quote(part, safe=",*") for part in parts)


class Cluster:
    """Uses the client's connections directly: its transport would resend bulks and round long decimals."""

    def __init__(self, client: OpenSearch, patience: float = 0):
        self.client = client
        self.patience = patience

    def for_job(self) -> "Cluster":
        return Cluster(self.client, JOB_PATIENCE_SECONDS)

    def send(self, method: str, url: str, body: Any = None, *, into: Any = Any, **params: Any) -> Any:
        """One attempt. A body of bytes is NDJSON."""
        transport = self.client.transport
        connection = transport.get_connection()
        headers = {"content-type": "application/x-ndjson"} if isinstance(body, bytes) else None
        payload = body if body is None or isinstance(body, bytes) else to_json(body)
        try:
            _, _, text = connection.perform_request(method, url, params, payload, headers=headers)
        except exceptions.TransportError as error:
            if isinstance(error, exceptions.ConnectionError):
                transport.mark_dead(connection)
            raise from_exception(error, connection.host) from None
        transport.connection_pool.mark_live(connection)
        try:
            return decode(text, into)
        except ValueError as error:
            raise ClusterError(
                f"{connection.host} did not answer as OpenSearch would ({error}). Check --url."
            ) from None

    def request(self, method: str, url: str, body: Any = None, **options: Any) -> Any:
        return self.retrying(lambda: self.send(method, url, body, **options))

    def retrying(self, attempt: Callable[[], T]) -> T:
        backoff = Backoff(self.patience)
        while True:
            try:
                return attempt()
            except ClusterError as error:
                if not error.transient or (pause := backoff.next_pause()) is None:
                    raise
                if backoff.tries == TRIES_BEFORE_NOTICE:
                    log.warning("%s Still trying.", error)
                time.sleep(pause)

    def search(self, index: str, body: dict[str, Any], **params: Any) -> SearchResponse:
        def attempt() -> SearchResponse:
            url = path(index, "_search")
            return self.send("POST", url, body, into=SearchResponse, **WHOLE_RESULTS, **params).whole()

        return self.retrying(attempt)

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
            if error.status in (403, 404):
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
