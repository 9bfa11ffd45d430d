"""A job stops when its index is gone or is another one, and leaves nothing behind."""

import pytest

from splade_os import SparseIndex, connect
from splade_os.errors import SpladeError
from splade_os.formats.outcomes import Report
from tests.support.indexes import eventually, owned_index, sources
from tests.support.jobs import PETS, backfilled, before_write, corpus, following, records
from tests.support.proxy import error, proxy

DOCUMENTS = corpus(100)
JOBS = {
    "backfill": lambda index: index.backfill(concurrency=1),
    "follow": lambda index: index.backfill(concurrency=1, follow=True),
    "new records": lambda index: index.add([{"id": f"new-{n}", "text": "cats"} for n in range(100)], concurrency=1),
    "changed records": lambda index: index.add(records(DOCUMENTS), concurrency=1),
    "vectors": lambda index: index.add([{"id": key, "vector": {"cats": 1.0}} for key in DOCUMENTS], concurrency=1),
}
pytestmark = pytest.mark.usefixtures("small_batches")


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("write", [1, 4], ids=["first write", "last write"])
def test_a_deleted_index_stays_deleted(client, url, name, encoder, job, write):
    owned_index(client, name, DOCUMENTS)
    with proxy(url, before_write(lambda: client.indices.delete(index=name), write)) as address:
        index = SparseIndex.create(connect(address), name, encoder, ["text"])
        with pytest.raises(SpladeError, match=r"was deleted|no index"):
            JOBS[job](index)
    assert client.indices.get(index=f"{name}*") == {}


@pytest.mark.parametrize("job", JOBS)
def test_a_new_index_of_the_same_name_is_not_touched(client, url, name, encoder, job):
    """Its documents have the same ids, versions and sequence numbers as the old ones."""
    rebuilt, before = {key: {"text": "rebuilt"} for key in DOCUMENTS}, {}

    def rebuild():
        client.indices.delete(index=name)
        owned_index(client, name, rebuilt)
        before.update(client.indices.get(index=name))

    owned_index(client, name, DOCUMENTS)
    with proxy(url, before_write(rebuild)) as address:
        index = SparseIndex.create(connect(address), name, encoder, ["text"])
        with pytest.raises(SpladeError, match="no longer the index"):
            JOBS[job](index)
    assert (sources(client, name), client.indices.get(index=f"{name}*")) == (rebuilt, before)


def test_an_idle_follower_stops_at_a_new_index_of_the_same_name(client, url, name, encoder):
    owned_index(client, name, PETS)
    backfilled(client, name, encoder)
    mapping, polls = client.indices.get_mapping(index=name)[name]["mappings"], []

    def rebuild_between_polls(request):
        polls.extend([request] * ("_stats" in request.path))
        if "_mapping" in request.path and len(polls) == 3:
            client.indices.delete(index=name)
            owned_index(client, name, PETS, mapping)
        return request.forward()

    with proxy(url, rebuild_between_polls) as address, pytest.raises(SpladeError, match="no longer the index"):
        with following(SparseIndex.open(connect(address), name)) as follower:
            eventually(follower.done, 20)
    assert sources(client, name) == PETS


def test_ingest_stops_when_its_alias_moves(client, url, name, encoder):
    def move():
        actions = [{"remove": {"index": f"{name}-a", "alias": name}}, {"add": {"index": f"{name}-b", "alias": name}}]
        client.indices.update_aliases(body={"actions": actions})

    for part in "ab":
        owned_index(client, f"{name}-{part}", {})
    client.indices.put_alias(index=f"{name}-a", name=name)
    with proxy(url, before_write(move)) as address, pytest.raises(SpladeError, match="no longer the index"):
        JOBS["new records"](SparseIndex.create(connect(address), name, encoder, ["text"]))
    assert client.indices.get_mapping(index=f"{name}-b")[f"{name}-b"] == {"mappings": {}}


def test_a_user_who_may_add_no_alias_still_notices(client, url, name, encoder):
    report = Report(lambda _: report.written == 25 and client.indices.delete(index=name, ignore=404))
    with proxy(url, lambda r: error(403, "security_exception") if "_aliases" in r.path else r.forward()) as address:
        index = SparseIndex.create(connect(address), name, encoder, ["text"])
        with pytest.raises(SpladeError, match="was deleted"):
            index.add(records(DOCUMENTS), concurrency=1, report=report)
    assert client.indices.get(index=f"{name}*") == {}


def test_a_job_leaves_no_alias_and_outlasts_anothers_end(client, url, name, encoder):
    owned_index(client, name, DOCUMENTS)
    other = SparseIndex.create(client, name, encoder, ["text"])
    with proxy(url, before_write(lambda: other.add([{"id": "new", "text": "cats"}]), 2)) as address:
        assert backfilled(connect(address), name, encoder)[1].written == 100
    assert client.indices.get(index=name)[name]["aliases"] == {}


def test_the_routing_of_an_alias_applies(client, name, encoder):
    owned_index(client, f"{name}-a", {}, number_of_shards=5)
    client.indices.put_alias(index=f"{name}-a", name=name, body={"routing": "tenant"})
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add(records(PETS))
    assert {hit["_routing"] for hit in client.search(index=name)["hits"]["hits"]} == {"tenant"}


@pytest.mark.needs("ingest-common")
def test_a_default_pipeline_can_send_documents_elsewhere(client, name, encoder):
    index = SparseIndex.create(client, name, encoder, ["text"])
    elsewhere = SparseIndex.create(client, f"{name}-b", encoder, ["text"])
    client.ingest.put_pipeline(id=name, body={"processors": [{"set": {"field": "_index", "value": f"{name}-b"}}]})
    client.indices.put_settings(index=name, body={"default_pipeline": name})
    for text in ("bank", "river"):
        assert index.add([{"id": "moved", "text": text}]).written == 1
    assert sources(client, elsewhere.name)["moved"]["text"] == "river"
