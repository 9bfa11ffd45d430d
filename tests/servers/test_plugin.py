"""The neural-search plugin can search our field, and we can search its fields."""

import json
import re

import pytest
from opensearchpy import RequestError

from splade_os import SparseIndex
from splade_os.vectors import escape
from tests.support.indexes import owned_index
from tests.support.jobs import backfilled, corpus, records
from tests.support.shared import ROOT

SERVER = "2.19.1-full"
QUERIES = ["cats. dogs...", "river bank", "."]
VECTORS = [{"cats": 1.5, ".": 2.0}, {"dogs": 1.25, "...": 0.5, "cats": 0.25}, {"river": 3.0}, {".": 0.75, "bank": 1.0}]


def scores(client, name, query):
    hits = client.search(index=name, body={"query": query, "size": 100})["hits"]["hits"]
    return {hit["_id"]: hit["_score"] for hit in hits}


def neural_sparse(field, tokens):
    return {"neural_sparse": {field: {"query_tokens": tokens}}}


@pytest.mark.parametrize("text", QUERIES)
def test_its_query_over_our_field_gives_our_ranking(client, name, encoder, text):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add([*records(corpus(80)), {"id": "dots", "text": "cats. dogs... bank."}])
    ours = {hit.id: hit.score for hit in index.search(text, 100)}
    assert ours
    assert scores(client, name, neural_sparse("splade", escape(index.vector(text)))) == pytest.approx(ours, rel=1e-5)


def test_the_manuals_plain_text_request(client, name, encoder):
    """This plugin version has no `analyzer`. The test does that step as its source does: tokens, each with its IDF."""
    (block,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/plugin.md").read_text(), re.DOTALL)
    ((field, asked),) = json.loads(block)["query"]["neural_sparse"].items()
    assert (asked.keys(), asked["analyzer"]) == ({"query_text", "analyzer"}, "bert-uncased")
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add(records(corpus(80)))
    tokens = dict.fromkeys(asked["query_text"].split(), 1.0)
    ours = {hit.id: hit.score for hit in index.search(asked["query_text"], 100, query_mode="terms")}
    assert ours
    assert scores(client, name, neural_sparse(field, tokens)) == pytest.approx(ours, rel=1e-5)


@pytest.mark.parametrize("layout", ["top", "dotted", "nested"])
@pytest.mark.parametrize("text", QUERIES)
def test_our_search_of_its_field_gives_its_ranking(client, name, toy, layout, text):
    features, field = {"type": "rank_features"}, "tokens" if layout == "top" else "chunks.tokens"
    chunks = {"type": "nested" if layout == "nested" else "object", "properties": {"tokens": features}}
    documents = {
        "top": [{"tokens": vector} for vector in VECTORS],
        "dotted": [{"chunks": {"tokens": vector}} for vector in VECTORS],
        "nested": [{"chunks": [{"tokens": vector} for vector in VECTORS[start : start + 2]]} for start in range(4)],
    }[layout]
    owned_index(client, name, dict(enumerate(documents)), {"properties": {"tokens": features, "chunks": chunks}})
    index = SparseIndex.open(client, name, field=field, model=toy)
    query = neural_sparse(field, index.vector(text))
    nested = {"nested": {"path": "chunks", "query": query, "score_mode": "max"}}
    theirs, hits = scores(client, name, nested if layout == "nested" else query), index.search(text)
    assert theirs
    assert {hit.id: hit.score for hit in hits} == pytest.approx(theirs, rel=1e-5)
    assert "cats" not in str([hit.source for hit in hits])
    for hit in hits:
        explanation = index.explain(text, hit.id)
        assert (sum(term.contribution for term in explanation.terms), explanation.notes) == (
            pytest.approx(hit.score, rel=1e-4),
            [],
        )


def test_the_hybrid_clause_beside_a_knn_clause(client, name, encoder):
    vector = {"type": "knn_vector", "dimension": 2, "method": {"name": "hnsw", "engine": "lucene"}}
    documents = {key: each | {"dense": [each["n"], 1]} for key, each in corpus(60).items()}
    owned_index(client, name, documents, {"properties": {"dense": vector}}, knn=True)
    index, _ = backfilled(client, name, encoder)
    clauses = [index.query("heart attack", mode="hybrid", cutoff=True), {"knn": {"dense": {"vector": [0, 1], "k": 5}}}]
    hybrid, dense = (scores(client, name, each) for each in clauses)
    expected = {key: hybrid.get(key, 0) + dense.get(key, 0) for key in hybrid | dense}
    assert scores(client, name, {"bool": {"should": clauses}}) == pytest.approx(expected, rel=1e-5)
    assert len(hybrid) < len(expected) < 60


def test_its_hybrid_query_cannot_go_inside_another(client, name, encoder):
    """The README's comparison says so."""
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add(records(corpus(5)))
    hybrid = {"hybrid": {"queries": [index.query("cats"), {"match": {"text": "cats"}}]}}
    with pytest.raises(RequestError, match="top level"):
        scores(client, name, {"bool": {"must": hybrid, "filter": {"range": {"n": {"gte": 1}}}}})
