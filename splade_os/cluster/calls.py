"""Requests as values, so that the sync and async clients send and read the same ones."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from splade_os.cluster.responses import MultiSearchResponse, SearchResponse, decode
from splade_os.errors import ClusterError, InputError
from splade_os.formats.documents import to_json

_WHOLE_RESULTS = {"allow_partial_search_results": "false"}


def path(*parts: str) -> str:
    if any(part in ("", ".", "..") for part in parts):
        raise InputError("An index name or id cannot be empty, '.' or '..'.")
    return "/" + "/".join(quote(part, safe=",*") for part in parts)


@dataclass(slots=True)
class Call:
    """A body of bytes is NDJSON. `then` checks the decoded answer, and may raise an error worth a retry."""

    method: str
    url: str
    body: Any = None
    params: dict[str, Any] = field(default_factory=dict)
    into: Any = Any
    then: Callable[[Any], Any] = lambda answer: answer
    headers: dict[str, str] | None = None

    def perform(self, connection: Any) -> Any:
        """On the client's connection: its transport would resend bulks and round long decimals."""
        headers = {"content-type": "application/x-ndjson"} if isinstance(self.body, bytes) else None
        payload = self.body if self.body is None or isinstance(self.body, bytes) else to_json(self.body)
        return connection.perform_request(self.method, self.url, self.params, payload, headers=self.headers or headers)

    def read(self, text: str, address: str) -> Any:
        try:
            answer = decode(text, self.into)
        except ValueError as error:
            raise ClusterError(f"{address} did not answer as OpenSearch would ({error}). Check --url.") from None
        return self.then(answer)


def search_call(index: str, bodies: list[dict[str, Any]], **params: Any) -> Call:
    """One round trip, with a response for each body."""
    if len(bodies) == 1:
        url = path(index, "_search")
        return Call("POST", url, bodies[0], _WHOLE_RESULTS | params, SearchResponse, lambda one: [one.whole()])
    lines = b"".join(b"%s\n%s\n" % (to_json(_WHOLE_RESULTS | params), to_json(body)) for body in bodies)
    url = path(index, "_msearch")
    return Call("POST", url, lines, {}, MultiSearchResponse, lambda all_: [each.whole() for each in all_.responses])
