"""The shipped roles, and the refusals, on OpenSearch with its security plugin."""

import asyncio
import json
import re
import secrets
import ssl

import pytest
from fastapi.testclient import TestClient
from opensearchpy import AsyncOpenSearch

from splade_os import AsyncSparseIndex, SparseIndex, SpladeError
from splade_os.service import create_app
from tests.support.indexes import eventually, ids, jsonl, own_fields, owned_index, sources
from tests.support.jobs import PETS, corpus, following, records
from tests.support.shared import ROOT

SERVER = "2.19.1-full"
PIPELINE = "splade-os-keep-version"
API = "/_plugins/_security/api"
# A backfill can do without these: docs/security.md says at what cost.
OPTIONAL = {
    "indices:data/read/msearch",
    "cluster:admin/ingest/pipeline/simulate",
    "cluster:monitor/state",
    "cluster:monitor/nodes/stats",
    "indices:admin/create",
    "indices:admin/aliases",
    "indices:admin/shards/search_shards",
}


def shipped(kind):
    return json.loads((ROOT / f"examples/roles/{kind}.json").read_text())


def permissions(role):
    return role["cluster_permissions"] + role["index_permissions"][0]["allowed_actions"]


def without(role, permission):
    for listed in (role["cluster_permissions"], role["index_permissions"][0]["allowed_actions"]):
        listed[:] = [each for each in listed if each != permission]
    return role


@pytest.fixture
def user(server, client, log_in):
    """Makes a user with one role, whom later commands run as. Returns a client of theirs."""

    def create(role):
        key, password = f"user-{secrets.token_hex(4)}", f"Aa1!{secrets.token_hex(12)}"
        client.transport.perform_request("PUT", f"{API}/roles/{key}", body=role)
        account = {"password": password, "opendistro_security_roles": [key]}
        client.transport.perform_request("PUT", f"{API}/internalusers/{key}", body=account)
        create.connection = server.connection | {"user": key, "password": password}
        return log_in(create.connection)

    client.ingest.delete_pipeline(id=f"{PIPELINE}*", ignore=404)
    return create


def test_the_job_role_runs_every_job(cli, client, user, name, toy, other_toy, tmp_path, quick_rereads, caplog):
    owned_index(client, f"{name}-1", documents := corpus(60), number_of_shards=2)
    client.indices.put_alias(index=f"{name}-1", name=name)
    client.cluster.put_settings(body={"transient": {"cluster.routing.allocation.disk.threshold_enabled": True}})
    job = user(shipped("job"))
    try:
        cli("backfill", name, "--model", toy, "--dry-run")
    finally:
        client.cluster.put_settings(body={"transient": {"cluster.routing.allocation.disk.threshold_enabled": None}})
    assert cli("backfill", name, "--model", toy, "--json")["written"] == 60
    with following(SparseIndex.open(job, name)):
        client.index(index=name, id="new", body='{"text": "river", "n": 1, "x": 0.12345678901234567890123}')
        eventually(lambda: "splade" in client.get(index=name, id="new")["_source"])
    vectors = jsonl(tmp_path / "vectors.jsonl", [{"id": "1", "vector": {"cats": 1.0}}])
    assert cli("index", name, vectors, "--model", toy, "--json")["written"] == 1
    assert (
        cli("index", f"{name}-new", jsonl(tmp_path / "in.jsonl", records(PETS)), "--model", toy, "--json")["written"]
        == 3
    )
    cli("tune", name)
    cli("backfill", name, "--field", "next", "--model", other_toy)
    cli("switch", name, "next")
    assert cli("remove", name, "--field", "splade", "--json")["written"] == 61
    assert all(
        source["text"] == documents[key]["text"] for key, source in sources(client, name).items() if key != "new"
    )
    assert "cannot see" not in caplog.text
    assert list(client.indices.get(index=name)[f"{name}-1"]["aliases"]) == [name]


def test_the_searcher_role_runs_every_search_and_cannot_write(cli, client, user, server, name, encoder, tmp_path):
    SparseIndex.create(client, name, encoder, ["text"]).add(records(PETS))
    searcher = user(shipped("searcher"))
    (tmp_path / "queries.tsv").write_text("q\tcats\n")
    (tmp_path / "qrels.tsv").write_text("q\t1\t1\n")
    for mode in ("sparse", "bm25", "hybrid"):
        assert cli("search", name, "cats", "--mode", mode, "--highlight", "--json")["hits"][0]["id"] == "1"
    for command in (["status"], ["inspect"], ["explain", "cats", 1], ["dashboards", "-o", "objects.ndjson"]):
        cli(command[0], name, *command[1:])
    assert cli("evaluate", name, "--queries", "queries.tsv", "--qrels", "qrels.tsv", "--json")["hybrid"]["RR@10"] == 1
    assert TestClient(create_app(SparseIndex.open(searcher, name))).get("health").status_code == 200

    async def search(url, user, password, ca_cert):
        context = ssl.create_default_context(cafile=ca_cert)
        async with AsyncOpenSearch(url, http_auth=(user, password), ssl_context=context) as other:
            return await (await AsyncSparseIndex.open(other, name)).search("cats", 1)

    assert ids(asyncio.run(search(**user.connection))) == ["1"]
    assert "lacks the permission" in cli("backfill", name, status=1)


