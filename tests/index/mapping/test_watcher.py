"""An open index says so when its name loses its vectors, and recovers. The async client does the same."""

import asyncio
import time

import pytest
from opensearchpy import AsyncOpenSearch

from splade_os import AsyncSparseIndex, SparseIndex, SpladeEncoder, connect
from splade_os.errors import SpladeError
from tests.support.indexes import ids, owned_index
from tests.support.jobs import PETS, backfilled
from tests.support.proxy import RESET, error, proxy


@pytest.fixture(params=["sync", "async"])
def open_index(request):
    """Gives a function from a text to the id of its best hit."""
    clients = []

    def opened(url, name):
        if request.param == "sync":
            index = SparseIndex.open(connect(url), name)
            return lambda text: ids(index.search(text, 1))
        clients.append(AsyncOpenSearch(url))
        index = runner.run(AsyncSparseIndex.open(clients[-1], name))
        return lambda text: ids(runner.run(index.search(text, 1)))

    with asyncio.Runner() as runner:
        yield opened
        for client in clients:
            runner.run(client.close())


@pytest.fixture
def move(client, name, encoder):
    """`name` is an alias of an index with vectors. The function moves it to a new index with this mapping."""
    owned_index(client, f"{name}-a", PETS)
    client.indices.put_alias(index=f"{name}-a", name=name)
    backfilled(client, name, encoder)

    def to_new_index(mapping=None, keep_old=False):
        owned_index(client, f"{name}-b", {"new": {"text": "river"}}, mapping)
        actions = [{"add": {"index": f"{name}-b", "alias": name}}, {"remove": {"index": f"{name}-a", "alias": name}}]
        client.indices.update_aliases(body={"actions": actions[: 1 if keep_old else 2]})

    return to_new_index


@pytest.mark.one_server
@pytest.mark.parametrize("copied", [(), ("properties",), ("properties", "_meta")], ids=str)
def test_an_alias_that_moves_to_an_index_without_vectors(client, url, name, encoder, open_index, move, copied):
    search = open_index(url, name)
    assert search("cats") == ["1"]
    mapping = client.indices.get_mapping(index=name)[f"{name}-a"]["mappings"]
    move({key: mapping[key] for key in copied})
    time.sleep(1.1)
    for _ in range(2):
        with pytest.raises(SpladeError, match="backfill"):
            search("river")
    backfilled(client, name, encoder)
    time.sleep(1.1)
    assert search("river") == ["new"]


def test_an_alias_that_moves_to_another_model(client, url, name, other_toy, open_index, move, quick_rereads):
    search = open_index(url, name)
    move()
    backfilled(client, name, SpladeEncoder.from_pretrained(other_toy))
    assert search("river") == ["new"]


def test_an_index_that_is_made_again_under_its_name(client, url, name, encoder, open_index, quick_rereads):
    owned_index(client, name, PETS)
    backfilled(client, name, encoder)
    search, mapping = open_index(url, name), client.indices.get_mapping(index=name)[name]["mappings"]
    assert search("cats") == ["1"]
    for kept in (None, mapping):
        client.indices.delete(index=name)
        owned_index(client, name, PETS, kept)
        with pytest.raises(SpladeError, match="backfill"):
            search("cats")


def test_only_some_indexes_have_the_field(cli, url, name, open_index, move, quick_rereads, caplog):
    search = open_index(url, name)
    move(keep_old=True)
    assert search("cats") == search("cats") == ["1"]
    assert caplog.text.count(f"cannot find the documents of {name}-b") == 1
    assert f"cannot find the documents of {name}-b" in cli("search", name, "cats")


@pytest.mark.parametrize("answer", [error(503, "unavailable"), error(500, "exception"), (200, b"<html>"), RESET])
def test_a_reread_that_fails_does_not_fail_the_search(url, name, open_index, move, quick_rereads, answer):
    is_down = []
    with proxy(url, lambda request: answer if is_down and "_mapping" in request.path else request.forward()) as address:
        search = open_index(address, name)
        is_down.append(True)
        assert search("cats") == ["1"]
