"""Hybrid search as one clause: its scale, its lexical side, and the team's own query."""

import math

import pytest

from splade_os import InputError, SparseIndex, connect, evaluate
from splade_os.index.search.hybrid import own_query
from tests.support.indexes import ids, owned_index
from tests.support.jobs import backfilled, corpus, records
from tests.support.proxy import error, proxy

QUERY = "heart attack doctor"
MATCH = {"match": {"text": QUERY}}
TENANT = {"term": {"tenant": 1}}


@pytest.fixture
def index(client, name, encoder):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add(record | {"tenant": record["n"] % 3} for record in records(corpus(150)))
    return index


def stored_scales(client, name):
    return client.indices.get_mapping(index=name)[name]["mappings"]["_meta"]["splade_os"].get("scales", [])


def forget_scales(client, name):
    """As a released index has none."""
    meta = client.indices.get_mapping(index=name)[name]["mappings"]["_meta"]
    del meta["splade_os"]["scales"]
    client.indices.put_mapping(index=name, body={"_meta": meta})


def scores(hits):
    return {hit.id: hit.score for hit in hits}


def test_the_score_is_a_sum_with_the_stored_factor(client, index):
    ((factor, documents),) = [(each["factor"], each["documents"]) for each in stored_scales(client, index.name)]
    sparse, bm25 = (scores(index.search(QUERY, 150, mode=mode)) for mode in ("sparse", "bm25"))
    expected = {key: 0.7 * sparse.get(key, 0) + 0.3 * factor * bm25.get(key, 0) for key in sparse | bm25}
    assert scores(index.search(QUERY, 150, mode="hybrid", weight=0.7)) == pytest.approx(expected, rel=1e-5)
    assert (documents, max(sparse.values()) / (factor * max(bm25.values()))) == (150, pytest.approx(1, abs=0.4))


def test_the_clause_composes(client, index):
    plain = scores(index.search(QUERY, 150, mode="hybrid", cutoff=True))
    clause = index.query(QUERY, mode="hybrid", cutoff=True)
    body = {
        "query": {"function_score": {"query": clause, "functions": [{"filter": TENANT, "weight": 10}]}},
        "aggs": {"tenants": {"terms": {"field": "tenant"}}},
        "collapse": {"field": "tenant"},
    }
    response = client.search(index=index.name, body=body)
    best = {tenant: max(score for key, score in plain.items() if int(key) % 3 == tenant) for tenant in range(3)}
    found = {hit["_source"]["tenant"]: hit["_score"] for hit in response["hits"]["hits"]}
    assert found == pytest.approx(best | {1: 10 * best[1]}, rel=1e-5)
    assert sum(bucket["doc_count"] for bucket in response["aggregations"]["tenants"]["buckets"]) == len(plain) < 150


def test_a_search_is_one_request_in_any_process(url, index):
    paths = []
    with proxy(url, lambda request: paths.append(request.path) or request.forward()) as address:
        other = SparseIndex.open(connect(address), index.name)
        paths.clear()
        assert other.search(QUERY, mode="hybrid") == index.search(QUERY, mode="hybrid")
    assert [path.partition("?")[0] for path in paths] == [f"/{index.name}/_search"]


def test_a_released_index_and_a_searcher_who_may_not_write(cli, client, url, index):
    expected, searches = index.search(QUERY, mode="hybrid"), []

    def read_only(request):
        searches.extend([request] * ("_search" in request.path))
        return error(403, "security_exception") if request.method == "PUT" else request.forward()

    forget_scales(client, index.name)
    with proxy(url, read_only) as address:
        searcher = SparseIndex.open(connect(address), index.name)
        assert searcher.search(QUERY, mode="hybrid") == expected
        searches.clear()
        assert (searcher.search(QUERY, mode="hybrid"), len(searches)) == (expected, 1)
    assert stored_scales(client, index.name) == []
    for store_it in (["search", index.name, QUERY, "--mode", "hybrid"], ["backfill", index.name]):
        cli(*store_it)
        assert len(stored_scales(client, index.name)) == 1
        forget_scales(client, index.name)


def test_the_scale_is_measured_again_as_the_index_grows(client, name, encoder, monkeypatch):
    index = SparseIndex.create(client, name, encoder, ["text"])
    assert index.search(QUERY, mode="hybrid") == []
    everything = records(corpus(400))
    for size, measured_on in ((10, 10), (30, 10), (50, 50)):
        index.add(everything[:size])
        assert [each["documents"] for each in stored_scales(client, name)] == [measured_on]
    client.bulk(
        index=name,
        body=[line for each in index.enrich(everything[50:]) for line in ({"index": {}}, each)],
        refresh=True,
    )
    monkeypatch.setattr("splade_os.index.search.hybrid.calibration._RECOUNT_SECONDS", 0)
    index.search(QUERY, mode="hybrid")
    assert [each["documents"] for each in stored_scales(client, name)] == [400]


