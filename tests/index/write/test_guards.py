"""A rewrite loses to every other write, leaves `_version` alone and changes no value."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from splade_os import SparseIndex, connect
from splade_os.errors import SpladeError
from tests.support.indexes import jsonl, own_fields, owned_index, sources
from tests.support.jobs import PETS, backfilled, before_write, corpus, is_write, records
from tests.support.proxy import RESET, error, proxy

PIPELINE = "splade-os-keep-version"
needs_pipelines = pytest.mark.needs("ingest-common", "lang-painless")


def raw_document(client, name, key):
    *_, text = client.transport.get_connection().perform_request("GET", f"/{name}/_doc/{key}")
    return json.loads(text, parse_float=str)


def versions(client, name):
    client.indices.refresh(index=name)
    hits = client.search(index=name, body={"version": True, "size": 100})["hits"]["hits"]
    return {hit["_id"]: hit["_version"] for hit in hits}


def test_a_write_that_arrives_after_deletes_are_forgotten_revives_nothing(client, url, name, encoder):
    def delete_and_forget():
        client.indices.put_settings(index=name, body={"gc_deletes": "1ms"})
        for key in PETS:
            client.delete(index=name, id=key)
        time.sleep(0.5)
        client.indices.refresh(index=name)

    def answer_is_lost(request):
        answer = intercept(request)
        return RESET if is_write(request) else answer

    intercept = before_write(delete_and_forget)
    owned_index(client, name, PETS)
    with proxy(url, answer_is_lost) as address:
        assert backfilled(connect(address), name, encoder, concurrency=1)[1].skipped == 3
    assert sources(client, name) == {}


@needs_pipelines
def test_an_owners_write_or_delete_at_the_same_version_wins(client, url, name, encoder):
    same = {"version": 1, "version_type": "external_gte"}

    def rewrite():
        client.index(index=name, id="1", body={"text": "cats", "price": 5}, **same)
        client.delete(index=name, id="2", **same)

    owned_index(client, name, PETS)
    with proxy(url, before_write(rewrite)) as address:
        backfilled(connect(address), name, encoder, concurrency=1)
    stored = sources(client, name)
    assert {key: own_fields(each) for key, each in stored.items()} == {
        "1": {"text": "cats", "price": 5},
        "3": PETS["3"],
    }
    assert "cats" in stored["1"]["splade"]
    assert versions(client, name) == {"1": 1, "3": 1}


@pytest.mark.parametrize("whole", [False, True], ids=["vectors alone", "whole records"])
def test_two_jobs_on_different_fields_keep_each_others_vectors(client, url, name, encoder, whole):
    """The second job, with its field, begins between the first one's read and its write."""
    owned_index(client, name, documents := corpus(50))
    batch = [(each if whole else {"id": each["id"]}) | {"vector": {"cats": 1.0}} for each in records(documents)]

    def second_job():
        assert SparseIndex.create(client, name, encoder, ["text"], field="second").add(batch).written == 50

    with proxy(url, before_write(second_job)) as address:
        assert SparseIndex.create(connect(address), name, encoder, ["text"]).add(batch, concurrency=1).written == 50
    assert all(each["splade"] == each["second"] == {"cats": 1.0} for each in sources(client, name).values())


def test_two_jobs_that_start_together(client, name, encoder):
    owned_index(client, name, documents := corpus(3000))

    def job(field):
        batch = [{"id": key, "vector": {field: 1.0}} for key in documents]
        return SparseIndex.prepare(client, name, encoder, ["text"], field=field).add(batch).written

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(job, ["cats", "dogs"])) == [3000, 3000]
    assert all(each.keys() >= {"cats", "dogs"} for each in sources(client, name).values())
    assert [(each.field, each.current) for each in SparseIndex.open(client, name).status()] == [
        ("cats", 3000),
        ("dogs", 3000),
    ]


