"""What a results page needs: a cutoff, totals, facets, sorts, collapsing and deep paging, through every interface."""

import asyncio
import json
import re
from collections import Counter

import pytest
from fastapi.testclient import TestClient
from opensearchpy import AsyncOpenSearch

from splade_os import AsyncSparseIndex, InputError, SparseIndex, SpladeEncoder, connect
from splade_os.index.search.cutoff import codes_in
from splade_os.service import create_app
from tests.support.indexes import ids, owned_index
from tests.support.jobs import backfilled, corpus, records
from tests.support.proxy import error, proxy
from tests.support.shared import shared

QUERY = "heart attack doctor river bank money red green blue small large"
RANKINGS = [{"mode": "sparse"}, {"mode": "bm25"}, {"mode": "hybrid"}, {"mode": "hybrid", "fusion": "rrf"}]
FACET = {"groups": {"terms": {"field": "group"}}}


def filled(client, name, encoder, shards=1):
    index = SparseIndex.create(client, name, encoder, ["text"], settings={"number_of_shards": shards})
    index.add(record | {"group": record["n"] % 4, "_routing": f"r{record['n'] % 5}"} for record in records(corpus(600)))
    return index


@pytest.fixture
def index(client, name, encoder):
    return filled(client, name, encoder, shards=3)


@pytest.mark.parametrize("shards", [1, 3])
def test_300_hits_paged_by_25_are_distinct(client, name, encoder, shards):
    index = filled(client, name, encoder, shards)
    for ranking in RANKINGS:
        paged = [hit for offset in range(0, 300, 25) for hit in index.search(QUERY, 25, offset=offset, **ranking)]
        assert (len(set(ids(paged))), paged) == (300, index.search(QUERY, 300, **ranking))
        assert [hit.score for hit in paged] == sorted((hit.score for hit in paged), reverse=True)
    for ranking in RANKINGS[:3]:
        options, paged = {"sort": ["_score", "n"], "cutoff": False, **ranking}, []
        for _ in range(12):
            paged += index.search(QUERY, 25, search_after=paged[-1].sort if paged else None, **options)
        assert (len(set(ids(paged))), paged) == (300, index.search(QUERY, 300, **options))


@pytest.mark.parametrize("query_mode", ["expand", "terms"])
def test_the_cutoff_is_a_share_of_the_querys_own_score(index, encoder, query_mode):
    (query,), (document,) = (
        encoder.encode_queries(["heart attack"], query_mode),
        encoder.encode_documents(["heart attack"]),
    )
    own = sum(weight * document.get(token, 0) for token, weight in query.items())
    everything = index.search("heart attack", 600, query_mode=query_mode)
    for cutoff, share in ((True, 0.2), (0.6, 0.6)):
        kept = index.search("heart attack", 600, query_mode=query_mode, cutoff=cutoff)
        assert set(ids(kept)) == {hit.id for hit in everything if hit.score >= share * own}
    assert 0 < len(kept) < len(everything)


@pytest.mark.parametrize("ranking", RANKINGS, ids=str)
def test_totals_and_facets_count_the_hits(index, ranking):
    only, chosen = {"range": {"n": {"lt": 500}}}, {"range": {"group": {"gte": 2}}}
    relevant = index.search("heart attack", 600, filter=only, cutoff=ranking["mode"] != "bm25", **ranking)
    page = index.search("heart attack", 5, filter=only, aggs=FACET, post_filter=chosen, **ranking)
    shown = [hit for hit in relevant if hit.source["group"] >= 2]
    assert (page.total, len(page), set(ids(page)) <= set(ids(shown))) == (len(shown), 5, True)
    facets = {bucket["key"]: bucket["doc_count"] for bucket in page.aggregations["groups"]["buckets"]}
    assert facets == Counter(hit.source["group"] for hit in relevant)
    assert index.search("heart attack", 0, filter=only, total=True, **ranking).total == len(relevant) < 200
    assert (relevant.total, relevant.aggregations) == (None, {})


