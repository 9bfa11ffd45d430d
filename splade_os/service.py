"""An HTTP service that turns text into a query clause or a term-weight map. It returns no documents."""

import json
from collections.abc import Collection
from typing import Any, get_type_hints

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, create_model
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from splade_os.encoding.config import QueryMode
from splade_os.encoding.encoder import MAX_QUERY_CHARACTERS
from splade_os.errors import ClusterError, IndexStateError, SpladeError
from splade_os.index.search.options import CLAUSE_OPTIONS, SearchOptions
from splade_os.index.sparse_index import SparseIndex

MAX_BODY_BYTES = 2**20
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
RequestBody = _body("RequestBody", SearchOptions.descriptions())


class _Refusal(JSONResponse):
    """A message may repeat half a surrogate pair from the request, which only an escape can carry."""

    def render(self, content: Any) -> bytes:
        return json.dumps({"detail": content}).encode()


def create_app(index: SparseIndex) -> FastAPI:
    """Build the ASGI application that `splade-os serve` runs for this index."""
    app = FastAPI(title="splade-os", description=__doc__, redoc_url=None, telemetry=_NO_TELEMETRY)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)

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