def test_a_vector_that_never_gets_its_turn_is_a_failure(client, url, name, encoder):
    def always_first(request):
        if is_write(request):
            client.index(index=name, id="1", body=PETS["1"])
        return request.forward()

    owned_index(client, name, PETS)
    with proxy(url, always_first) as address:
        report = SparseIndex.create(connect(address), name, encoder, ["text"]).add([{"id": 1, "vector": {"a": 1.0}}])
    assert "Another writer" in report.failures[0].reason


NUMBERS = ["1.10", "2.5", "-0.0", "100.0", "12345678.50", "0.00012", "0.12345678901234567890123", "1E+400", "1.5E-9"]


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "keyword"},
        {"type": "text"},
        {"type": "object", "enabled": False},
        {"type": "double", "ignore_malformed": True, "fields": {"raw": {"type": "keyword"}}},
        {"type": "double", "ignore_malformed": True, "copy_to": "copy"},
        None,
    ],
    ids=str,
)
@needs_pipelines
def test_a_number_keeps_its_digits_unless_the_index_reads_it_as_a_number(client, name, encoder, definition):
    inner = {"properties": {"n": definition} if definition else {}}
    properties = {"text": {"type": "text"}, "copy": {"type": "keyword"}, "deep": inner}
    owned_index(client, name, {}, {"dynamic": False, "properties": properties})
    bodies = [f'{{"text": "cats", "huge": {2**70}, "deep": [{{"n": [{n}, null]}}], "deep.n": {n}}}' for n in NUMBERS]
    for key, body in enumerate(bodies):
        client.index(index=name, id=key, body=body, version=5, version_type="external")
    index, report = backfilled(client, name, encoder)
    assert report.written == len(NUMBERS)
    for key, body in enumerate(bodies):
        after = raw_document(client, name, key)
        assert (own_fields(after["_source"]), after["_version"]) == (json.loads(body, parse_float=str), 5)
    assert index.count_missing() == 0


@needs_pipelines
def test_a_number_that_the_index_reads_as_one_keeps_its_value(client, name, encoder):
    owned_index(client, name, {}, {"properties": {"n": {"type": "double", "ignore_malformed": True}}})
    numbers = [*NUMBERS, "1e2", "1e-05", "2e23", "0.30000000000000004", "9007199254740993.0"]
    for key, number in enumerate(numbers):
        client.index(index=name, id=key, body=f'{{"text": "cats", "n": {number}}}')
    assert backfilled(client, name, encoder)[1].written == len(numbers)
    after = [raw_document(client, name, key)["_source"]["n"] for key in range(len(numbers))]
    assert list(map(Decimal, after)) == list(map(Decimal, numbers))


@pytest.mark.parametrize(("rest", "cause"), [('"code": 1e2', "spelling"), ('"_version_type": "a"', "would drop")])
@needs_pipelines
def test_a_document_that_no_pipeline_can_keep_fails_alone(client, name, encoder, rest, cause):
    owned_index(client, name, {}, {"properties": {"code": {"type": "keyword"}}})
    client.index(index=name, id="odd", body=(body := f'{{"text": "cats", {rest}}}'), refresh=True)
    client.index(index=name, id="plain", body={"text": "dogs"})
    index, report = backfilled(client, name, encoder)
    assert (report.written, report.failed) == (1, 1)
    assert re.search(f"{cause}.*--versioning internal", report.failures[0].reason)
    assert index.backfill(versioning="internal").written == 1
    assert own_fields(raw_document(client, name, "odd")["_source"]) == json.loads(body, parse_float=str)


def denies_pipelines(request):
    return error(403, "security_exception") if "_ingest" in request.path else request.forward()


def has_no_ingest_node(request):
    is_piped = PIPELINE.encode() in request.body and "_bulk" in request.path
    item = {"index": {"status": 500, "error": {"type": "illegal_state_exception", "reason": "no ingest nodes"}}}
    return (200, json.dumps({"items": [item] * 2}).encode()) if is_piped else request.forward()


