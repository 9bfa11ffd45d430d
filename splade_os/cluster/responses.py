"""The shapes of documents and searches in the cluster's answers."""

import re
from typing import Any

import msgspec

from splade_os.cluster.failures import from_response
from splade_os.errors import ClusterError

Source = dict[str, msgspec.Raw]
_PLAIN_KEYS = ("found", "error", "highlight", "sort", "fields", "inner_hits")


class StoredDocument(msgspec.Struct, rename=lambda name: name if name in _PLAIN_KEYS else f"_{name}"):
    """A document as the cluster returns it. Each field of the source stays as its own bytes."""

    index: str = ""
    id: str = ""
    score: float | None = None
    routing: str | None = None
    version: int = 0
    seq_no: int = -1
    primary_term: int = 0
    source: Source = {}
    found: bool = True
    error: Any = None
    highlight: Source = {}
    sort: list[Any] = []
    fields: dict[str, list[Any]] = {}
    inner_hits: dict[str, SearchResponse] = {}

    @property
    def unchanged_since(self) -> dict[str, int]:
        """The bulk parameters of a write that loses to any other since this read. Serverless has none."""
        return {"if_seq_no": self.seq_no, "if_primary_term": self.primary_term} if self.primary_term else {}

    @property
    def size(self) -> int:
        """About how many bytes the source has."""
        return sum(map(len, self.source.values()))


class Fetched(msgspec.Struct):
    """The answer of `_mget`."""

    docs: list[StoredDocument]


class HitList(msgspec.Struct):
    """The `hits` of a search's answer."""

    hits: list[StoredDocument] = []
    total: dict[str, Any] = {}


class SearchResponse(msgspec.Struct, rename={"shards": "_shards"}):
    """The answer of `_search`."""

    hits: HitList = msgspec.field(default_factory=HitList)
    aggregations: dict[str, Any] = {}
    timed_out: bool = False
    shards: dict[str, Any] = {}
    error: Any = None
    status: int | None = None

    @property
    def docs(self) -> list[StoredDocument]:
        """The hits."""
        return self.hits.hits

    def whole(self) -> SearchResponse:
        """A search that timed out or lost a shard is an error, never a short list."""
        if self.error:
            raise from_response(self.status, self.error)
        if failures := self.shards.get("failures"):
            raise from_response(None, failures[0].get("reason"))
        if self.timed_out or self.shards.get("successful", 0) < self.shards.get("total", 0):
            raise ClusterError("The search timed out or missed a shard. Check the cluster's health.", transient=True)
        return self


class MultiSearchResponse(msgspec.Struct):
    """The answer of `_msearch`."""

    responses: list[SearchResponse]

    @property
    def docs(self) -> list[StoredDocument]:
        """The hits of all its searches."""
        return [document for response in self.responses for document in response.docs]


_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]))", re.IGNORECASE)


def decode(text: str, into: Any) -> Any:
    """A document may hold half a surrogate pair, which msgspec refuses even in bytes that it passes over."""
    try:
        return msgspec.json.decode(text, type=into)
    except msgspec.DecodeError:
        # The byte FF never occurs in UTF-8, so it can stand in for such an escape's backslash.
        masked = _ESCAPE.sub(lambda match: b"\xff" + match[1] if match[1] else match[0], text.encode())
        response = msgspec.json.decode(masked, type=into)
    documents = list(getattr(response, "docs", ()))
    for document in documents:
        documents += [inner for group in document.inner_hits.values() for inner in group.docs]
        for fields in (document.source, document.highlight):
            fields |= {key: msgspec.Raw(bytes(value).replace(b"\xff", b"\\")) for key, value in fields.items()}
    return response