def test_a_user_with_only_read_is_told_what_to_add(cli, client, user, name, encoder):
    SparseIndex.create(client, name, encoder, ["text"])
    user({"index_permissions": [{"index_patterns": ["*"], "allowed_actions": ["read"]}]})
    assert "lacks the permission indices:admin/mappings/get." in cli("search", name, "cats", status=1)


@pytest.mark.parametrize("permission", permissions(shipped("job")))
def test_a_dry_run_fails_exactly_when_the_job_would(cli, client, user, name, toy, permission):
    owned_index(client, name, PETS)
    before = client.indices.get(index=name)
    user(without(shipped("job"), permission))
    for options in (["--dry-run"], []):
        output = cli("backfill", name, "--model", toy, *options, status=int(permission not in OPTIONAL))
        if permission not in OPTIONAL:
            assert re.search(f"lacks the permission .*{permission.rstrip('*')}", output)
            assert (client.indices.get(index=name), sources(client, name)) == (before, PETS)


@pytest.mark.parametrize(
    "restriction",
    [{"fls": ["~secret"]}, {"dls": '{"term": {"text": "cats"}}'}, {"masked_fields": ["secret"]}],
    ids=lambda each: next(iter(each)),
)
@pytest.mark.parametrize("versioning", ["keep", "internal"])
def test_a_user_who_sees_part_of_the_data_rewrites_nothing(
    cli, client, user, name, encoder, tmp_path, restriction, versioning
):
    documents = {key: source | {"secret": "kept"} for key, source in PETS.items()}
    owned_index(client, name, documents)
    SparseIndex.create(client, name, encoder, ["text"])
    role = shipped("job")
    role["index_permissions"][0] |= restriction
    user(role)
    vectors = jsonl(tmp_path / "vectors.jsonl", [{"id": "1", "vector": {"cats": 1.0}}])
    model = ["--model", encoder.config.model.name]
    for command in (["backfill"], ["backfill", "--dry-run"], ["remove"], ["index", vectors, *model]):
        assert "whole documents" in cli(command[0], name, *command[1:], "--versioning", versioning, status=1)
    assert sources(client, name) == documents


def test_both_guards_hold_for_the_job_role(client, user, name, encoder, monkeypatch):
    owned_index(client, name, {})
    for key, source in PETS.items():
        client.index(index=name, id=key, body=source, version=7, version_type="external")
    index = SparseIndex.create(job := user(shipped("job")), name, encoder, ["text"])
    connection, raced = job.transport.get_connection(), []
    send = connection.perform_request

    def racing(method, url, params=None, body=None, **options):
        if b"term_count" in (body or b"") and "_bulk" in url and not raced:
            raced.append(client.delete(index=name, id="2", version=7, version_type="external_gte"))
            client.index(index=name, id="1", body={"text": "cats", "n": 1}, version=7, version_type="external_gte")
        return send(method, url, params, body, **options)

    monkeypatch.setattr(connection, "perform_request", racing)
    index.backfill(concurrency=1)
    stored = sources(client, name)
    assert {key: own_fields(each) for key, each in stored.items()} == {"1": {"text": "cats", "n": 1}, "3": PETS["3"]}
    assert [client.get(index=name, id=key)["_version"] for key in stored] == [7, 7]
    assert index.count_missing() == 0


def test_the_job_role_does_not_bring_back_a_deleted_index(client, user, name, encoder, monkeypatch):
    index = SparseIndex.create(job := user(shipped("job")), name, encoder, ["text"])
    connection = job.transport.get_connection()
    send = connection.perform_request

    def racing(method, url, params=None, body=None, **options):
        if "_bulk" in url:
            client.indices.delete(index=name, ignore=404)
        return send(method, url, params, body, **options)

    monkeypatch.setattr(connection, "perform_request", racing)
    with pytest.raises(SpladeError, match="was deleted"):
        index.add(records(PETS))
    assert client.indices.get(index=f"{name}*") == {}


def test_a_pipeline_that_the_administrator_installed_is_enough(cli, client, user, name, toy):
    owned_index(client, name, PETS)
    user(
        without(without(shipped("job"), "cluster:admin/ingest/pipeline/put"), "cluster:admin/ingest/pipeline/simulate")
    )
    assert "--versioning internal" in cli("backfill", name, "--model", toy, "--dry-run", status=1)
    client.ingest.put_pipeline(id=PIPELINE, body=(ROOT / "pipelines/keep-version.json").read_text())
    assert cli("backfill", name, "--model", toy, "--json")["written"] == 3


def test_a_searcher_under_document_level_security_finds_only_their_documents(cli, client, user, name, encoder):
    SparseIndex.create(client, name, encoder, ["text"]).add({"id": n, "text": "cats", "n": n} for n in range(6))
    role = shipped("searcher")
    role["index_permissions"][0]["dls"] = '{"range": {"n": {"lt": 2}}}'
    index = SparseIndex.open(user(role), name)
    for mode in ("sparse", "hybrid"):
        assert sorted(ids(index.search("cats", mode=mode))) == ["0", "1"]
    assert "no document" in cli("explain", name, "cats", 5, status=1)
