import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opensearchpy import RequestError

from splade_os import SparseIndex, SpladeEncoder, connect
from splade_os.cluster.cluster import Cluster
from splade_os.errors import IndexStateError
from splade_os.formats.outcomes import Report
from splade_os.index.mapping import snapshot as snapshots
from tests.support.indexes import eventually, ids, own_fields, owned_index, read_jsonl, sources
from tests.support.jobs import PETS, backfilled, following, is_write
from tests.support.proxy import proxy


@pytest.mark.needs("ingest-common", "lang-painless")
def test_nothing_else_in_a_document_changes(client, name, encoder):
    raw = '{\n "text": "cats",\n "big": 9223372036854775807, "exact": 0.12345678901234567890123, "ten": 1.10,'
    raw += '"version": 7, "routing": "x", "pipeline": "y", "nested": {"a" :\n[1e2, null]}, "odd": "\\ud800\\u00e9"}'
    client.ingest.put_pipeline(id=name, body={"processors": [{"append": {"field": "runs", "value": 1}}]})
    owned_index(client, name, {}, {"_routing": {"required": True}, "_meta": {"owner": 1}}, number_of_shards=3)
    client.index(index=name, id="1", body=raw, routing="elsewhere")
    client.indices.put_settings(index=name, body={"default_pipeline": name})
    settings = client.indices.get_settings(index=name)
    assert backfilled(client, name, encoder)[1].written == 1
    assert client.indices.get_settings(index=name) == settings
    client.indices.put_settings(index=name, body={"default_pipeline": None})
    client.ingest.delete_pipeline(id=name)
    *_, text = client.transport.get_connection().perform_request("GET", f"/{name}/_doc/1", {"routing": "elsewhere"})
    after = json.loads(text, parse_float=str)
    # These two are mapped as floats, so the index reads the same numbers.
    expected = json.loads(raw.replace("1.10", "1.1").replace("1e2", "100.0"), parse_float=str)
    assert own_fields(after["_source"]) == expected
    assert (after["_version"], after["_routing"]) == (1, "elsewhere")
    assert client.indices.get_mapping(index=name)[name]["mappings"]["_meta"]["owner"] == 1


def test_text_of_every_shape(client, name, encoder, encoded):
    documents = {
        "nested": {"title": "first", "a": {"b": "cats"}},
        "dotted": {"a.b": "dogs"},
        "lists": {"title": ["red", None, "green"], "a": [{"b": "old"}, {"b": ["new"]}]},
        "missing": {"other": 1},
        "null": {"title": None},
        "blank": {"title": " \n"},
    }
    owned_index(client, name, documents)
    index, report = backfilled(client, name, encoder, ["title", "a.b"])
    assert sorted(encoded) == ["dogs", "first cats", "red green old new"]
    assert (report.read, report.written, report.unchanged) == (6, 3, 3)
    assert sources(client, name)["blank"] == documents["blank"]
    assert index.count_missing() == 0


def test_vectors_are_replaced_and_only_changed_text_is_encoded(client, name, encoder, encoded):
    owned_index(client, name, PETS)
    index, _ = backfilled(client, name, encoder)
    encoded.clear()
    assert (index.backfill().unchanged, encoded) == (3, [])
    for key, change in {"1": {"text": "taxes"}, "2": {"text": ""}, "3": {"price": 5}}.items():
        client.update(index=name, id=key, body={"doc": change})
    assert (index.backfill().written, encoded) == (2, ["taxes"])
    assert ids(index.search("cats", query_mode="terms")) == []
    assert ids(index.search("taxes", query_mode="terms")) == ["1"]
    assert sources(client, name)["2"] == {"text": ""}


