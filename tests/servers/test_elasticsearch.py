"""What is particular to Elasticsearch. `make test-servers` also repeats the integration tests on it."""

import json
import re

import pytest

from splade_os import SparseIndex
from tests.support import servers
from tests.support.indexes import ids, jsonl, owned_index, sources
from tests.support.jobs import PETS, records
from tests.support.shared import ROOT

VERSION = "elasticsearch:7.17.29"


@pytest.fixture
def server(assembled):
    files = {kind: ROOT / f"examples/roles/elasticsearch-{kind}.json" for kind in ("job", "searcher")}
    with servers.running(VERSION, roles={kind: json.loads(file.read_text()) for kind, file in files.items()}) as server:
        yield server


@pytest.fixture
def user(server, log_in):
    return lambda kind: log_in(server.connection | {"user": kind})


def test_the_shipped_roles(cli, client, user, name, toy, tmp_path, quick_rereads, caplog):
    owned_index(client, name, PETS)
    user("job")
    # This distribution has no ingest processors, so the default must stop and name the choices.
    assert re.search("No processor type exists.*--versioning internal", cli("backfill", name, "--model", toy, status=1))
    assert sources(client, name) == PETS
    internal = ["--versioning", "internal", "--json"]
    cli("backfill", name, "--model", toy, "--dry-run", *internal)
    assert cli("backfill", name, "--model", toy, *internal)["written"] == 3
    assert (
        cli("index", f"{name}-new", jsonl(tmp_path / "in.jsonl", records(PETS)), "--model", toy, "--json")["written"]
        == 3
    )
    assert "cannot see" not in caplog.text

    index = SparseIndex.open(user("searcher"), name)
    assert [ids(hits) for hits in index.search_many(["cats", "dogs"], 1, mode="hybrid")] == [["1"], ["2"]]
    for command in (["status"], ["inspect"], ["explain", "cats", 1], ["dashboards", "-o", "objects.ndjson"]):
        cli(command[0], name, *command[1:])
    assert "lacks the permission indices:" in cli("remove", name, "--versioning", "internal", status=1)

    user("job")
    assert cli("remove", name, *internal)["written"] == 3
    assert (sources(client, name), client.indices.get(index=name)[name]["aliases"]) == (PETS, {})