@pytest.mark.parametrize("template", [False, True])
def test_the_teams_own_query_gets_a_scale_of_its_own(client, index, template):
    def own(text, tenant):
        match = {"match": {"text": {"query": "{{query}}" if template else text, "boost": 50}}}
        return {"bool": {"must": match, "filter": {"range": {"tenant": {"gte": tenant}}}}}

    for text, tenant in ((QUERY, 0), ("river bank", 0), ("cats", 1)):
        built_in = index.search(text, mode="hybrid", filter={"range": {"tenant": {"gte": tenant}}})
        theirs = index.search(text, lexical_query=own(text, tenant))
        assert [hit.score for hit in theirs] == pytest.approx([hit.score for hit in built_in], rel=0.05)
    assert len(stored_scales(client, index.name)) == 2


def test_a_guess_made_before_there_were_vectors_does_not_last(client, name, encoder, quick_rereads):
    owned_index(client, name, corpus(150))
    job = SparseIndex.create(client, name, encoder, ["text"])
    early = SparseIndex.open(client, name)
    assert early.search(QUERY, mode="hybrid")
    job.backfill()
    assert early.search(QUERY, mode="hybrid") == SparseIndex.open(client, name).search(QUERY, mode="hybrid")


def test_a_query_that_matches_nothing_is_not_measured_every_time(url, index):
    searches = []
    with proxy(url, lambda r: searches.extend([r] * ("_search" in r.path)) or r.forward()) as address:
        other = SparseIndex.open(connect(address), index.name)
        for _ in range(2):
            searches.clear()
            assert other.search(QUERY, lexical_query={"term": {"n": -1}})
    assert len(searches) == 1


def test_inner_hits_of_the_teams_own_query_survive_the_cutoff_on_a_code(client, name, encoder):
    mapping = {"properties": {"parts": {"type": "nested", "properties": {"text": {"type": "text"}}}}}
    owned_index(client, name, {"1": {"parts": [{"text": "dogs"}, {"text": "cats xk4471b"}]}}, mapping)
    index, _ = backfilled(client, name, encoder, ["parts.text"])
    own = {"nested": {"path": "parts", "query": {"match": {"parts.text": "{{query}}"}}, "inner_hits": {}}}
    (hit,) = index.search("xk4471b", lexical_query=own, total=True)
    assert [each.source for each in hit.inner_hits["parts"]] == [{"text": "cats xk4471b"}]


OTHERS = {"terms": {"tenant": [0, 2]}}
FILTERED = {"bool": {"must": MATCH, "filter": TENANT}}


@pytest.mark.parametrize(
    "own",
    [
        FILTERED,
        {"query": FILTERED},
        {"bool": {"should": [MATCH], "must_not": OTHERS}},
        {"bool": {"must": [MATCH, TENANT]}},
        {"bool": {"must": [FILTERED], "should": {"constant_score": {"filter": {"term": {"n": 1}}}}}},
        {"bool": {"must": [MATCH, {"constant_score": {"filter": TENANT}}]}},
        {"bool": {"should": [FILTERED, {"bool": {"must": {"match": {"text": "cats"}}, "must_not": OTHERS}}]}},
        {"bool": {"must": [MATCH, {"match": {"tenant": "1"}}]}},
        {"bool": {"should": [FILTERED, {"match": {"text": "absent"}}]}},
        {"bool": {"must": [{"query_string": {"query": "text:({{query}})"}}, {"query_string": {"query": "tenant:1"}}]}},
        {"dis_max": {"queries": [FILTERED, FILTERED]}},
        {"function_score": {"query": FILTERED, "functions": [{"filter": {"term": {"n": 1}}, "weight": 2}]}},
        {"boosting": {"positive": FILTERED, "negative": {"term": {"n": 1}}, "negative_boost": 0.5}},
    ],
)
def test_no_hit_escapes_a_filter_in_the_teams_own_query(index, own):
    allowed = set(ids(index.search(QUERY, 150, filter=TENANT)))
    for options in ({}, {"mode": "sparse"}, {"fusion": "rrf"}):
        hits = index.search(
            QUERY, 150, lexical_query=own, aggs={"n": {"max": {"field": "tenant"}}}, cutoff=False, **options
        )
        assert set(ids(hits)) >= allowed
        assert ({hit.source["tenant"] for hit in hits}, hits.total, hits.aggregations["n"]["value"]) == (
            {1},
            len(hits),
            1,
        )