@pytest.mark.parametrize("owner", ["internal", "external"])
@pytest.mark.parametrize("moment", ["_mget", "_bulk"])
@pytest.mark.parametrize("versioning", [pytest.param("keep", marks=pytest.mark.needs("ingest-common")), "internal"])
def test_a_concurrent_write_always_wins(client, url, name, encoder, owner, moment, versioning):
    def version(number):
        return {"version": number, "version_type": "external"} if owner == "external" else {}

    owned_index(client, name, {})
    for key, source in (PETS | {"4": {"text": "bank"}}).items():
        client.index(index=name, id=key, body=source, **version(10))
    raced = []

    def intercept(request):
        if moment in request.path and not raced and (moment == "_mget" or is_write(request)):
            raced.append(True)
            client.index(index=name, id="1", body={"text": "taxes"}, **version(11))
            client.delete(index=name, id="2", **version(11))
            client.index(index=name, id="3", body={"text": "zebra", "price": 5}, **version(11))
        return request.forward()

    with proxy(url, intercept) as address:
        backfilled(connect(address), name, encoder, concurrency=1, versioning=versioning)
    stored = sources(client, name)
    assert {key: own_fields(source) for key, source in stored.items()} == {
        "1": {"text": "taxes"},
        "3": {"text": "zebra", "price": 5},
        "4": {"text": "bank"},
    }
    assert all(source["text"] in source["splade"] for source in stored.values())
    if versioning == "keep":
        client.index(index=name, id="4", body={"text": "next"}, **version(11))
        client.delete(index=name, id="1", **version(12))


def test_a_slow_encoder_outlives_no_search_context(client, name, encoder, monkeypatch):
    """There is no keep-alive to exceed: the cluster holds nothing between two pages."""
    owned_index(client, name, {str(i): {"text": "cats " * 200} for i in range(400)})
    scrolls, original = [], SpladeEncoder._encode_chunk

    def slow(self, *arguments):
        scrolls.append(client.indices.stats(index=name)["_all"]["total"]["search"]["scroll_current"])
        client.clear_scroll(scroll_id="_all", ignore=404)
        return original(self, *arguments)

    monkeypatch.setattr(SpladeEncoder, "_encode_chunk", slow)
    assert backfilled(client, name, encoder)[1].written == 400
    assert set(scrolls) == {0}


def test_aliases_shards_and_strict_mappings(client, name, encoder):
    strict = {"dynamic": "strict", "properties": {"text": {"type": "text"}}}
    for part in "ab":
        owned_index(client, f"{name}-{part}", PETS, strict, number_of_shards=3)
    client.indices.put_alias(index=f"{name}-a", name=name)
    client.indices.put_alias(index=f"{name}-b", name=name, body={"filter": {"match": {"text": "cats"}}})
    assert backfilled(client, name, encoder)[1].written == 4
    assert {hit.index for hit in SparseIndex.open(client, name).search("cats", 2)} == {f"{name}-a", f"{name}-b"}


def test_a_shrunk_index_with_repeated_sequence_numbers(client, name, encoder):
    owned_index(client, f"{name}-wide", {str(i): {"text": "cats"} for i in range(300)}, number_of_shards=20)
    client.indices.put_settings(index=f"{name}-wide", body={"blocks.write": True})
    settings = {"number_of_shards": 1, "number_of_replicas": 0, "blocks.write": None}
    client.indices.shrink(index=f"{name}-wide", target=name, body={"settings": settings})
    assert backfilled(client, name, encoder)[1].counts()["written"] == 300


def test_a_data_stream(client, name, encoder):
    try:
        client.indices.put_index_template(name=name, body={"index_patterns": [name], "data_stream": {}})
    except RequestError:
        if Cluster(client).server.product == "OpenSearch":
            raise
        pytest.skip("this Elasticsearch has no data streams")
    try:
        client.create(index=name, id="1", body={"@timestamp": "2020-01-01", "text": "cats"})
        assert ids(backfilled(client, name, encoder)[0].search("cats")) == ["1"]
    finally:
        client.indices.delete_data_stream(name=name)
        client.indices.delete_index_template(name=name)


