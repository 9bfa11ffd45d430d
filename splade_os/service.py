"""An HTTP service that turns text into a query clause or a term-weight map. It returns no documents."""

import json
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from splade_os.encoding.config import QueryMode
from splade_os.encoding.encoder import MAX_QUERY_CHARACTERS
from splade_os.errors import ClusterError, IndexStateError, SpladeError
from splade_os.index.sparse_index import SparseIndex

MAX_BODY_BYTES = 2**20
_NO_TELEMETRY: Any = dict.fromkeys(["tracing", "metrics", "logs", "operation_spans", "auto_configure"], False)


class Text(BaseModel):
    """The body of `/vector`."""

    model_config = ConfigDict(extra="forbid")
    text: str = Field(max_length=MAX_QUERY_CHARACTERS, examples=["heart attack"])
    query_mode: QueryMode | None = None


class FilteredText(Text):
    """The body of `/query`."""

    filter: dict[str, Any] | list[dict[str, Any]] | None = None


class Page(FilteredText):
    """The body of `/request`."""

    k: int = Field(10, ge=1, le=10_000)
    offset: int = Field(0, ge=0, le=10_000)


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
    def query(body: FilteredText) -> dict[str, Any]:
        """The exact clause under `query`, to put inside your own request."""
        return {"query": index.query(body.text, filter=body.filter, query_mode=body.query_mode)}

    @app.post("/request")
    def request(body: Page) -> dict[str, Any]:
        """A whole search body, with any tuned plan."""
        return index.request(body.text, body.k, offset=body.offset, filter=body.filter, query_mode=body.query_mode)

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