def altered(pattern, replacement=b""):
    def intercept(request):
        request.body = re.sub(pattern, replacement, request.body)
        return request.forward()

    return intercept


@pytest.mark.parametrize(
    "server",
    [
        denies_pipelines,
        has_no_ingest_node,
        altered(rb'"set"', b'"no_such_processor"'),
        altered(rb'"target_field":"_version"', b'"target_field":"_ignored.elsewhere"'),
        altered(rb',"pipeline":"splade[^"]*"'),
        altered(rb',"if_seq_no":\d+,"if_primary_term":\d+'),
    ],
    ids=["denied", "no ingest node", "no processor", "no version", "not run", "no sequence number"],
)
@needs_pipelines
def test_a_job_stops_before_writing_unless_both_guards_hold(cli, client, url, name, toy, server):
    client.ingest.delete_pipeline(id=PIPELINE, ignore=404)
    owned_index(client, name, PETS)
    before = client.indices.get(index=name)
    with proxy(url, server) as address:
        refusal = cli("backfill", name, "--model", toy, "--url", address, status=1)
        assert re.search("pipelines/keep-version.json.*--versioning internal", refusal)
        assert (client.indices.get(index=name), sources(client, name)) == (before, PETS)
        assert set(versions(client, name).values()) == {1}
        assert (
            cli("backfill", name, "--model", toy, "--url", address, "--versioning", "internal", "--json")["written"]
            == 3
        )


@needs_pipelines
def test_ready_vectors_have_the_same_choice(cli, client, url, name, toy, tmp_path):
    client.ingest.delete_pipeline(id=PIPELINE, ignore=404)
    owned_index(client, name, PETS)
    command = ["index", name, jsonl(tmp_path / "in.jsonl", [{"id": 1, "vector": {"a": 1.0}}]), "--model", toy]
    with proxy(url, denies_pipelines) as address:
        assert "--versioning internal" in cli(*command, "--url", address, status=1)
        assert sources(client, name) == PETS
        assert cli(*command, "--url", address, "--versioning", "internal", "--json")["written"] == 1


@needs_pipelines
def test_a_pipeline_that_an_administrator_installed_needs_no_permission(client, url, name, encoder):
    owned_index(client, name, PETS)
    index, _ = backfilled(client, name, encoder)
    client.index(index=name, id="1", body={"text": "taxes"})
    with proxy(url, denies_pipelines) as address:
        assert backfilled(connect(address), name, encoder)[1].written == 1
    assert (versions(client, name)["1"], index.count_missing()) == (2, 0)


@needs_pipelines
def test_a_dry_run_installs_no_pipeline_but_knows_whether_it_could(cli, client, url, name, toy):
    client.ingest.delete_pipeline(id=PIPELINE, ignore=404)
    owned_index(client, name, PETS)
    assert "All checks passed" in cli("backfill", name, "--model", toy, "--dry-run")
    assert client.ingest.get_pipeline(id=PIPELINE, ignore=404) == {}
    for server in (denies_pipelines, has_no_ingest_node):
        with proxy(url, server) as address:
            assert "--versioning" in cli("backfill", name, "--model", toy, "--dry-run", "--url", address, status=1)


@pytest.mark.parametrize("processors", [None, [{"remove": {"field": "_ignored"}}]], ids=["deleted", "changed"])
@needs_pipelines
def test_a_pipeline_that_breaks_during_a_job_stops_it(client, url, name, encoder, small_batches, processors):
    def break_it():
        client.ingest.delete_pipeline(id=PIPELINE)
        if processors:
            client.ingest.put_pipeline(id=PIPELINE, body={"processors": processors})

    owned_index(client, name, corpus(200))
    with proxy(url, before_write(break_it)) as address, pytest.raises(SpladeError, match=PIPELINE):
        backfilled(connect(address), name, encoder, concurrency=1)
    assert backfilled(client, name, encoder)[1].written >= 175