def test_follow_sees_unrefreshed_writes_partial_updates_and_rollovers(client, name, encoder, encoded, monkeypatch):
    owned_index(client, f"{name}-000001", PETS, refresh_interval=-1)
    client.indices.put_alias(index=f"{name}-000001", name=name, body={"is_write_index": True})
    index = SparseIndex.create(client, name, encoder, ["text"])
    with following(index):
        eventually(lambda: index.search({"dogs": 1}))
        client.bulk(
            body=[{"update": {"_id": "1"}}, {"doc": {"text": "taxes"}}, {"index": {}}, {"text": "river"}], index=name
        )
        eventually(lambda: index.search({"taxes": 1}) and index.search({"river": 1}))
        client.indices.rollover(alias=name)
        client.index(index=name, body={"text": "planet"})
        eventually(lambda: index.search({"planet": 1}))
        client.indices.put_settings(index=f"{name}-000001", body={"blocks.write": True})
        monkeypatch.setattr("splade_os.index.mapping.snapshot.REREAD_SECONDS", 0)
        time.sleep(1)
        client.index(index=name, body={"text": "bread"})
        eventually(lambda: index.search({"bread": 1}))
    assert sorted(encoded) == ["bread", "cats", "dogs", "planet", "river", "taxes", "zebra"]
    (rolled,) = client.indices.get_mapping(index=f"{name}-000002").values()
    assert rolled["mappings"]["properties"]["splade"] == {"type": "rank_features"}


def test_an_idle_follower_neither_searches_nor_refreshes(client, url, name, encoder):
    owned_index(client, name, PETS)
    paths = []
    with proxy(url, lambda request: paths.append(request.path) or request.forward()) as address:
        index, _ = backfilled(connect(address), name, encoder)
        with following(index):
            time.sleep(1.5)
            paths.clear()
            time.sleep(1.5)
    assert paths
    assert not [path for path in paths if "_search" in path or "_refresh" in path]


def test_enriched_writes_leave_no_gap(client, name, encoder):
    owned_index(client, name, PETS)
    index, _ = backfilled(client, name, encoder)
    (document,) = index.enrich([{"id": 9, "text": "taxes."}])
    client.index(index=name, id="9", body=document, refresh=True)
    assert own_fields(document) == {"id": 9, "text": "taxes."}
    assert ids(index.search({"taxes": 1, ".": 1}, 1)) == ["9"]
    assert index.backfill().written == 0
    client.update(index=name, id="9", body={"doc": index.enrich([{"text": "zebra"}])[0]})
    assert index.backfill().written == 1
    assert index.search({"taxes": 1}) == []


def test_the_owners_all_field_queries_are_unchanged(client, name, encoder):
    owned_index(client, name, PETS)
    backfilled(client, name, encoder)
    stamp = sources(client, name)["1"]["_splade"]["hash"]
    for text, expected in {f'"{stamp}"': 0, f"{stamp[:6]}*": 0, "cats": 1}.items():
        for kind in ("query_string", "simple_query_string", "multi_match"):
            assert Cluster(client).count(name, {kind: {"query": text}}) == expected


def test_an_overwritten_meta_is_restored_without_encoding(cli, client, name, toy, other_toy, encoded):
    owned_index(client, name, PETS)
    cli("backfill", name, "--model", toy)
    client.indices.put_mapping(index=name, body={"_meta": {"owner": 2}})
    encoded.clear()
    assert "overwritten" in cli("search", name, "cats", status=1)
    assert "another model" in cli("backfill", name, "--model", other_toy, status=1)
    assert (cli("backfill", name, "--model", toy, "--json")["unchanged"], encoded) == (3, [])
    assert cli("search", name, "cats", "--json")["hits"][0]["id"] == "1"


def test_a_dry_run_changes_nothing(cli, client, name, toy):
    owned_index(client, name, PETS | {"4": {"n": 1}})
    before = client.indices.get(index=name), sources(client, name)
    estimate = cli("backfill", name, "--model", toy, "--dry-run", "--rate", 1, "--json")
    assert (estimate["documents"], estimate["to_encode"], estimate["estimated_seconds"]) == (4, 3, 3)
    assert estimate["estimated_bytes"] > 0
    assert "excludes" in cli("backfill", name, "--model", toy, "--dry-run")
    assert (client.indices.get(index=name), sources(client, name)) == before


