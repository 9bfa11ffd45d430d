"""Long documents: choosing passages, storing them, and getting them back, with the other features."""

import asyncio
import json
import random
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from opensearchpy import AsyncOpenSearch

from examples.langchain_retriever import SpladeRetriever
from splade_os import AsyncSparseIndex, SparseIndex, SpladeEncoder, overview
from splade_os.errors import IndexStateError, InputError
from splade_os.index.mapping import catalog
from splade_os.index.search.plans import Plan
from splade_os.service import create_app
from tests.support.indexes import eventually, ids, jsonl, own_fields, owned_index, sources
from tests.support.jobs import assert_has_vectors, following, paragraph, records

once = pytest.mark.one_server
QUERY = "zebra castle storm"


def articles(count=12, paragraphs=10):
    rng = random.Random(count)
    texts = ("\n\n".join(paragraph(rng) for _ in range(paragraphs)) for _ in range(count))
    return {str(n): {"title": "é🐝 title", "text": text, "n": n} for n, text in enumerate(texts)}


def mapping(client, name):
    return client.indices.get_mapping(index=name)[name]["mappings"]


@pytest.fixture
def index(client, name, encoder):
    index = SparseIndex.create(client, name, encoder, settings={"number_of_shards": 2})
    assert index.add(records(articles())).written == 12
    return index


def test_a_document_scores_as_its_best_passage(client, name, index, encoder):
    (query,), expected = encoder.encode_queries([QUERY]), {}
    for key, article in articles().items():
        texts = article["text"].split("\n\n")
        vectors = encoder.encode_documents(f"{article['title']} {text}" for text in texts)
        scores = [sum(weight * each.get(token, 0) for token, weight in query.items()) for each in vectors]
        expected[key] = dict(zip(texts, scores, strict=True))
    hits = SparseIndex.open(client, name).search(QUERY, 12, passages=3)
    assert len(hits) == 12
    for hit in hits:
        scores, best = expected[hit.id], sorted(expected[hit.id].values(), reverse=True)
        assert hit.source == articles()[hit.id] and not hit.inner_hits
        assert hit.score == pytest.approx(best[0], rel=0.02) == hit.passages[0].score
        assert [each.score for each in hit.passages] == pytest.approx([s for s in best[:3] if s], rel=0.02, abs=0.02)
        for each in hit.passages:
            assert each.text == hit.source[each.field][each.start : each.end]
            assert each.score == pytest.approx(scores[each.text], rel=0.02, abs=0.02)
    assert mapping(client, name)["_meta"]["splade_os"]["format"] == 2
    assert client.count(index=name)["count"] == 12


def test_passages_come_with_every_kind_of_search(client, url, name, index):
    best = {hit.id: hit.passages for hit in index.search(QUERY, 12, passages=2)}
    below_six = {"range": {"n": {"lt": 6}}}
    for options in (
        {"mode": "hybrid"},
        {"fusion": "rrf", "total": True},
        {"mode": "bm25"},
        {"filter": below_six, "cutoff": True},
        {"post_filter": below_six, "aggs": {"n": {"max": {"field": "n"}}}},
        {"sort": [{"n": "desc"}], "fields": []},
        {"collapse": "n", "highlight": True, "fields": ["n", "tit*"]},
    ):
        hits = index.search(QUERY, passages=2, **options)
        assert hits and all(hit.passages == best[hit.id] for hit in hits), options
        assert ids(hits) == ids(index.search(QUERY, **options))
        if options.keys() & {"filter", "post_filter"}:
            assert all(hit.source["n"] < 6 for hit in hits)
        if "fields" in options:
            assert hits[0].source.keys() == ({"n", "title"} if options["fields"] else set())
    assert index.search(f"{QUERY} AB-1234", cutoff=0.01, passages=1)[0].passages
    assert index.search(dict.fromkeys(map(str, range(2000)), 0.1) | {"zebra": 1}, passages=1)[0].passages
    assert index.search("", passages=1) == []
    with pytest.raises(InputError, match="up to 100"):
        index.search(QUERY, passages=101)

    async def in_asyncio():
        async with AsyncOpenSearch(url) as other:
            return await (await AsyncSparseIndex.open(other, name)).search(QUERY, 1, passages=2)

    (hit,) = asyncio.run(in_asyncio())
    assert hit.passages == best[hit.id]

    body = TestClient(create_app(index)).post("/request", json={"text": QUERY, "passages": 1}).json()
    first = client.search(index=name, body=body)["hits"]["hits"][0]
    place = first["inner_hits"]["splade_passages"]["hits"]["hits"][0]["fields"]
    assert first["_source"] == articles()[first["_id"]]
    assert place["splade_passages.start"] == [best[first["_id"]][0].start]


