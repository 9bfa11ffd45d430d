"""Wherever a request puts a filter, it gives the hits, totals and aggregations of the plain query."""

import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from splade_os import SparseIndex, connect
from splade_os.index.queries import sparse_query
from tests.support import toys
from tests.support.indexes import owned_index
from tests.support.proxy import proxy

# A range after the query has lost hits past 10,000 documents.
SIZE = 12_000
PROPERTIES = {
    "n": {"type": "long"},
    "tenant": {"type": "keyword"},
    "day": {"type": "date"},
    "acl": {"type": "nested", "properties": {"group": {"type": "keyword"}}},
}
FACET = {"tenants": {"terms": {"field": "tenant", "size": 50}}}


@pytest.fixture
def index(client, name, encoder):
    rng = random.Random(0)
    owned_index(client, name, {}, {"properties": PROPERTIES})
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add(
        {
            "id": n,
            "n": n,
            "text": " ".join(words := rng.sample(toys.WORDS, 4)),
            "vector": {word: rng.uniform(0.1, 3) for word in words},
            "day": f"2026-{1 + n % 12:02}-01",
            "acl": [{"group": f"g{rng.randrange(4)}"}],
            **({"tenant": f"t{min(int(rng.expovariate(0.5)), 20)}"} if n % 7 else {}),
        }
        for n in range(SIZE)
    )
    return index


_BOUND, _TENANT = st.integers(0, SIZE), st.integers(0, 12).map(lambda n: f"t{n}")
_LEAVES = st.one_of(
    st.builds(lambda low: {"range": {"n": {"gte": low}}}, _BOUND),
    st.builds(lambda high: {"range": {"n": {"lt": high}}}, _BOUND),
    st.builds(lambda month: {"range": {"day": {"lte": f"2026-{month:02}-15"}}}, st.integers(1, 12)),
    st.builds(lambda tenant: {"term": {"tenant": tenant}}, _TENANT),
    st.builds(lambda tenants: {"terms": {"tenant": tenants}}, st.lists(_TENANT)),
    st.builds(lambda word: {"match": {"text": word}}, st.sampled_from(toys.WORDS)),
    st.builds(lambda n: {"nested": {"path": "acl", "query": {"term": {"acl.group": f"g{n}"}}}}, st.integers(0, 4)),
    st.builds(lambda low: {"query_string": {"query": f"n:>{low}"}}, _BOUND),
    st.builds(lambda keys: {"ids": {"values": keys}}, st.lists(_BOUND, min_size=1)),
    st.sampled_from(
        [{"exists": {"field": "tenant"}}, {"prefix": {"tenant": "t1"}}, {"match_all": {}}, {"match_none": {}}]
    ),
)
_FILTERS = st.recursive(
    _LEAVES,
    lambda inner: st.builds(
        lambda kind, clauses: {"bool": {kind: clauses}},
        st.sampled_from(["should", "must", "filter", "must_not"]),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=4,
)
_VECTORS = st.dictionaries(st.sampled_from(toys.WORDS), st.floats(0.1, 2), min_size=1, max_size=8)


def test_every_shape_gives_what_the_plain_query_gives(client, name, index, monkeypatch):
    monkeypatch.setattr("splade_os.index.search.selectivity._COUNTS_A_SEARCH", 2)
    shapes = set()

    def same(found, expected):
        """Hits whose scores tie may come in either order."""
        assert [score for _, score in found] == pytest.approx([score for _, score in expected], rel=1e-5)
        return {key for key, score in found if score > found[-1][1] * 1.0001} <= {key for key, _ in expected}

    @settings(max_examples=70, suppress_health_check=list(HealthCheck))
    @given(_VECTORS, _FILTERS, st.none() | _LEAVES, st.sampled_from([0, 24]))
    def check(vector, rule, facet_choice, offset):
        plain = {"query": {"bool": {"must": sparse_query(vector), "filter": rule}}, "from": offset, "size": 24}
        summaries = client.search(index=name, body=plain | {"aggs": FACET})["aggregations"]
        plain["query"] = {"bool": {"must": plain["query"], "filter": facet_choice or {"match_all": {}}}}
        truth = client.search(index=name, body=plain | {"track_total_hits": True})["hits"]
        expected = [(hit["_id"], hit["_score"]) for hit in truth["hits"]]
        options = {"filter": rule, "post_filter": facet_choice, "offset": offset}
        for broad_share in (1e-9, 2):
            monkeypatch.setattr("splade_os.index.search.selectivity.BROAD_SHARE", broad_share)
            page = index.search(vector, 24, aggs=FACET, cutoff=False, **options)
            assert (page.total, page.aggregations) == (truth["total"]["value"], summaries)
            body = index.request(vector, 24, final=True, **options)
            shapes.add("filter" in body["query"].get("bool", {}))
            sent = [(hit["_id"], hit["_score"]) for hit in client.search(index=name, body=body)["hits"]["hits"]]
            for found in (
                sent,
                *([(hit.id, hit.score) for hit in hits] for hits in (page, index.search(vector, 24, **options))),
            ):
                assert same(found, expected)
                allowed = {"bool": {"filter": [rule, {"ids": {"values": [key for key, _ in found]}}]}}
                assert not found or client.count(index=name, body={"query": allowed})["count"] == len(found)
        # A body that the caller may add to keeps its filter in the query.
        extended = index.request(vector, filter=rule) | {"aggs": FACET}
        assert client.search(index=name, body=extended)["aggregations"] == summaries

    check()
    assert shapes == {True, False}


@pytest.mark.one_server
def test_the_shape_follows_the_filter_with_no_request_in_the_steady_state(url, name, index, monkeypatch):
    monkeypatch.setattr("splade_os.index.mapping.snapshot.REREAD_SECONDS", 1000)
    sent = []

    def is_late(rule, **options):
        return "post_filter" in watched.requests("cats", filter=rule, **options)[0]

    with proxy(url, lambda request: sent.append(request) or request.forward()) as address:
        watched = SparseIndex.open(connect(address), name)
        broad, narrow = {"range": {"n": {"gte": 1000}}}, {"term": {"tenant": "t9"}}
        assert is_late(broad) and is_late(broad, mode="hybrid") and not is_late(narrow)
        assert not any(
            is_late(broad, **each) for each in ({"total": True}, {"sort": ["n"]}, {"collapse": "n"}, {"mode": "bm25"})
        )
        sent.clear()
        for rule in (broad, narrow) * 5:
            watched.search("cats", filter=rule)
        assert len(sent) == 10
        # Filters that never come twice are judged by their form, and only a few are counted.
        sent.clear()
        assert all(is_late({"range": {"n": {"gte": low}}}) for low in range(400))
        assert len(sent) < 42
        own = {"bool": {"must": {"match": {"text": "{{query}}"}}, "filter": broad}}
        assert all(hit.source["n"] >= 1000 for hit in watched.search("cats", 100, lexical_query=own))
