"""Hybrid search, search options, batches, the async path and shards."""

import asyncio
import random

import pytest
from opensearchpy import AsyncOpenSearch

from splade_os import AsyncSparseIndex, SparseIndex, connect
from splade_os.errors import ClusterError, InputError
from tests.support import toys
from tests.support.indexes import ids
from tests.support.proxy import proxy

MODES = ["sparse", "bm25", "hybrid"]
QUERY = "heart attack doctor"
EVEN = {"term": {"even": True}}


def filled(client, name, encoder, **settings):
    rng = random.Random(0)
    index = SparseIndex.create(client, name, encoder, ["text"], settings={"number_of_replicas": 0, **settings})
    texts = (" ".join(rng.choices(toys.WORDS, k=rng.randint(2, 12))) for _ in range(150))
    index.add({"id": i, "text": f"{text} <b>", "n": i, "even": i % 2 == 0} for i, text in enumerate(texts))
    return index


@pytest.fixture
def index(client, name, encoder):
    return filled(client, name, encoder)


def test_rank_fusion_worked_by_hand(index):
    expected = {}
    for mode, weight in (("sparse", 0.7), ("bm25", 0.3)):
        for rank, hit in enumerate(index.search(QUERY, 100, mode=mode), 1):
            expected[hit.id] = expected.get(hit.id, 0) + weight / (60 + rank)
    hits = index.search(QUERY, mode="hybrid", fusion="rrf", weight=0.7)
    assert [hit.score for hit in hits] == pytest.approx(sorted(expected.values(), reverse=True)[:10])
    assert all(hit.score == pytest.approx(expected[hit.id]) for hit in hits)


def test_hybrid_and_batches_take_one_round_trip(index, url):
    paths = []
    with proxy(url, lambda request: paths.append(request.path) or request.forward()) as address:
        watched = SparseIndex.open(connect(address), index.name)
        queries = [QUERY, "", "zebra"]
        assert watched.search_many(queries, mode="hybrid") == [index.search(query, mode="hybrid") for query in queries]
    assert sum("search" in path for path in paths) == 1


def test_the_lexical_side_can_be_the_teams_own_query(index, cli):
    own = {"term": {"n": 7}}
    assert "7" in ids(index.search("zebra", 1, mode="hybrid", lexical_query=own, weight=0.4))
    assert "7" not in ids(index.search("zebra", mode="hybrid", lexical_query=own, filter=EVEN))
    bodies = cli(
        "search", index.name, "zebra", "--mode", "hybrid", "--lexical-query", '{"term":{"n":7}}', "--print-query"
    )
    assert bodies["query"]["bool"]["must"][0]["bool"]["should"][1] == own
    with pytest.raises(InputError, match="text"):
        index.search({"zebra": 1}, mode="hybrid")


@pytest.mark.parametrize("mode", MODES)
def test_filters_paging_fields_and_highlights(index, cli, mode):
    hits = index.search(QUERY, 12, mode=mode, filter=EVEN)
    assert len(hits) == 12
    assert all(hit.source["even"] for hit in hits)
    assert index.search(QUERY, 6, offset=6, mode=mode, filter=EVEN) == hits[6:]
    (hit,) = cli("search", index.name, "zebra", "-k", 1, "--mode", mode, "--select", "n", "--highlight", "--json")[
        "hits"
    ]
    assert hit["source"].keys() == {"n"}
    assert "<em>zebra</em>" in hit["highlights"]["text"][0]
    assert "<b>" not in hit["highlights"]["text"][0]


def test_highlights_over_several_text_fields(client, name, encoder):
    index = SparseIndex.create(client, name, encoder)
    index.add([{"id": 1, "title": "cats", "text": "small cats"}])
    for mode in MODES:
        assert index.search("cats", mode=mode, highlight=True)[0].highlights.keys() == {"title", "text"}


def test_a_sort_keeps_the_scores(index):
    hits = index.search("zebra", 200, sort=[{"n": "desc"}], cutoff=False)
    assert hits == sorted(index.search("zebra", 200), key=lambda hit: -hit.source["n"])


def test_the_async_path_gives_the_same_hits(index, url):
    async def run():
        async with AsyncOpenSearch(url) as client:
            opened = await AsyncSparseIndex.open(client, index.name)
            with pytest.raises(ClusterError, match="no index"):
                await AsyncSparseIndex.open(client, f"{index.name}-absent")
            return await asyncio.gather(*(opened.search(QUERY, mode=mode, filter=EVEN) for mode in MODES))

    assert asyncio.run(run()) == [index.search(QUERY, mode=mode, filter=EVEN) for mode in MODES]


def test_one_shard_and_five_give_the_same_top_ten(client, name, encoder, index):
    sharded = filled(client, f"{name}-five", encoder, number_of_shards=5)
    for query in (QUERY, "cats", "river bank money"):
        one, five = index.search(query), sharded.search(query)
        assert [hit.score for hit in one] == pytest.approx([hit.score for hit in five])
        assert {hit.id for hit in one if hit.score > one[-1].score} <= set(ids(five))


@pytest.mark.needs("lang-painless")
@pytest.mark.parametrize("mode", MODES)
def test_a_failing_shard_is_an_error(client, name, encoder, mode):
    sharded = filled(client, name, encoder, number_of_shards=5)
    on_one_document = {"script": {"script": "1 / (doc['n'].value - 7) < 9"}}
    everything = {"match_all": {}}
    query = " ".join(toys.WORDS)
    partial = client.search(index=name, body=sharded.request(query, 200, filter=on_one_document))
    assert partial["_shards"]["failed"] == 1
    with pytest.raises(ClusterError):
        sharded.search(query, 200, mode=mode, filter=on_one_document, lexical_query=everything)