@once
def test_the_verbs_work_on_passages(cli, client, name, index, tmp_path, quick_rereads):
    (top,) = index.search(QUERY, 1, passages=1)
    assert top.passages[0].text[:60] in cli("search", name, QUERY, "-k", 1)
    assert cli("search", name, QUERY, "--passages", 1, "--json")["hits"][0]["passages"] == [top.passages[0].to_dict()]
    explanation = index.explain(QUERY, top.id)
    assert explanation.passage.text == top.passages[0].text
    assert explanation.sparse_score == pytest.approx(top.score, rel=1e-4) == explanation.score
    assert top.passages[0].place in cli("explain", name, QUERY, top.id, "--html", "why.html")
    assert f"Best passage: {top.passages[0].place}" in Path("why.html").read_text()
    (status,) = cli("status", name, "--json")["fields"]
    assert (status["current"], status["stale"], status["has_passages"]) == (12, 0, True)
    report = overview(index)
    assert (report.with_vector, report.mean_passages) == (12, 10) and report.samples[0]["literal"]
    assert "10.0 passages" in cli("inspect", name)
    cli("dashboards", name, "-o", "objects.ndjson")
    assert "splade_terms.expansions" in Path("objects.ndjson").read_text()
    assert cli("tune", name, "--json")["trials"][0]["name"] == "exact"

    jsonl(tmp_path / "q.jsonl", [{"id": "q", "text": QUERY}])
    (tmp_path / "qrels").write_text(f"q 0 {top.id} 1\n")
    judged = ["evaluate", name, "--queries", "q.jsonl", "--qrels", "qrels", "--json"]
    assert cli(*judged)["sparse"]["RR@10"] == 1
    sweep = cli(*judged, "--sweep", "top_k:3")
    assert sweep["as stored"]["RR@10"] == 1 and sweep["top_k:3"]["document_terms"] == 3

    cli("remove", name)
    assert sources(client, name) == articles()


def test_a_plan_gives_each_hit_its_exact_score(name, index, quick_rereads):
    vector = {"zebra": 2.0, "castle": 0.9, "storm": 0.9}
    exact = index.search(vector, 3, passages=1)
    plan = Plan(name, "splade", "vectors", 0.4, 25, [("zebra", 0.1), ("castle", 0.9), ("storm", 0.9)], 0.1)
    catalog.update_meta(index.cluster, name, lambda meta: setattr(meta, "plans", [plan]))
    assert "rescore" in index.requests(vector, 3)[0]
    scores = {hit.id: hit.score for hit in index.search(vector, 12, exact=True)}
    planned = index.search(vector, 3, passages=1)
    assert [hit.score for hit in planned] == pytest.approx([scores[hit.id] for hit in planned])
    assert planned[0].passages == exact[0].passages


def test_only_the_changed_passage_is_encoded(client, name, index, encoder, encoded):
    article = articles()["3"]

    def edited(text, at, word):
        paragraphs = text.split("\n\n")
        paragraphs[at] = f"{word} {paragraphs[at]}"
        return "\n\n".join(paragraphs)

    def assert_encoded_one(word):
        assert [text.split()[2] for text in encoded] == [word]
        encoded.clear()

    article["text"] = edited(article["text"], 2, "first")
    assert index.add([{"id": "3", **article}]).written == 1
    assert_encoded_one("first")
    article["text"] = edited(article["text"], 0, "second")
    client.update(index=name, id="3", body={"doc": {"text": article["text"]}}, refresh=True)
    assert index.status()[0].stale == 1
    assert index.backfill().written == 1
    assert_encoded_one("second")
    stored = sources(client, name)["3"]
    (again,) = index.enrich([stored | {"text": edited(stored["text"], 9, "third")}])
    assert_encoded_one("third")
    client.index(index=name, id="3", body=again, refresh=True)
    assert index.status()[0].current == 12
    assert [again["text"][each["start"] : each["end"]] for each in again["splade_passages"]] == again["text"].split(
        "\n\n"
    )


