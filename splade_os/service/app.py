"""An HTTP service that turns text into a query clause or into vectors. It returns no stored document."""

import json
from collections.abc import Collection
from typing import Annotated, Any, get_type_hints

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, ConfigDict, Field, create_model
from starlette.concurrency import run_in_threadpool
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from splade_os.cluster.responses import Source
from splade_os.encoding.config import QueryMode
from splade_os.encoding.encoder import MAX_QUERY_CHARACTERS
from splade_os.errors import ClusterError, IndexStateError, InputError, SpladeError
from splade_os.formats.documents import to_json
from splade_os.index.search.hits import parsed
from splade_os.index.search.options import CLAUSE_OPTIONS, SearchOptions
from splade_os.index.sparse_index import SparseIndex
from splade_os.service.request_metrics import RequestMetrics, TimingMiddleware

MAX_BODY_BYTES, MAX_ENRICH_BYTES = 2**20, 2**25
_MOST_DOCUMENTS = 10_000
_LIMITS: dict[str, Any] = {"k": {"ge": 0, "le": 10_000}, "offset": {"ge": 0, "le": 10_000}}
_NO_TELEMETRY: Any = dict.fromkeys(["tracing", "metrics", "logs", "operation_spans", "auto_configure"], False)


class Text(BaseModel):
    """The body of `/vector`."""

    model_config = ConfigDict(extra="forbid")
    text: str = Field(max_length=MAX_QUERY_CHARACTERS, examples=["heart attack"])
    query_mode: QueryMode | None = None


def _body(name: str, options: Collection[str]) -> Any:
    """A request body with the text and these search options, typed and described as `SearchOptions` has them."""
    descriptions, types = SearchOptions.descriptions(), get_type_hints(SearchOptions)
    fields: Any = {
        key: (types[key], Field(getattr(SearchOptions, key), description=descriptions[key], **_LIMITS.get(key, {})))
        for key in options
        if key not in Text.model_fields
    }
    return create_model(name, __base__=Text, **fields)


QueryBody = _body("QueryBody", CLAUSE_OPTIONS)
RequestBody = create_model(
    "RequestBody",
    __base__=_body("SearchBody", SearchOptions.descriptions()),
    final=(
        bool,
        Field(False, description="You will add nothing to the body, so a broad filter may be its post_filter."),
    ),
)


class _Refusal(JSONResponse):
    """A message may repeat half a surrogate pair from the request, which only an escape can carry."""

    def render(self, content: Any) -> bytes:
        return json.dumps({"detail": content}).encode()


class _BodyLimits:
    """Documents may be far larger than queries."""

    def __init__(self, app: ASGIApp):
        self._usual = RequestBodyLimitMiddleware(app, max_body_size=MAX_BODY_BYTES)
        self._of_documents = RequestBodyLimitMiddleware(app, max_body_size=MAX_ENRICH_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._of_documents if scope.get("path", "").endswith("/enrich") else self._usual)(scope, receive, send)


class _Documents(msgspec.Struct, forbid_unknown_fields=True):
    # Each value stays as its own bytes, so that no number is rounded on its way through.
    documents: Annotated[list[Source], msgspec.Meta(max_length=_MOST_DOCUMENTS)]


_DOCUMENTS_SCHEMA = {
    "type": "object",
    "required": ["documents"],
    "properties": {"documents": {"type": "array", "items": {"type": "object"}, "maxItems": _MOST_DOCUMENTS}},
}


def _enriched(index: SparseIndex, body: bytes) -> bytes:
    try:
        sources = msgspec.json.decode(body, type=_Documents).documents
        records = [parsed(source) for source in sources]
    except (ValueError, RecursionError) as error:
        raise InputError(f'The body must be {{"documents": [{{...}}, ...]}}, but: {error}.') from None
    if any("_source" in record for record in records):
        raise InputError("A document has a _source. Send the source itself.")
    enriched = zip(sources, index.enrich(records), strict=True)
    documents = [
        index.field.without(source) | {key: record[key] for key in index.field.keys if key in record}
        for source, record in enriched
    ]
    return to_json({"documents": documents})


def create_app(index: SparseIndex) -> FastAPI:
    """Build the ASGI application that `splade-os serve` runs for this index."""
    app = FastAPI(title="splade-os", description=__doc__, redoc_url=None, telemetry=_NO_TELEMETRY)
    metrics = RequestMetrics()
    app.add_middleware(_BodyLimits)
    app.add_middleware(TimingMiddleware, metrics=metrics)

    @app.post("/vector")
    def vector(body: Text) -> dict[str, dict[str, float]]:
        """The text's term-weight map."""
        return {"vector": index.vector(body.text, query_mode=body.query_mode)}

    @app.post("/query")
    def query(body: QueryBody) -> dict[str, Any]:  # type: ignore[valid-type]
        """One clause under `query`, to put inside your own request."""
        options: dict[str, Any] = dict(body)
        return {"query": index.query(options.pop("text"), **options)}

    @app.post("/request")
    def request(body: RequestBody) -> dict[str, Any]:  # type: ignore[valid-type]
        """A whole search body, with any tuned plan. Send it to the index's `_search` as it is."""
        options: dict[str, Any] = dict(body)
        return index.request(options.pop("text"), **options)

    body_schema = {"required": True, "content": {"application/json": {"schema": _DOCUMENTS_SCHEMA}}}

    @app.post("/enrich", openapi_extra={"requestBody": body_schema})
    async def enrich(request: Request) -> Response:
        """The same `documents`, each with its vectors. Write them to the index whole."""
        answer = await run_in_threadpool(_enriched, index, await request.body())
        return Response(answer, media_type="application/json")

    @app.get("/metrics")
    def prometheus_metrics() -> Response:
        """The number and the latency of requests, by route and status."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    def health() -> dict[str, str]:
        """200 if the index can be reached and searched with its vectors, else 503 with the reason."""
        index.check_health()
        return {"status": "ok", "index": index.name, "field": index.field.name}

    @app.exception_handler(SpladeError)
    def refused(_: Request, error: SpladeError) -> JSONResponse:
        return _Refusal(str(error), 503 if isinstance(error, ClusterError | IndexStateError) else 400)

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        # Without the input, which the default answer repeats whole.
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        return _Refusal("; ".join(problems), 422)

    return app
