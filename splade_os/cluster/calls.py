"""Requests as values, so that the sync and async clients send and read the same ones."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from splade_os.cluster.responses import MultiSearchResponse, SearchResponse, decode
from splade_os.errors import ClusterError, InputError
from splade_os.formats.documents import to_json

Params = dict[str, Any]

_WHOLE_RESULTS = {"allow_partial_search_results": "false"}


def path(*parts: str) -> str:
    """A URL path from names and ids, each escaped."""
    if any(part in ("", ".", "..") for part in parts):
        raise InputError("An index name or id cannot be empty, '.' or '..'.")
    return "/" + "/".join(quote(part, safe=",*") for part in parts)


@dataclass(slots=True)
class Call:
    """A body of bytes is NDJSON. `then` checks the decoded answer, and may raise an error worth a retry."""

    method: str
    url: str
    body: Any = None
    params: Params = field(default_factory=dict)
    into: Any = Any
    then: Callable[[Any], Any] = lambda answer: answer
    headers: dict[str, str] | None = None

    def perform(self, connection: Any) -> Any:
        """On the client's connection: its transport would resend bulks and round long decimals."""
        headers = {"content-type": "application/x-ndjson"} if isinstance(self.body, bytes) else None
        payload = self.body if self.body is None or isinstance(self.body, bytes) else to_json(self.body)
        return connection.perform_request(self.method, self.url, self.params, payload, headers=self.headers or headers)

    def read(self, text: str, address: str) -> Any:
        """Decode and check the answer that came from `address`."""
        try:
            answer = decode(text, self.into)
        except ValueError as error:
            raise ClusterError(f"{address} did not answer as OpenSearch would ({error}). Check --url.") from None
        return self.then(answer)


def search_call(index: str, bodies: list[dict[str, Any]], params: Params | None = None) -> Call:
    """One round trip, with a response for each body."""
    params = _WHOLE_RESULTS | (params or {})
    if len(bodies) == 1:
        url = path(index, "_search")
        return Call("POST", url, bodies[0], params, SearchResponse, lambda one: [one.whole()])
    lines = b"".join(b"%s\n%s\n" % (to_json(params), to_json(body)) for body in bodies)
    url = path(index, "_msearch")
    return Call("POST", url, lines, {}, MultiSearchResponse, lambda all_: [each.whole() for each in all_.responses])