@pytest.mark.parametrize(
    "own",
    [
        {"wrapper": {"query": "e30="}},
        {"pinned": {"ids": ["1"], "organic": FILTERED}},
        FILTERED | MATCH,
        {"bool": {"must": [3]}},
        {"query_string": {"query": "tenant:1 AND text:({{query}})"}},
    ],
)
def test_a_filter_that_cannot_be_placed_is_refused(index, own):
    with pytest.raises(InputError, match=r"would escape|query clause"):
        index.search(QUERY, lexical_query=own)


def test_a_clause_that_only_raises_scores_is_no_filter(index):
    own = {"bool": {"should": [MATCH, {"constant_score": {"filter": TENANT}}]}}
    assert set(ids(index.search(QUERY, 150, lexical_query=own))) >= set(ids(index.search(QUERY, 150)))


def test_measuring_never_quotes_a_document(index):
    assert index.query("7", lexical_query={"match": {"n": "{{query}}"}})


def test_the_text_stays_text_in_a_template(index):
    own = {"query_string": {"query": "{{query}}", "default_field": "text"}}
    for text in ('cats OR tenant:2 "', "cats) AND NOT (dogs", "cats >5 \\"):
        plain = {"match": {"text": text}}
        assert set(ids(index.search(text, 150, mode="bm25", lexical_query=own))) == set(
            ids(index.search(text, 150, mode="bm25", lexical_query=plain))
        )
    with pytest.raises(InputError, match="script"):
        own_query.filled({"script": {"script": {"source": "doc.a == '{{query}}'"}}}, "x")


TEXT = {"type": "text"}


@pytest.mark.parametrize(
    ("properties", "path"),
    [
        ({"parts": {"type": "nested", "properties": {"text": TEXT}}}, "parts.text"),
        ({"text": {"type": "keyword", "fields": {"words": TEXT}}}, "text"),
        ({"text": {"type": "text", "index": False, "copy_to": "all"}, "all": TEXT}, "text"),
    ],
)
def test_bm25_finds_the_text_wherever_it_is_analyzed(client, name, encoder, properties, path):
    shaped = (lambda text: {"parts": [{"text": "old"}, {"text": text}]}) if "." in path else lambda text: {"text": text}
    owned_index(client, name, {"1": shaped("small cats"), "2": shaped("large dogs")}, {"properties": properties})
    index, _ = backfilled(client, name, encoder, [path])
    (hit,) = index.search("cats", mode="bm25", highlight=True)
    assert (hit.id, "<em>cats</em>" in str(hit.highlights)) == ("1", True)
    assert index.explain("cats", "1", mode="hybrid").lexical_score > 0
    assert evaluate(index, {"q": "cats"}, {"q": {"1": 1}})["RR@10"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "mapping",
    [
        {"properties": {"text": {"type": "keyword"}}},
        {"properties": {"text": TEXT | {"index": False}}},
        {"dynamic": False},
    ],
)
def test_bm25_is_refused_where_it_could_find_nothing(client, name, encoder, mapping):
    owned_index(client, name, {"1": {"text": "small cats"}}, mapping)
    index, _ = backfilled(client, name, encoder)
    assert ids(index.search("cats", total=True, highlight=True)) == ["1"]
    for refused in (
        lambda: index.search("cats", mode="hybrid"),
        lambda: evaluate(index, {"q": "cats"}, {"q": {"1": 1}}),
    ):
        with pytest.raises(InputError, match="BM25 cannot search text"):
            refused()