@pytest.mark.parametrize("mode", ["sparse", "bm25", "hybrid"])
def test_every_interface_takes_the_same_options(cli, client, url, index, mode):
    options = {"mode": mode, "sort": [{"n": "desc"}], "aggs": FACET, "post_filter": {"range": {"n": {"lt": 550}}}}
    options |= {"collapse": {"field": "group", "inner_hits": {"name": "more", "size": 2}}, "highlight": True}
    hits = index.search("heart attack", **options)
    relevant = index.search("heart attack", 600, mode=mode, cutoff=mode != "bm25", filter=options["post_filter"])
    newest = {hit.source["group"]: hit.id for hit in sorted(relevant, key=lambda hit: hit.source["n"])}
    assert (ids(hits), hits.total) == (sorted(newest.values(), key=int, reverse=True), len(relevant))
    assert [set(each.source) for each in hits[0].inner_hits["more"]] == [{"text", "n", "group"}] * 2

    flags = [
        f"--{key.replace('_', '-')}={json.dumps(each)}"
        for key, each in options.items()
        if key not in ("mode", "highlight")
    ]
    printed = cli("search", index.name, "heart attack", "--mode", mode, *flags, "--json")
    assert ([hit["id"] for hit in printed["hits"]], printed["total"], printed["aggregations"]) == (
        ids(hits),
        hits.total,
        hits.aggregations,
    )
    assert f"{hits.total} documents match" in cli("search", index.name, "heart attack", "--mode", mode, *flags)

    async def search():
        async with AsyncOpenSearch(url) as other:
            return await (await AsyncSparseIndex.open(other, index.name)).search("heart attack", **options)

    assert ((found := asyncio.run(search())), found.total) == (hits, hits.total)

    body = TestClient(create_app(index)).post("request", json={"text": "heart attack", **options}).json()
    response = client.search(index=index.name, body=body)
    assert ([hit["_id"] for hit in response["hits"]["hits"]], response["aggregations"]) == (
        ids(hits),
        hits.aggregations,
    )
    assert "splade" not in str(response["hits"])


def test_routing(client, index):
    hits = index.search(QUERY, 600, routing="r1", total=True, cutoff=False)
    native = client.count(index=index.name, body={"query": index.query(QUERY)}, routing="r1")["count"]
    assert hits.total == native < 600
    assert [each.total for each in index.search_many([QUERY] * 2, routing="r1", total=True, cutoff=False)] == [
        native
    ] * 2
    sent = client.search(index=index.name, body=index.request(QUERY, 600, routing="r1"))["hits"]["hits"]
    assert {hit["_id"] for hit in sent} == {hit.id for hit in hits if hit.source["n"] % 5 == 1}


def test_a_query_past_the_clause_limit_still_runs_with_everything_on(index):
    many = {f"term{n}": 1.0 for n in range(1500)} | {"heart": 50.0}
    text = " ".join(f"word{n} heart" for n in range(900))
    assert index.search(many, total=True, cutoff=0.001).total
    for ranking in RANKINGS:
        assert index.search(text, total=True, cutoff=0.001, highlight=True, **ranking).total


@pytest.mark.one_server
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cutoff": 12}, "no score"),
        ({"search_after": [1]}, "needs a sort"),
        ({"mode": "hybrid", "fusion": "rrf", "collapse": "n"}, "default fusion"),
        ({"aggs": {"a": {"terms": {"field": "\ud800"}}}}, "surrogate"),
        ({"weight": "0.3"}, "numbers"),
        ({"sort": 5}, "sort must"),
        ({"k": 0}, "at least 1"),
    ],
)
def test_options_that_cannot_work(client, name, encoder, options, cause):
    with pytest.raises(InputError, match=cause):
        SparseIndex.create(client, name, encoder).search("cats", **options)


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("red shoes XK-4471b, size 10", ["XK-4471b"]),
        ("shampoo 500ml 2020 19.99", []),
        ("order 4471093", ["4471093"]),
        ("ERR_TIMEOUT", ["ERR_TIMEOUT"]),
        ("sofa", []),
    ],
)
def test_what_counts_as_a_code(text, codes):
    assert codes_in(text) == codes


