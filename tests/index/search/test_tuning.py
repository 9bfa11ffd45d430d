import random
from statistics import fmean

import pytest

from splade_os import SparseIndex
from splade_os.index.search import tuning
from tests.support import toys
from tests.support.indexes import ids

TOKENS = [*toys.WORDS, *(f"t{i}" for i in range(300))]


def vectors(seed, count, terms):
    """Common tokens have low weights, as in a real model."""
    rng = random.Random(seed)
    for _ in range(count):
        ranks = rng.choices(range(len(TOKENS)), [1 / (rank + 1) for rank in range(len(TOKENS))], k=terms)
        yield {TOKENS[rank]: round(rng.uniform(0.3, 1) * (rank + 1) ** 0.4, 3) for rank in ranks}


@pytest.fixture(params=[1, 3], ids=["one shard", "three shards"])
def index(client, name, encoder, request):
    index = SparseIndex.create(client, name, encoder, ["text"], settings={"number_of_shards": request.param})
    documents = [{"id": i, "n": i, "text": " ".join(v), "vector": v} for i, v in enumerate(vectors(0, 2000, 25))]
    index.add([*documents, {"id": "rare", "n": -1, "text": "rare", "vector": {"rare": 1.0}}])
    return index


@pytest.fixture
def tuned(index, monkeypatch):
    """On an index this small no plan is really faster, and a test must not depend on the clock."""
    monkeypatch.setattr(tuning._Bench, "milliseconds", lambda _, plans: [2.0, *(1 - plan.deferred for plan in plans)])
    monkeypatch.setattr("splade_os.index.search.selectivity._FEWEST_DOCUMENTS", 0)
    assert index.tune(vectors(1, 40, 10), dry_run=True).trials
    assert not SparseIndex.open(index.cluster.client, index.name).snapshot.plans
    assert index.tune(vectors(1, 200, 10)).chosen.overlap >= 0.99
    return SparseIndex.open(index.cluster.client, index.name)


def test_a_plan_keeps_its_promises(client, tuned):
    unseen = list(vectors(2, 150, 10))
    assert sum("rescore" in tuned.request(query) for query in unseen) > 100
    overlaps = []
    for hits, exact in zip(tuned.search_many(unseen), tuned.search_many(unseen, 60, exact=True), strict=True):
        scores = {hit.id: hit.score for hit in exact}
        assert len(hits) == 10
        assert [hit.score for hit in hits] == pytest.approx([scores[hit.id] for hit in hits])
        overlaps.append(len(set(ids(hits)) & set(ids(exact[:10]))) / 10)
    assert fmean(overlaps) >= 0.985

    query = next(query for query in unseen if "rescore" in tuned.request(query))
    for options in ({"exact": True}, {"filter": {"term": {"n": 1}}}, {"offset": 91}, {"k": 101}, {"sort": ["n"]}):
        assert "rescore" not in tuned.request(query, final=True, **options)

    half = {"range": {"n": {"gte": 1000}}}
    for k in (24, 100):
        assert sum("rescore" in tuned.requests(query, k, filter=half)[0] for query in unseen) > 50
        found, exact = (tuned.search_many(unseen[:60], k, filter=half, exact=each) for each in (False, True))
        assert all(hit.source["n"] >= 1000 for hits in found for hit in hits)
        assert fmean(len({*ids(ours)} & {*ids(true)}) / k for ours, true in zip(found, exact, strict=True)) >= 0.985
    client.indices.put_alias(index=tuned.name, name=f"{tuned.name}-few", body={"filter": {"term": {"n": 1}}})
    assert "rescore" not in SparseIndex.open(client, f"{tuned.name}-few").request(query)

    one_candidate = {"rare": 5.0, TOKENS[0]: 0.1}
    assert "rescore" in tuned.requests(one_candidate)[0]
    assert tuned.search(one_candidate) == tuned.search(one_candidate, exact=True)
    assert len(client.search(index=tuned.name, body=tuned.request(one_candidate))["hits"]["hits"]) == 10


@pytest.mark.one_server
def test_when_exact_is_best_no_plan_is_left(cli, client, index, monkeypatch, tmp_path):
    monkeypatch.setattr(tuning._Bench, "milliseconds", lambda _, plans: [1.0] * (1 + len(plans)))
    monkeypatch.setattr(tuning, "_MOST_QUERIES", 60)
    assert "Exact search is best" in cli("tune", index.name)
    assert not SparseIndex.open(client, index.name).snapshot.plans
    (tmp_path / "few.txt").write_text("cats\ndogs\n")
    assert "--queries" in cli("tune", index.name, "--queries", "few.txt", status=1)
