"""Every example in the manual of release 0.1.0 still runs."""

import asyncio
import threading
from pathlib import Path

import pandas as pd
import pytest
from opensearchpy import AsyncOpenSearch

from splade_os import AsyncSparseIndex, SparseIndex, SpladeEncoder, connect
from splade_os.evaluation.comparison import compare
from splade_os.formats.judgments import read_qrels, read_queries
from splade_os.formats.outcomes import Report
from splade_os.index import queries
from splade_os.inspection.overview import overview
from splade_os.training.train import train
from tests.support.indexes import ids, jsonl
from tests.support.manual import blocks, run_examples

pytestmark = [pytest.mark.one_server, pytest.mark.usefixtures("team")]

PAGES = sorted(Path(__file__).with_name("fixtures").glob("manual/*.md"))
WITHOUT_VECTORS = ("README.md", "live-index.md")
QUERY = "heart attack"


@pytest.fixture
def index(cli, client, name):
    cli("backfill", name)
    return SparseIndex.open(client, name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(request, cli, client, name, page):
    scope = {"client": client, "SparseIndex": SparseIndex, "SpladeEncoder": SpladeEncoder}
    if page.name not in WITHOUT_VECTORS:
        scope["index"] = request.getfixturevalue("index")
    assert blocks(page)
    run_examples(page, cli, name, scope)


# The rest are the forms that the manual gives in its tables and sentences.


def test_search_keywords(index):
    hits = index.search(QUERY, k=4)
    assert ids(index.search(QUERY, k=2, offset=2, exact=True)) == ids(hits)[2:]
    (hit,) = index.search(QUERY, k=1, query_mode="terms", fields=["body"], highlight=True)
    assert (list(hit.source), hit.index, bool(hit.highlights)) == (["body"], index.name, True)
    assert index.search(QUERY, mode="bm25", sort=[{"year": "desc"}], filter=[{"term": {"year": 2020}}])
    assert not index.search(QUERY, filter={"term": {"year": 1}})
    for fusion in ("scores", "rrf"):
        fused = index.search(QUERY, mode="hybrid", fusion=fusion, weight=0, lexical_query={"ids": {"values": ["7"]}})
        assert fused[0].id == "7"
    assert all("query" in body for body in index.requests(QUERY, mode="hybrid"))


def test_clauses_for_the_callers_own_request(client, index):
    def found(clause):
        return [hit["_id"] for hit in client.search(index=index.name, body={"query": clause})["hits"]["hits"]]

    assert found(index.query(QUERY, filter={"term": {"year": 2020}})) == ids(index.search(QUERY))
    assert found(queries.sparse_query({"heart": 1.0}, "splade")) == ids(index.search({"heart": 1.0}))


def test_async_search(url, index):
    async def search():
        async with AsyncOpenSearch(url) as client:
            opened = await AsyncSparseIndex.open(client, index.name)
            return [await opened.search(QUERY, k=3), *await opened.search_many([QUERY], k=3)]

    assert list(map(ids, asyncio.run(search()))) == [ids(index.search(QUERY, k=3))] * 2


def test_writing(url, index):
    index, outcomes, stop = SparseIndex.open(connect(url=url, timeout=30), index.name), [], threading.Event()
    report = index.add([{"id": "new", "body": "cats"}, {"id": "bad"}], report=Report(outcomes.append))
    assert (report.read, report.written, report.failed, report.repeated_ids) == (2, 1, 1, 0)
    assert (len(outcomes), len(report.failures)) == (2, 1)
    frame = pd.DataFrame({"id": ["a", "b", "c"], "body": "dogs"})
    assert sum(index.add(frame, slice=f"{part}/2").written for part in (1, 2)) == 3
    assert sum(index.backfill(slice=f"{part}/2").unchanged for part in (0, 1)) == 54
    stop.set()
    assert index.backfill(follow=True, stop=stop).written == 0


def test_seeing_the_terms(cli, index):
    encoder = SpladeEncoder.from_pretrained()
    encoder.prepare()
    results = [index.explain(QUERY, "42"), encoder.expand_document(QUERY), encoder.expand_query(QUERY), overview(index)]
    assert all("<table" in result._repr_html_() for result in results)
    for command in (["explain", index.name, QUERY, 42], ["expand", QUERY, "--query"], ["inspect", index.name]):
        assert cli(*command, "--json", "--html", "page.html")
        assert "<table" in Path("page.html").read_text()


def test_compare(index):
    result = compare(index, read_queries("queries.tsv"), read_qrels("qrels.tsv"), modes=["bm25", "sparse"])
    assert list(result.runs) == list(result.summary.index) == ["bm25", "sparse"]
    assert len(result.per_query) == 2 * 12


def test_every_training_setting_is_a_keyword(toy):
    settings = {"recipe": "splade-max", "loss": "ranking", "regulariser": "l1", "epochs": 2, "batch_size": 2}
    settings |= {"lambda_query": 0.01, "lambda_document": 0.02, "gradient_accumulation": 2, "learning_rate": 1e-4}
    settings |= {"warmup": 0.5, "ramp": 0.5, "max_gradient_norm": 2, "max_length": 16, "precision": "fp32"}
    settings |= {"validation_queries": 0, "checkpoint_steps": 2, "most_terms": 500, "seed": 3}
    file = jsonl(Path("triples.jsonl"), [{"query": "cats", "positive": "old cats", "negative": "dogs"}] * 4)
    assert train(file, toy, "out", preset="paper", **settings)["settings"].items() >= (settings | {"steps": 2}).items()