@pytest.fixture
def shop(client, name):
    texts = [
        f"{colour} {thing}" for colour in ("red", "blue") for thing in ("running shoes", "sofa", "shoe laces", "kettle")
    ]
    documents = {str(n): {"text": f"A fine {text}.", "sku": f"QZ-{n}7X9", "price": n} for n, text in enumerate(texts)}
    documents["manual"] = {"text": "How to clean a kettle. " * 80 + "It fits the part ZXQ-99812-KV.", "price": 99}
    documents["dessert"] = {"text": "Crème brûlée, and two crèmes caramel.", "price": 3}
    owned_index(client, name, documents, {"properties": {"sku": {"type": "keyword"}}})
    return backfilled(client, name, SpladeEncoder.from_pretrained(shared("models/splade-tiny"), truncate=True))[0]


@pytest.mark.parametrize("mode", ["sparse", "hybrid"])
def test_a_sorted_page_has_only_what_was_asked_for(shop, mode):
    assert ids(shop.search("sofa", sort=["price"], mode=mode)) == ["1", "5"]
    assert shop.search("quantum chromodynamics", total=True, mode=mode).total == 0


def test_an_exact_code_is_never_cut(shop):
    for text in ("ZXQ-99812-KV", "zxq-99812-kv spare part"):
        uncut = {hit.id: hit.score for hit in shop.search(text, mode="hybrid")}
        assert [(hit.id, hit.score) for hit in shop.search(text, mode="hybrid", cutoff=1)] == [
            ("manual", pytest.approx(uncut["manual"]))
        ]
    own = {"multi_match": {"query": "{{query}}", "fields": ["text", "sku"]}}
    assert ids(shop.search("QZ-37X9", lexical_query=own, cutoff=1, total=True)) == ["3"]


def test_a_keyword_among_the_text_fields_is_matched_whole(client, name, encoder):
    documents = {str(n): {"text": "cats", "sku": f"QZ-{n}7X9", "owner": f"user-{n}000"} for n in range(30)}
    owned_index(client, name, documents, {"properties": {"sku": {"type": "keyword"}, "owner": {"type": "keyword"}}})
    index, _ = backfilled(client, name, encoder, ["text", "sku"])
    assert ids(index.search("qz-127x9", mode="bm25")) == ["12"]
    assert "12" in ids(index.search("qz-127x9", cutoff=1))
    assert "owner" not in str(index.query("user-12000", mode="hybrid", cutoff=True))


def test_the_cutoff_of_a_ready_vector_does_not_depend_on_its_unit(index):
    assert index.search({"heart": 300}, total=True).total == index.search({"heart": 3}, total=True).total > 0


def test_a_sort_as_it_is_typed(cli, index):
    hits = cli("search", index.name, "heart", "--sort", "group:DESC, n", "--json")["hits"]
    assert [hit["id"] for hit in hits] == ids(index.search("heart", sort=[{"group": "desc"}, "n"]))


def test_accents_are_highlighted_either_way(url, shop):
    (hit,) = shop.search("creme brulee", 1, highlight=True)
    assert {"Crème", "brûlée", "crèmes"} <= set(re.findall("<em>(.*?)</em>", hit.highlights["text"][0]))
    assert "<em>sofa</em>" in shop.search("sofá", 1, highlight=True)[0].highlights["text"][0]
    refusal = error(
        400, "exception", "[regexp] queries cannot be executed when 'search.allow_expensive_queries' is false"
    )
    with proxy(url, lambda request: refusal if b"regexp" in request.body else request.forward()) as address:
        assert SparseIndex.open(connect(address), shop.name).search("sofa", 1, highlight=True)[0].highlights
