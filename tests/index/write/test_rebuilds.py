"""Building a new index from an old one, and swapping an alias to it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opensearchpy import helpers

from splade_os import SparseIndex, SpladeEncoder
from splade_os.errors import IndexStateError
from splade_os.index.mapping import catalog
from splade_os.index.search.plans import Plan
from tests.support import servers
from tests.support.indexes import eventually, ids, jsonl, owned_index, sources
from tests.support.jobs import assert_holds_exactly, backfilled, corpus, following, now_and_then_long, records

STRICT = {"dynamic": "strict", "properties": {"text": {"type": "text"}, "n": {"type": "long"}}}
DOCUMENTS = corpus(120)


@pytest.fixture
def old(client, name, encoder):
    owned_index(client, f"{name}-old", DOCUMENTS, number_of_shards=2)
    index, _ = backfilled(client, f"{name}-old", encoder)
    plans = [Plan(each, "splade", "expand", 0.2, 50, [("cats", 0.5)], 0.1) for each in (index.name, name)]
    catalog.update_meta(index.cluster, index.name, lambda meta: setattr(meta, "plans", plans))
    return index.name


def copy(client, old, new):
    """As `_reindex` does, which not every test server has."""
    helpers.reindex(client, old, new)
    client.indices.refresh(index=new)


def meta(client, name):
    return client.indices.get_mapping(index=name)[name]["mappings"]["_meta"]["splade_os"]


def test_only_new_and_changed_text_is_encoded(cli, client, name, old, encoder, encoded):
    documents = DOCUMENTS | {"0": {"text": "bread 7", "n": 0}, "new": {"text": "bread 8", "n": 1}}
    documents["other id"] = documents.pop("5")
    owned_index(client, f"{name}-new", documents, STRICT, number_of_shards=3)
    assert cli("backfill", f"{name}-new", "--from", old, "--dry-run", "--json")["to_encode"] == 2
    encoded.clear()
    report = cli("backfill", f"{name}-new", "--from", old, "--json")
    assert (report["written"], report["encoded"], sorted(encoded)) == (121, 2, ["bread 7", "bread 8"])
    assert_holds_exactly(client, f"{name}-new", documents, encoder)
    theirs, ours = meta(client, old), meta(client, f"{name}-new")
    assert (ours["fields"], ours["scales"]) == (theirs["fields"], theirs["scales"]) and ours["scales"]
    assert {plan["index"] for plan in ours["plans"]} == {name, f"{name}-new"}


@pytest.mark.one_server
def test_index_takes_passages_from_another_index(cli, client, name, encoder, other_toy, encoded, tmp_path):
    documents = corpus(60, now_and_then_long)
    old = SparseIndex.create(client, f"{name}-old", encoder, ["text"], passages=True)
    old.add(records(documents))
    longest = max(documents.values(), key=lambda source: len(source["text"]))
    longest["text"] = f"zebra {longest['text']}"
    file = jsonl(tmp_path / "a.jsonl", records(documents))
    encoded.clear()
    assert cli("index", name, file, "--from", old.name, "--json")["encoded"] == 1
    assert encoded == longest["text"].split("\n\n")[:1]
    assert_holds_exactly(client, name, documents, encoder, has_passages=True)
    assert "cannot serve" in cli("index", f"{name}-other", file, "--from", old.name, "--model", other_toy, status=1)

    renamed = {key: {"body": source["text"]} for key, source in documents.items()}
    owned_index(client, f"{name}-renamed", renamed)
    assert SparseIndex.prepare(client, f"{name}-renamed", encoder, ["body"]).backfill(source=name).encoded == 0


@pytest.mark.one_server
def test_a_source_that_is_deleted_or_of_another_model(client, name, old, other_toy, caplog):
    owned_index(client, name, {})
    with pytest.raises(IndexStateError, match="cannot serve"):
        SparseIndex.prepare(client, name, SpladeEncoder.from_pretrained(other_toy), ["text"]).backfill(source=old)
    source = SparseIndex.open(client, old)
    index = SparseIndex.like(source, name)
    with following(index, source=source):
        eventually(lambda: "_meta" in client.indices.get_mapping(index=name)[name]["mappings"])
        client.indices.delete(index=old)
        client.index(index=name, id="1", body=DOCUMENTS["1"])
        eventually(lambda: "splade" in sources(client, name)["1"])
    assert "every text is encoded from now on" in caplog.text


@pytest.mark.one_server
def test_a_template_gives_future_indexes_the_field(cli, client, name, old, encoded):
    cli("template", old, "--install", name)
    body = {"index_patterns": [f"{name}-new"], "composed_of": [name], "template": {"mappings": STRICT}}
    client.indices.put_index_template(name=name, body=body)
    try:
        copy(client, old, f"{name}-new")
    finally:
        client.indices.delete_index_template(name=name)
        client.cluster.delete_component_template(name=name)
    new, before = SparseIndex.open(client, f"{name}-new"), SparseIndex.open(client, old)
    assert new.is_current() and encoded == []
    assert new.search("cats", 1, exact=True)[0].score == before.search("cats", 1, exact=True)[0].score


@pytest.mark.parametrize("dynamic", [True, False])
def test_values_without_their_mapping_are_recognised(cli, client, name, old, caplog, quick_rereads, dynamic):
    owned_index(client, f"{name}-new", {}, STRICT | {"dynamic": dynamic})
    copy(client, old, f"{name}-new")
    remedy = f"splade-os backfill {name}-new --from OLD"
    for command in (["backfill"], ["backfill", "--from", old], ["status"]):
        assert remedy in cli(*command, f"{name}-new", status=1)

    client.indices.put_alias(index=old, name=name)
    with following(SparseIndex.open(client, name)) as follower:
        eventually(lambda: "checkpoints" in meta(client, old))
        client.index(index=old, id="first", body={"text": "zebra"})
        eventually(lambda: "splade" in sources(client, old)["first"])
        swap(client, name, old, f"{name}-new")
        eventually(lambda: remedy in caplog.text)
        swap(client, name, f"{name}-new", old)
        client.index(index=old, id="late", body={"text": "zebra"})
        eventually(lambda: "splade" in sources(client, old)["late"] or follower.done())


def swap(client, alias, old, new):
    actions = [{"remove": {"index": old, "alias": alias}}, {"add": {"index": new, "alias": alias}}]
    client.indices.update_aliases(body={"actions": actions})


def test_rebuilds_under_a_live_searcher_and_a_follower(cli, client, url, name, old, encoded, quick_rereads):
    client.indices.put_alias(index=old, name=name)
    searcher, stop = SparseIndex.open(client, name), threading.Event()

    def search():
        seen = set()
        while not stop.wait(0.01):
            hits = searcher.search("cats dogs", mode="hybrid" if len(seen) % 2 else "sparse")
            assert len(hits) == 10
            seen.add(hits[0].index)
        return seen

    def replace(before, after, word):
        swap(client, name, before, after)
        client.indices.delete(index=before)
        client.index(index=name, id=word, body={"text": word})
        eventually(lambda: word in ids(searcher.search({word: 1}, filter={"ids": {"values": [word]}})))

    with following(SparseIndex.open(client, name)), ThreadPoolExecutor() as pool:
        searching = pool.submit(search)
        try:
            owned_index(client, f"{name}-reindexed", {}, STRICT)
            cli("backfill", f"{name}-reindexed", "--from", name)
            if "reindex" in servers.modules(url):
                client.reindex(body={"source": {"index": name}, "dest": {"index": f"{name}-reindexed"}}, refresh=True)
            else:
                copy(client, name, f"{name}-reindexed")
            replace(old, f"{name}-reindexed", "zebra")

            owned_index(client, f"{name}-reloaded", DOCUMENTS, STRICT)
            assert cli("backfill", f"{name}-reloaded", "--from", name, "--json")["encoded"] == 0
            replace(f"{name}-reindexed", f"{name}-reloaded", "storm")
        finally:
            stop.set()
    assert searching.result() == {old, f"{name}-reindexed", f"{name}-reloaded"}
    assert encoded == ["zebra", "storm"]
    assert searcher.snapshot.plans["expand"][0].window == 50


@pytest.mark.one_server
def test_a_dry_run_says_what_changes_for_the_owner(cli, client, name, toy):
    owned_index(client, name, DOCUMENTS)
    estimate = cli("backfill", name, "--model", toy, "--dry-run", "--json")
    printed = cli("backfill", name, "--model", toy, "--dry-run")
    assert all(phrase in printed for phrase in ("24 hits", "_reindex", '["s*"]', "if_seq_no", "--delay"))
    cli("backfill", name, "--model", toy)
    sizes = [len(str(source).replace(": ", ":").replace(", ", ",")) for source in sources(client, name).values()]
    assert estimate["hit_bytes"]["with_vectors"] == pytest.approx(sum(sizes) / len(sizes), rel=0.05)
