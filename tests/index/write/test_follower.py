"""`backfill --follow` through restores, switches, closed indexes and write blocks."""

import time
from contextlib import contextmanager

import pytest

from splade_os import SparseIndex, SpladeEncoder, connect
from splade_os.formats.outcomes import Report
from tests.support.indexes import eventually, owned_index, sources, spawn
from tests.support.jobs import PETS, backfilled, before_write, corpus, following
from tests.support.proxy import proxy


def has_vector(client, name, key, field="splade"):
    return field in client.get(index=name, id=key, ignore=[400, 404, 503]).get("_source", {})


@contextmanager
def snapshot_of(client, name):
    """Yields a function that restores the index in place."""

    def restore():
        client.indices.close(index=name)
        client.snapshot.restore(repository=name, snapshot="one", body={"indices": name}, wait_for_completion=True)

    client.snapshot.create_repository(repository=name, body={"type": "fs", "settings": {"location": name}})
    client.snapshot.create(repository=name, snapshot="one", body={"indices": name}, wait_for_completion=True)
    yield restore
    client.snapshot.delete_repository(repository=name)


@pytest.mark.parametrize("new", [5, 80], ids=["fewer writes than were undone", "more"])
def test_a_restore_in_place(client, url, name, encoder, new):
    """The follower does not see the index between the restore and the owner's writes."""
    owned_index(client, name, PETS)
    backfilled(client, name, encoder)
    pending = []

    def intercept(request):
        while pending and "_stats" in request.path:
            pending.pop()()
        return request.forward()

    def write(prefix, count):
        client.bulk(
            index=name, body=[line for n in range(count) for line in ({"index": {"_id": f"{prefix}{n}"}}, PETS["1"])]
        )

    with snapshot_of(client, name) as restore, proxy(url, intercept) as address:
        with following(SparseIndex.open(connect(address), name)):
            write("undone", 20)
            eventually(lambda: has_vector(client, name, "undone19"))
            time.sleep(1)
            pending.append(lambda: (restore(), write("new", new)))
            eventually(lambda: not pending and has_vector(client, name, f"new{new - 1}"), 20)
    assert [key for key, source in sources(client, name).items() if "splade" not in source] == []


def test_a_restore_to_before_the_field_was_mapped(client, url, name, encoder):
    owned_index(client, name, PETS)
    with snapshot_of(client, name) as restore, proxy(url, before_write(restore)) as address:
        with following(SparseIndex.create(connect(address), name, encoder, ["text"]), concurrency=1):
            eventually(lambda: has_vector(client, name, "3"), 20)
    assert client.indices.get_mapping(index=name)[name]["mappings"]["properties"]["splade"] == {"type": "rank_features"}


@pytest.mark.parametrize("opened", ["open", "create", "named"])
def test_a_follower_that_named_no_field_follows_a_switch(client, name, encoder, other_toy, quick_rereads, opened):
    owned_index(client, name, PETS)
    backfilled(client, name, encoder)
    new = SparseIndex.create(client, name, SpladeEncoder.from_pretrained(other_toy), ["text"], field="next")
    new.backfill()
    index = SparseIndex.open(client, name, field="splade" if opened == "named" else None)
    with following(SparseIndex.create(client, name, encoder, ["text"]) if opened == "create" else index):
        client.index(index=name, id="before", body={"text": "bank"})
        eventually(lambda: has_vector(client, name, "before"))
        new.make_default(force=True)
        time.sleep(1)
        client.index(index=name, id="after", body={"text": "river"})
        eventually(lambda: has_vector(client, name, "after", "splade" if opened == "named" else "next"), 10)
    assert (
        has_vector(client, name, "before", "next") == has_vector(client, name, "after", "next") == (opened != "named")
    )


@pytest.mark.one_server
def test_the_command_follows_a_switch_and_outlives_the_old_field(cli, client, url, name, toy, other_toy, quick_rereads):
    owned_index(client, name, PETS)
    with spawn("backfill", name, "--model", toy, "--follow", "--url", url) as follower:
        try:
            eventually(lambda: has_vector(client, name, "3"))
            cli("backfill", name, "--field", "next", "--model", other_toy)
            cli("switch", name, "next")
            cli("remove", name, "--field", "splade")
            client.index(index=name, id="after", body={"text": "river"})
            eventually(lambda: has_vector(client, name, "after", "next"), 20)
        finally:
            follower.terminate()


@pytest.mark.parametrize("patience", [15, 0.1], ids=["briefly", "for long"])
@pytest.mark.parametrize("moment", ["idle", "writing"])
def test_a_closed_index_is_waited_for(client, url, name, encoder, monkeypatch, patience, moment):
    monkeypatch.setattr("splade_os.cluster.failures.Backoff._CLOSED_SECONDS", patience, raising=False)
    monkeypatch.setattr("splade_os.cluster.failures.Backoff._QUICK_TRIES", 2)
    monkeypatch.setattr("splade_os.index.mapping.snapshot.REREAD_SECONDS", 1)
    owned_index(client, name, PETS)
    closed, report = [], Report()

    def close():
        closed.append(client.indices.close(index=name))

    with proxy(url, before_write(close if moment == "writing" else list)) as address:
        with following(SparseIndex.create(connect(address), name, encoder, ["text"]), report=report, concurrency=1):
            if moment == "idle":
                eventually(lambda: report.written == 3)
                close()
            eventually(lambda: closed)
            time.sleep(2)
            client.indices.open(index=name)
            client.index(index=name, id="after", body={"text": "river"})
            eventually(lambda: report.written == 4, 20)
    assert report.failed == 0


@pytest.mark.parametrize("fate", ["blocks.write", "blocks.read_only", "closed", "deleted"])
def test_an_old_index_behind_the_alias_is_passed_over(client, url, name, encoder, caplog, monkeypatch, fate):
    monkeypatch.setattr("splade_os.cluster.failures.Backoff._CLOSED_SECONDS", 0.1, raising=False)
    monkeypatch.setattr("splade_os.cluster.failures.Backoff._QUICK_TRIES", 2)
    old, new, report = f"{name}-1", f"{name}-2", Report()
    owned_index(client, old, corpus(30))
    owned_index(client, new, PETS)
    client.indices.put_alias(index=f"{name}-*", name=name)

    def retire():
        if fate.startswith("blocks"):
            client.indices.put_settings(index=old, body={fate: True})
        else:
            (client.indices.close if fate == "closed" else client.indices.delete)(index=old)

    try:
        with proxy(url, before_write(retire)) as address:
            with following(SparseIndex.create(connect(address), name, encoder, ["text"]), report=report, concurrency=1):
                eventually(lambda: has_vector(client, new, "3"), 20)
        assert (report.failed, old in caplog.text) == (0, True)
        client.index(index=new, id="after", body={"text": "river"})
        with spawn("backfill", name, "--follow", "--url", url) as restarted:
            try:
                eventually(lambda: has_vector(client, new, "after"), 20)
                if fate == "blocks.write":
                    client.indices.put_settings(index=old, body={fate: None})
                    eventually(lambda: has_vector(client, old, "29"), 20)
            finally:
                restarted.terminate()
    finally:
        client.indices.put_settings(index=old, body={"index.blocks.read_only": False}, ignore=[400, 404])


def test_a_follower_with_nothing_writable_does_not_start(cli, client, name, toy):
    owned_index(client, name, PETS)
    client.indices.put_settings(index=name, body={"blocks.write": True})
    assert "write block" in cli("backfill", name, "--model", toy, "--follow", status=1)
