import json
import random
import subprocess
import sys

import pytest

from splade_os import SparseIndex
from splade_os.errors import ClusterError
from splade_os.index.queries import sparse_query
from tests.support import toys
from tests.support.indexes import ids, owned_index
from tests.support.proxy import proxy


@pytest.fixture
def texts():
    rng = random.Random(0)
    return [" ".join(rng.choices(toys.WORDS, k=rng.randint(2, 12))) for _ in range(120)]


@pytest.fixture
def index(client, name, encoder, texts):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add({"id": i, "text": text, "even": i % 2 == 0} for i, text in enumerate(texts))
    return index


@pytest.mark.parametrize("mode", ["expand", "terms"])
def test_scores_are_dot_products(index, encoder, texts, mode):
    (query,) = encoder.encode_queries(["heart attack doctor"], mode)
    expected = {
        str(i): score
        for i, document in enumerate(encoder.encode_documents(texts))
        if (score := sum(weight * document.get(token, 0) for token, weight in query.items()))
    }
    hits = index.search("heart attack doctor", 200, query_mode=mode)
    assert {hit.id: hit.score for hit in hits} == pytest.approx(expected, rel=0.004)


def test_awkward_tokens_score_without_collisions(client, name, encoder):
    tokens = [".", "...", "_", '"', "##s", "s", "\\", "*", "Ġ.", "▁a.b", "___", "．", "%", "$"]
    index = SparseIndex.create(client, name, encoder)
    assert not index.add({"id": i, "vector": {token: 2.0}} for i, token in enumerate(tokens)).failed
    for i, token in enumerate(tokens):
        assert [(hit.id, hit.score) for hit in index.search({token: 1.5})] == [(str(i), 3.0)]


def test_a_filter_narrows_and_adds_nothing(index):
    everything = index.search("zebra", 200)
    assert index.search("zebra", 200, filter={"term": {"even": True}}) == [h for h in everything if h.source["even"]]
    assert index.search("zebra", 5, offset=5) == everything[5:10]


@pytest.mark.parametrize("query", ["", "  ", "☃", {}, {"cats": 0}])
def test_an_empty_query_finds_nothing(index, query):
    assert index.search(query) == index.search(query, filter={"term": {"even": True}}) == []


@pytest.mark.needs("analysis-common")
def test_the_text_stays_searchable_with_bm25(index, texts):
    assert set(ids(index.search("cat", 200, mode="bm25"))) == {str(i) for i, t in enumerate(texts) if "cats" in t}
    assert index.search("", mode="bm25") == []


def test_a_query_past_the_clause_limit_keeps_its_heaviest_terms(index, caplog):
    query = {f"rare{i}": 0.5 for i in range(3000)} | {"cats": 1.0}
    filters = [{"match": {"text": " ".join(toys.WORDS)}}, {"terms": {"even": [True, False]}}]
    assert ids(index.search(query, filter=filters)) == ids(index.search(query)) == ids(index.search({"cats": 1.0}))
    assert "heaviest" in caplog.text
    assert index.search("cats " + " ".join(f"w{i}" for i in range(3000)), mode="bm25")


def test_a_word_at_token_3000_finds_its_document(client, name, encoder):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add([{"id": "long", "text": "river bank " * 1500 + "zebra"}, {"id": "short", "text": "river bank"}])
    assert ids(index.search("zebra", 1)) == ["long"]


def test_the_printed_query_is_the_one_sent(cli, client, index):
    arguments = ["search", index.name, "cats", "-k", 3, "--filter", '{"term": {"even": true}}']
    response = client.search(index=index.name, body=cli(*arguments, "--print-query"))
    assert [hit["_id"] for hit in response["hits"]["hits"]] == [hit["id"] for hit in cli(*arguments, "--json")["hits"]]


def test_the_builder_is_pure():
    term = {"rank_feature": {"field": "f.a%2Eb", "linear": {}, "boost": 2.0}}
    assert sparse_query({"a.b": 2}, "f") == {"bool": {"should": [term]}}


def test_clear_errors(cli, client, index, name):
    owned_index(client, f"{name}-plain", {"1": {"text": "cats"}})
    assert "no index" in cli("search", f"{name}-absent", "cats", status=1)
    assert "backfill" in cli("search", f"{name}-plain", "cats", status=1)
    assert "one of: splade" in cli("search", name, "cats", "--field", "spalde", status=1)
    assert "not rank_features" in cli("search", name, "cats", "--field", "text", status=1)
    assert "not JSON" in cli("search", name, "cats", "--filter", "{even}", status=2)
    assert "refused" in cli("search", name, "cats", "--filter", '{"nonsense": {}}', status=1)


@pytest.mark.parametrize("damage", [{"timed_out": True}, {"_shards": {"total": 2, "successful": 1}}])
@pytest.mark.one_server
def test_partial_results_are_an_error(index, url, damage):
    from splade_os import connect

    def intercept(request):
        status, body = request.forward()
        return status, json.dumps(json.loads(body) | damage).encode() if "_search" in request.path else body

    with proxy(url, intercept) as address, pytest.raises(ClusterError, match="missed a shard"):
        SparseIndex.open(connect(address), index.name).search("cats")


def test_documents_stay_text_in_the_terminal(cli, client, name, encoder):
    SparseIndex.create(client, name, encoder, ["text"]).add([{"id": "[b]1", "text": "cats \x1b[2J [/red] :cat:"}])
    output = cli("search", name, "cats")
    assert r"cats \x1b[2J [/red] :cat:" in output
    assert "[b]1" in output


@pytest.mark.one_server
@pytest.mark.parametrize("arguments", [["--help"], ["status", "{}"], ["search", "{}", "cats", "--query-mode", "terms"]])
def test_the_query_side_is_light(index, url, arguments):
    arguments = [argument.format(index.name) for argument in arguments]
    command = [sys.executable, "-X", "importtime", "-m", "splade_os", *arguments, "--url", url]
    imported = subprocess.run(
        command[: -2 if "--help" in arguments else None], capture_output=True, text=True, check=True
    ).stderr
    assert not {"torch", "transformers", "onnxruntime", "pandas"} & {line.split()[-1] for line in imported.splitlines()}