def test_a_backfill_chooses_passages_and_says_so_first(cli, client, name, toy, encoder):
    owned_index(client, name, articles())
    options = ["backfill", name, "--model", toy, "--text-field", "text"]
    before = mapping(client, name)
    assert "Passages: about 120" in cli(*options, "--dry-run")
    assert cli(*options, "--dry-run", "--no-passages", "--json")["passages"] is None
    assert mapping(client, name) == before
    cli(*options)
    stored = sources(client, name)
    assert {key: own_fields(source) for key, source in stored.items()} == articles()
    assert_has_vectors(stored.values(), encoder, has_passages=True)
    assert "one vector for each passage" in cli(*options, "--no-passages", status=1)
    cli(*options, "--field", "whole", "--no-passages")
    assert "whole_passages" not in mapping(client, name)["properties"]
    # Where the record is lost, the stamps say how each field was made.
    client.indices.put_mapping(index=name, body={"_meta": {}})
    assert cli(*options, "--json")["unchanged"] == cli(*options, "--field", "whole", "--json")["unchanged"] == 12


@once
def test_short_documents_and_decided_fields_keep_one_vector(client, name, encoder):
    index = SparseIndex.create(client, name, encoder)
    index.add([{"id": "short", "title": "cats", "text": "zebra bank"}])
    SparseIndex.create(client, name, encoder).add(records(articles(2)))
    assert "nested" not in json.dumps(mapping(client, name))
    assert mapping(client, name)["_meta"]["splade_os"]["format"] == 1
    (hit,) = index.search("zebra", filter={"ids": {"values": ["short"]}}, passages=3, fields=[])
    assert hit.source == {} and [(each.field, each.text) for each in hit.passages] == [("text", "zebra bank")]
    with pytest.raises(IndexStateError, match="one vector for each document"):
        SparseIndex.create(client, name, encoder, passages=True)


@once
def test_a_follower_of_an_empty_index_decides_by_its_first_documents(client, name, encoder):
    searcher = SparseIndex.create(client, name, encoder)
    with following(SparseIndex.open(client, name)):
        client.index(index=name, id="none", body={"n": 1}, refresh=True)
        eventually(lambda: client.indices.get_alias(index=name))
        client.index(index=name, id="0", body=articles()["0"])
        eventually(lambda: "splade_passages" in sources(client, name)["0"])
    eventually(lambda: [len(hit.passages) for hit in searcher.search(QUERY, passages=2)] == [2])


def test_the_owners_chunks_are_the_passages(client, name, encoder):
    chunks = [{"text": "cats and dogs"}, {"page": 2}, {"text": "zebra storm"}]
    documents = {"a": {"title": "bank", "chunks": chunks}, "b": {"title": "money", "chunks": [{"text": "bread music"}]}}
    owned_index(client, name, documents, {"properties": {"chunks": {"type": "nested"}}})
    index = SparseIndex.prepare(client, name, encoder, ["title", "chunks.text"])
    index.backfill()
    for mode in ("sparse", "hybrid"):
        (best,) = index.search("zebra", mode=mode, passages=1)[0].passages
        assert (best.field, best.chunk, best.text) == ("chunks.text", 2, "zebra storm")


def test_a_document_past_the_limit_on_nested_objects_is_reported(client, name, encoder):
    documents = articles(1) | {"1": {"text": "cats"}}
    owned_index(client, name, documents, **{"mapping.nested_objects.limit": 5})
    report = SparseIndex.prepare(client, name, encoder, ["text"]).backfill()
    assert report.written == 1 and "Raise index.mapping.nested_objects.limit" in report.failures[0].reason
    assert sources(client, name)["0"] == documents["0"]


@once
def test_an_index_that_takes_no_nested_field(client, name, encoder, caplog):
    owned_index(client, name, articles(2), **{"mapping.nested_fields.limit": 0})
    with pytest.raises(IndexStateError, match=r"nested_fields\.limit"):
        SparseIndex.prepare(client, name, encoder, passages=True)
    assert SparseIndex.prepare(client, name, encoder).backfill().written == 2
    assert "each gets one vector" in caplog.text