def test_a_weighted_field_counts_for_more_on_both_sides(cli, client, name, toy, encoded):
    documents = {"title": {"title": "cats", "body": "old river"}, "body": {"title": "old river", "body": "cats cats"}}
    owned_index(client, name, documents)
    cli("backfill", name, "--model", toy, "--text-field", "title^3", "--text-field", "body")
    cli("backfill", name, "--model", toy, "--field", "plain", "--text-field", "title", "--text-field", "body")
    for mode in ("sparse", "bm25", "hybrid"):
        assert ids(SparseIndex.open(client, name).search("cats", mode=mode)) == ["title", "body"]
    assert ids(SparseIndex.open(client, name, field="plain").search("cats", mode="bm25")) == ["body", "title"]
    assert client.indices.get_mapping(index=name)[name]["mappings"]["_meta"]["splade_os"]["format"] == 2
    assert cli("backfill", name, "--text-field", "title^3.0", "--text-field", "body^1", "--json")["unchanged"] == 2
    assert "new --field" in cli("backfill", name, "--text-field", "title^2", "--text-field", "body", status=1)
    # The joined text stays the same, but a word has moved into the title.
    client.index(
        index=name,
        id="title",
        body={"title": "cats old", "body": "river"}
        | {key: value for key, value in client.get(index=name, id="title")["_source"].items() if "splade" in key},
    )
    assert cli("backfill", name, "--json")["written"] == 1


def test_weighted_vectors_are_the_same_by_every_route(cli, client, name, toy, encoder, tmp_path):
    document, fields = {"title": "cats", "body": "old river"}, ["--text-field", "title^3", "--text-field", "body"]
    (tmp_path / "in.jsonl").write_text('{"id": 1, "title": "cats", "body": "old river"}')
    cli("encode", "in.jsonl", "-o", "vectors.jsonl", "--model", toy, *fields)
    cli("index", f"{name}-file", "vectors.jsonl")
    cli("index", name, "in.jsonl", "--model", toy, *fields)
    (enriched,) = SparseIndex.open(client, name).enrich([document])
    assert client.get(index=name, id=1)["_source"] == client.get(index=f"{name}-file", id=1)["_source"] == enriched
    whole, title = encoder.encode_documents(["cats old river", "cats"])
    assert enriched["splade"]["cats"] == pytest.approx(math.log(1 + 3 * (math.exp(title["cats"]) - 1)), abs=1e-3)
    assert enriched["splade"]["river"] == whole["river"]


def test_explain_splits_a_hybrid_score_and_compares_two_documents(cli, index, tmp_path):
    first, second = index.search(QUERY, 2, mode="hybrid", weight=0.3)
    options = ["--mode", "hybrid", "--weight", 0.3]
    result = cli("explain", index.name, QUERY, first.id, second.id, *options, "--json", "--html", "page.html")
    for hit, explained in ((first, result), (second, result["other"])):
        assert explained["score"] == pytest.approx(hit.score, rel=1e-5)
        assert explained["sparse_score"] + explained["lexical_score"] == pytest.approx(hit.score, rel=1e-4)
        assert min(explained["sparse_score"], explained["lexical_score"]) > 0
    assert sum(row["this"] - row["other"] for row in result["differences"]) == pytest.approx(
        first.score - second.score, abs=1e-3
    )
    assert f"Against document {second.id}" in (tmp_path / "page.html").read_text()
    assert "(BM25)" in cli("explain", index.name, QUERY, first.id, second.id, *options)
    last = index.search(QUERY, 150)[-1]
    assert "cutoff" in index.explain(QUERY, last.id, cutoff=True).notes[0]
    assert "filter" in index.explain(QUERY, first.id, filter={"term": {"n": -1}}).notes[0]


def test_evaluate_takes_a_template_and_fits_the_weight_on_other_queries(cli, index, tmp_path):
    documents = {key: each for key, each in corpus(150).items() if int(key) % 3 == 1}
    (tmp_path / "queries.tsv").write_text("".join(f"q{key}\t{each['text']}\n" for key, each in documents.items()))
    (tmp_path / "qrels.tsv").write_text("".join(f"q{key}\t{key}\t1\n" for key in documents))
    (tmp_path / "own.json").write_text(
        '{"bool": {"must": {"match": {"text": "{{query}}"}}, "filter": {"term": {"tenant": 1}}}}'
    )
    command = ["evaluate", index.name, "--queries", "queries.tsv", "--qrels", "qrels.tsv", "--lexical-query"]
    table = cli(*command, "@own.json", "--cutoff", "--fit-weight", "--runs", "runs", "--json")
    assert table["bm25"]["RR@10"] > 0.9
    assert (0 < table["hybrid"]["weight"] < 1, 0 < table["sparse"]["matches"] < 50) == (True, True)
    for mode in table:
        lines = [line.split() for line in (tmp_path / f"runs/{mode}.run").read_text().splitlines()]
        assert (len({line[0] for line in lines}), {int(line[2]) % 3 for line in lines}) == (25, {1})
    assert "field names" in cli(*command, '{"match": {"txet": "{{query}}"}}', status=1)
    assert "{{query}}" in cli(*command, '{"match": {"text": "cats"}}', status=1)
