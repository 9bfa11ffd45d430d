"""Writing to data streams, and to aliases that have a write index."""

import pytest

from splade_os import SparseIndex, connect
from splade_os.errors import IndexStateError
from tests.support.indexes import ids, jsonl, owned_index
from tests.support.jobs import assert_holds_exactly, corpus, records
from tests.support.proxy import proxy

WHEN = {"@timestamp": "2026-01-01T00:00:00Z"}


@pytest.fixture
def stream(client, name):
    if "version" in (about := client.info()) and "distribution" not in about["version"]:
        pytest.skip("data streams need a module that this server lacks")
    client.indices.put_index_template(name=name, body={"index_patterns": [name], "data_stream": {}})
    yield name
    client.indices.delete_data_stream(name=name, ignore=404)
    client.indices.delete_index_template(name=name)


def vector_types(client, name):
    mappings = client.indices.get_mapping(index=name)
    return [mappings[index]["mappings"].get("properties", {}).get("splade") for index in sorted(mappings)]


def test_a_data_stream_is_created_written_and_rolled_over(cli, client, stream, toy, tmp_path, encoded):
    documents = [{"id": 1, "text": "cats", **WHEN}, {"id": 2, "text": "dogs"}, {"id": 3, **WHEN}]
    report = cli("index", stream, jsonl(tmp_path / "a.jsonl", documents), "--model", toy, "--json", status=1)
    assert (report["written"], report["failed"]) == (2, 1)
    encoded.clear()
    assert cli("index", stream, jsonl(tmp_path / "a.jsonl", documents[::2]), "--json")["unchanged"] == 2
    assert encoded == []
    client.indices.rollover(alias=stream)
    cli("index", stream, jsonl(tmp_path / "b.jsonl", [{"id": 4, "text": "zebra", **WHEN}]))
    assert vector_types(client, stream) == [{"type": "rank_features"}] * 2
    hits = SparseIndex.open(client, stream).search("zebra cats", 2)
    assert {hit.id: hit.index[-1] for hit in hits} == {"1": "1", "4": "2"}


@pytest.mark.parametrize("kind", ["alias", "stream"])
def test_a_rollover_in_the_middle_of_a_job(request, client, url, name, encoder, small_batches, monkeypatch, kind):
    monkeypatch.setattr("splade_os.index.write.ingest._ROLLOVER_SECONDS", 0)
    if kind == "stream":
        request.getfixturevalue("stream")
    else:
        client.indices.create(index=f"{name}-000001", body={"aliases": {name: {"is_write_index": True}}})
    documents, bulks = {key: source | WHEN for key, source in corpus(450).items()}, []

    def roll_over_just_before_a_write(request):
        if "_bulk" in request.path:
            bulks.append(request)
            if len(bulks) == 2:
                client.indices.rollover(alias=name)
        return request.forward()

    with proxy(url, roll_over_just_before_a_write) as address:
        report = SparseIndex.create(connect(address), name, encoder, ["text"]).add(records(documents))
    assert (report.read, report.written) == (450, 450)
    assert vector_types(client, name) == [{"type": "rank_features"}] * 2
    assert_holds_exactly(client, name, documents, encoder)
    assert client.count(index=name)["count"] == 450


def test_an_alias_takes_writes_only_where_the_cluster_would(client, name, encoder):
    for part in "ab":
        owned_index(client, f"{name}-{part}", {})
        client.indices.put_alias(index=f"{name}-{part}", name=name)
    index = SparseIndex.prepare(client, name, encoder)
    with pytest.raises(IndexStateError, match="is_write_index"):
        index.add([{"id": 1, "text": "cats"}])
    client.indices.put_alias(index=f"{name}-a", name=name, body={"is_write_index": True, "routing": "eu"})
    client.indices.put_settings(index=f"{name}-b", body={"index.blocks.read_only": True})
    try:
        assert index.add([{"id": 1, "text": "cats"}]).written == 1
    finally:
        client.indices.put_settings(index=f"{name}-b", body={"index.blocks.read_only": False})
    assert client.get(index=f"{name}-a", id="1", routing="eu")["_routing"] == "eu"
    assert ids(index.search("cats")) == ["1"]