def test_changing_model(cli, client, name, toy, other_toy, monkeypatch):
    monkeypatch.setattr(snapshots, "REREAD_SECONDS", 0)
    owned_index(client, name, PETS)
    cli("backfill", name, "--model", toy)
    application, pinned = SparseIndex.open(client, name), SparseIndex.open(client, name, field="splade")
    SparseIndex.create(client, name, SpladeEncoder.from_pretrained(other_toy), ["text"], field="next")
    assert "--force" in cli("switch", name, "next", status=1)
    assert "incomplete" in cli("search", name, "cats", "--field", "next")
    cli("backfill", name, "--field", "next")
    assert "switch" in cli("remove", name, "--field", "splade", status=1)
    cli("switch", name, "next")
    assert "--field" in cli("remove", name, status=1)
    assert cli("remove", name, "--field", "splade", "--json")["written"] == 3
    assert [(hit.id, hit.source) for hit in application.search("cats", 1)] == [("1", PETS["1"])]
    with pytest.raises(IndexStateError, match="no vector field"):
        pinned.search("cats")
    cli("remove", name, "--field", "next")
    assert sources(client, name) == PETS
    assert cli("backfill", name, "--model", other_toy, "--json")["written"] == 3


def test_a_removal_ends_a_running_backfill(cli, client, name, encoder, monkeypatch):
    monkeypatch.setattr(snapshots, "REREAD_SECONDS", 1.5)
    owned_index(client, name, {str(i): {"text": "cats"} for i in range(3000)})
    index, report = SparseIndex.create(client, name, encoder, ["text"]), Report()
    with ThreadPoolExecutor() as pool:
        job = pool.submit(index.backfill, rate=50, report=report)
        eventually(lambda: report.written)
        cli("remove", name)
        assert isinstance(job.exception(), IndexStateError)
    assert report.written < 3000
    assert not any("splade" in source for source in sources(client, name).values())


@pytest.mark.one_server
def test_a_removal_right_after_a_switch_costs_an_open_searcher_no_hit(client, name, encoder, other_toy, monkeypatch):
    monkeypatch.setattr(snapshots, "REREAD_SECONDS", 1.5)
    owned_index(client, name, PETS)
    old = SparseIndex.create(client, name, encoder, ["text"])
    new = SparseIndex.create(client, name, SpladeEncoder.from_pretrained(other_toy), ["text"], field="next")
    old.backfill()
    new.backfill()
    application = SparseIndex.open(client, name)
    new.make_default()
    with ThreadPoolExecutor() as pool:
        removal = pool.submit(old.remove)
        while not removal.done():
            assert application.search("cats", 1)[0].id == "1"
    assert (removal.result().written, application.search("cats", 1)[0].id) == (3, "1")


def test_status_counts_and_samples(cli, client, name, encoder):
    owned_index(client, name, PETS)
    backfilled(client, name, encoder)
    client.update(index=name, id="1", body={"doc": {"text": "taxes"}})
    client.bulk(body=[{"index": {}}, {"text": "new"}, {"index": {}}, {"n": 1}], index=name, refresh=True)
    (field,) = cli("status", name, "--json")["fields"]
    assert [field[key] for key in ("current", "stale", "missing", "no_text", "sampled")] == [2, 1, 1, 1, False]
    client.bulk(body=[{"index": {}}, {"text": "new"}, {"index": {}}, {"n": 1}] * 1000, index=name, refresh=True)
    (field,) = cli("status", name, "--json")["fields"]
    assert (field["sampled"], field["missing"]) == (True, pytest.approx(1001, abs=150))
    assert "backfill" in cli("status", name)


def test_failures_can_be_retried(cli, client, name, toy, tmp_path):
    owned_index(client, name, PETS, {"dynamic": False, "properties": {"text": {"type": "text"}}})
    client.update(index=name, id="2", body={"doc": {"later": "no number"}})
    client.indices.put_mapping(index=name, body={"properties": {"later": {"type": "long"}}})
    assert cli("backfill", name, "--model", toy, "--failures", "bad.jsonl", "--json", status=1)["failed"] == 1
    assert read_jsonl(tmp_path / "bad.jsonl")[0]["_id"] == "2"
    cli("index", name, "bad.jsonl", status=1)
    client.update(index=name, id="2", body={"doc": {"later": 2}})
    report = cli("backfill", name, "--retry", "bad.jsonl", "--json")
    assert (report["read"], report["written"]) == (1, 1)
    assert own_fields(sources(client, name)["2"]) == {"text": "dogs", "later": 2}