@once
@pytest.mark.parametrize("file", ["vectors.jsonl", "vectors.parquet"])
def test_a_vector_file_carries_passages(cli, client, name, toy, encoder, encoded, tmp_path, file):
    cli(
        "encode", jsonl(tmp_path / "in.jsonl", records(articles(3))), "-o", file, "--model", toy, "--text-field", "text"
    )
    encoded.clear()
    cli("index", name, file)
    assert encoded == []
    assert {key: own_fields(source) for key, source in sources(client, name).items()} == articles(3)
    assert_has_vectors(sources(client, name).values(), encoder, has_passages=True)
    report = SparseIndex.open(client, name).add([{"id": "x", "vector": {"cats": 1.0}}])
    assert "one for its whole text" in report.failures[0].reason


@once
def test_the_window_discounts_are_stored_and_obeyed(client, name, toy, quick_rereads):
    index = SparseIndex.create(client, name, SpladeEncoder.from_pretrained(toy, max_length=16), passages=False)
    (usual,) = index.encoder.encode_documents(["cats dogs " * 30])
    meta = mapping(client, name)["_meta"]
    windows = meta["splade_os"]["fields"]["splade"]["recipe"]["windows"]
    assert windows == {"overlap_share": 0.125, "later_window_share": 0.8, "length_exponent": 0.2}
    windows["length_exponent"] = 0
    client.indices.put_mapping(index=name, body={"_meta": meta})
    other = SparseIndex.open(client, name)
    assert other.field.signature != index.field.signature
    assert other.encoder.encode_documents(["cats dogs " * 30])[0]["cats"] > 1.3 * usual["cats"]


PAGE = "<style>.btn{border:1px solid red}</style><table><tr><td>The zebra &amp; the storm</td></tr></table>"


@once
def test_html_is_encoded_as_a_reader_sees_it(cli, client, name, toy, encoder, encoded, tmp_path):
    documents = [{"id": "page", "text": PAGE}, {"id": "plain", "text": "a red castle if a<b and c>d"}]
    cli("index", name, jsonl(tmp_path / "in.jsonl", documents), "--model", toy)
    assert encoded == ["The zebra & the storm", documents[1]["text"]]
    assert ids(SparseIndex.open(client, name).search("red", 1)) == ["plain"]
    cli("index", f"{name}-raw", "in.jsonl", "--model", toy, "--no-strip-html")
    assert PAGE in encoded

    paragraphs = articles(1)["0"]["text"].split("\n\n")
    page = PAGE.replace("<table>", "".join(f"<p class='a'>\n  <b>{each}</b></p>" for each in paragraphs))
    index = SparseIndex.create(client, f"{name}-long", encoder, ["text"])
    index.add([{"id": "long", "text": page}])
    (hit,) = index.search(QUERY, passages=3)
    assert all(each.text == page[each.start : each.end] for each in hit.passages)
    assert all(each.visible_text.split("\n")[0] in paragraphs for each in hit.passages)


@once
@pytest.mark.needs("analysis-common")
def test_an_analyzer_that_strips_html_is_followed(client, name, encoder):
    analysis = {"char_filter": {"tags": {"type": "html_strip"}}}
    analysis["analyzer"] = {"web": {"tokenizer": "standard", "char_filter": ["tags"]}}
    properties = {"text": {"type": "text", "analyzer": "web"}, "title": {"type": "text"}}
    owned_index(client, name, {"1": {"title": "a", "text": "cats"}}, {"properties": properties}, analysis=analysis)
    assert SparseIndex.prepare(client, name, encoder).estimate_backfill()["html_fields"] == ["text"]


@once
def test_the_langchain_retriever(index):
    retriever = SpladeRetriever(index=index, k=2, passages=2, search_options={"filter": {"range": {"n": {"lt": 6}}}})
    found = (retriever | (lambda documents: documents)).invoke(QUERY)
    hits = index.search(QUERY, 2, passages=2, filter={"range": {"n": {"lt": 6}}})
    assert [each.page_content for each in found] == [each.text for hit in hits for each in hit.passages]
    assert found[0].metadata["title"] == "é🐝 title" and "text" not in found[0].metadata
    assert {each.metadata["id"] for each in retriever.invoke(QUERY, filter={"terms": {"n": [5, 6]}})} == {"5"}
