"""A shop's results page: hybrid search with a filter, facets, sorts, one hit a product, and a popularity boost.

    pip install 'splade-os[serve]'
    python -m examples.shop.app [--model MODEL] [--port 8000]

Run it from the root of the repository, and open http://127.0.0.1:8000. It uses the cluster at SPLADE_OS_URL, where it
creates one index of invented products. Ctrl-C stops it and deletes that index.
"""

import math
import uuid
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlencode

import click
import jinja2
import uvicorn
from fastapi import FastAPI, Query
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from examples.shop.catalogue import variants
from splade_os import SparseIndex, SpladeEncoder, connect

PAGE_SIZE = 12
FACETS = ("category", "brand", "colour")
SORTS = {"relevance": [{"_score": "desc"}], "price_up": [{"price": "asc"}], "price_down": [{"price": "desc"}]}
IN_STOCK = {"range": {"stock": {"gt": 0}}}
# The shop's own BM25 query, which also looks at the codes. It is the lexical side of the hybrid clause.
LEXICAL_QUERY = {"multi_match": {"query": "{{query}}", "fields": ["title^3", "description", "sku", "product"]}}
# Added up, a factor from 1 to about 1.15, so that popularity decides only between similar matches.
POPULARITY = [{"weight": 1}, {"weight": 0.04, "field_value_factor": {"field": "popularity", "modifier": "log1p"}}]
# Collapsing lowers neither the cluster's total nor a bucket's doc_count: both count variants.
# This count is an estimate, which is close to exact up to 3,000 products.
COUNT_PRODUCTS = {"products": {"cardinality": {"field": "product"}}}

MAPPINGS = {
    "properties": {
        **{field: {"type": "text", "analyzer": "english"} for field in ("title", "description")},
        **{field: {"type": "keyword", "normalizer": "lowercase"} for field in ("sku", "product")},
        **{field: {"type": "keyword"} for field in (*FACETS, "size")},
        **{field: {"type": "integer"} for field in ("stock", "popularity")},
        "price": {"type": "scaled_float", "scaling_factor": 100},
    }
}
TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
NO_TELEMETRY = dict.fromkeys(["tracing", "metrics", "logs", "operation_spans", "auto_configure"], False)


class Search(BaseModel):
    """The parameters of the page's address."""

    q: str = Field("", max_length=200)
    category: str = ""
    brand: str = ""
    colour: str = ""
    sort: Literal["relevance", "price_up", "price_down"] = "relevance"
    # The cluster pages through 10,000 hits at most.
    page: int = Field(1, ge=1, le=10_000 // PAGE_SIZE)

    def chosen(self, but=None):
        """A filter for the chosen facets."""
        values = {facet: getattr(self, facet) for facet in FACETS if facet != but}
        return {"bool": {"filter": [{"term": {facet: value}} for facet, value in values.items() if value]}}

    def link(self, **changes):
        """The address of this search with some changes, from its first page unless they name another."""
        changed = self.model_copy(update={"page": 1, **changes})
        return "?" + urlencode(changed.model_dump(exclude_defaults=True))


def create_index(client, name, encoder, documents):
    """Create the shop's index, and fill it."""
    client.indices.create(index=name, body={"mappings": MAPPINGS})
    index = SparseIndex.create(client, name, encoder, ["title", "description"])
    report = index.add(documents, id_field="sku")
    if report.failed:
        raise RuntimeError(f"{report.failed} variants were not indexed.")
    return index


def search_body(index, search):
    """The one request behind a page."""
    relevant = {"match_all": {}}
    if search.q.strip():
        # Without the cutoff nearly everything matches a little, and would be counted and sorted.
        relevant = index.query(search.q, mode="hybrid", lexical_query=LEXICAL_QUERY, cutoff=True)
    # Boost with function_score. A `boost` on a query around the clause would move the cutoff.
    boosted = {
        "function_score": {
            "query": {"bool": {"must": relevant, "filter": IN_STOCK}},
            "functions": POPULARITY,
            "score_mode": "sum",
        }
    }
    # Each facet is counted under the other facets' choices, so that its own alternatives stay on the page.
    facets = {
        facet: {
            "filter": search.chosen(but=facet),
            "aggs": {"values": {"terms": {"field": facet, "size": 20}, "aggs": COUNT_PRODUCTS}},
        }
        for facet in FACETS
    }
    return {
        "query": boosted,
        "post_filter": search.chosen(),
        "aggs": {"total": {"filter": search.chosen(), "aggs": COUNT_PRODUCTS}, **facets},
        "collapse": {"field": "product"},
        # The SKU breaks ties, so that pages neither repeat nor skip.
        "sort": [*SORTS[search.sort], {"sku": "asc"}],
        "from": (search.page - 1) * PAGE_SIZE,
        "size": PAGE_SIZE,
        "_source": ["product", "sku", "title", "description", "category", "colour", "size", "price"],
    }


def facet_counts(aggregation):
    """Each value with its number of products, the largest first."""
    counts = [(bucket["key"], bucket["products"]["value"]) for bucket in aggregation["values"]["buckets"]]
    return sorted(counts, key=lambda pair: -pair[1])


def create_app(client, index):
    """Build the web application."""
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)

    @app.get("/", response_class=HTMLResponse)
    def results(search: Annotated[Search, Query()]):
        response = client.search(index=index.name, body=search_body(index, search), allow_partial_search_results=False)
        total = response["aggregations"]["total"]["products"]["value"]
        return TEMPLATES.get_template("page.html").render(
            search=search,
            products=[hit["_source"] for hit in response["hits"]["hits"]],
            facets={facet: facet_counts(response["aggregations"][facet]) for facet in FACETS},
            total=total,
            pages=math.ceil(total / PAGE_SIZE),
        )

    return app


@click.command(help="Index an invented catalogue, and serve a shop's results page.")
@click.option("--model", help="A hub id or a folder. By default the library's model.")
@click.option("--port", default=8000, show_default=True)
def main(model, port):
    encoder = SpladeEncoder.from_pretrained(model) if model else SpladeEncoder.from_pretrained()
    client, name = connect(), f"example-shop-{uuid.uuid4().hex[:8]}"
    try:
        click.echo(f"Indexing the catalogue into {name}")
        index = create_index(client, name, encoder, variants())
        uvicorn.run(create_app(client, index), host="127.0.0.1", port=port)
    finally:
        client.indices.delete(index=name, ignore_unavailable=True)


if __name__ == "__main__":
    main()
