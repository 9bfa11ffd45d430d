"""Two jobs and a busy owner on three nodes with replicas, through kills, a freeze and a relocation.

The second job writes passages.
"""

import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from opensearchpy import ConflictError, NotFoundError, TransportError

from splade_os import SparseIndex, SpladeEncoder, connect
from tests.support import servers
from tests.support.indexes import eventually, owned_index, spawn
from tests.support.jobs import assert_has_vectors, corpus, is_write, now_and_then_long
from tests.support.proxy import proxy

NAME, SIZE, SHARDS = "live", 3000, 3
FREEZE_SECONDS = float(os.environ.get("SPLADE_OS_TEST_FREEZE_SECONDS", 8))


class Owner:
    """Keeps its own record of every document. An id's versions are internal, external, or always the same."""

    def __init__(self, client):
        self.client, self.rng, self.lock = client, random.Random(13), threading.Lock()
        self.documents, self.writes = corpus(SIZE, now_and_then_long), 0
        self.versions = dict.fromkeys(self.documents, 1)

    def run(self, stop):
        while not stop.wait(0.01):
            key = str(self.rng.randrange(SIZE + 300))
            is_delete, keeps_text = self.rng.random() < 0.2, self.rng.random() < 0.5
            text = self.documents.get(key, {}).get("text") if keeps_text else None
            self.write(key, None if is_delete else {"text": text or now_and_then_long(self.rng), "n": -self.writes})

    def write(self, key, source):
        with self.lock:
            kind = ("internal", "external", "external_gte")[int(key) % 3]
            self.versions[key] = self.versions.get(key, 1) + (kind == "external")
            self._send(key, source, {} if kind == "internal" else {"version": self.versions[key], "version_type": kind})
            self.documents.pop(key, None)
            self.documents |= {key: source} if source else {}
            self.writes += 1

    def _send(self, key, source, version):
        for _ in range(200):
            try:
                return self._send_once(key, source, version)
            except TransportError:
                time.sleep(0.2)
        raise AssertionError("the cluster did not recover")

    def _send_once(self, key, source, version):
        try:
            with suppress(NotFoundError):
                body = {"body": source} if source else {}
                (self.client.index if source else self.client.delete)(index=NAME, id=key, **body, **version)
        except ConflictError:
            # Only this very write may have taken the version: a node sends it again when the primary dies.
            stored = self.client.get(index=NAME, id=key, ignore=404).get("_source", {})
            assert stored.get("n") == (source or {}).get("n"), f"the version of {key} was raised"


def copies(client, shard):
    """Each started copy of a shard: its node's name, and its documents by id."""
    found = client.search_shards(index=NAME)
    for copy in found["shards"][shard]:
        body = {"size": 10_000, "version": True}
        hits = client.search(index=NAME, body=body, preference=f"_shards:{shard}|_only_nodes:{copy['node']}")["hits"]
        yield found["nodes"][copy["node"]]["name"], {hit["_id"]: hit for hit in hits["hits"]}


def settle(client):
    health = {"wait_for_nodes": "3", "wait_for_status": "green", "wait_for_no_relocating_shards": "true"}
    assert not client.cluster.health(**health, timeout="120s", request_timeout=130)["timed_out"]


def relocate_a_primary(client, nodes):
    found = client.search_shards(index=NAME)
    holders = [found["nodes"][copy["node"]]["name"] for copy in sorted(found["shards"][0], key=lambda c: -c["primary"])]
    free = next(node.name for node in nodes if node.name not in holders)
    client.cluster.reroute(
        body={"commands": [{"move": {"index": NAME, "shard": 0, "from_node": holders[0], "to_node": free}}]}
    )
    settle(client)


@pytest.mark.long
@pytest.mark.server
def test_every_copy_ends_as_the_owner_wrote_it(toy, other_toy):
    encoders = {"first": SpladeEncoder.from_pretrained(toy), "second": SpladeEncoder.from_pretrained(other_toy)}
    is_armed, held, stop = threading.Event(), [], threading.Event()

    def freeze_on_a_write(request):
        if is_write(request) and is_armed.is_set():
            is_armed.clear()
            os.kill(nodes[1].pid, signal.SIGSTOP)
            held.append(request)
        return request.forward()

    with (
        servers.local_cluster() as nodes,
        proxy(nodes[1].url, freeze_on_a_write) as second,
        ThreadPoolExecutor() as pool,
    ):
        # The owner's node is never stopped, so none of its own writes can arrive late.
        client = connect(nodes[0].url, timeout=120)
        owner = Owner(client)
        owned_index(client, NAME, owner.documents, number_of_shards=SHARDS, number_of_replicas=1, gc_deletes="1s")
        settle(client)
        indexes = [
            SparseIndex.create(client, NAME, each, ["text"], field=field, passages=field == "second")
            for field, each in encoders.items()
        ]

        def start(field):
            urls = ",".join([nodes[0].url, second, nodes[2].url])
            return spawn("backfill", NAME, "--field", field, "--follow", "--url", urls, "--rate", 40, "--timeout", 5)

        jobs, writing = {field: start(field) for field in encoders}, pool.submit(owner.run, stop)
        try:
            is_armed.set()
            eventually(lambda: held)
            # The documents that the frozen node is about to write are deleted, and the deletes forgotten.
            frozen = [line.split(b'"')[5].decode() for line in held[0].body.splitlines()[::2]]
            for key in frozen:
                owner.write(key, None)
            time.sleep(FREEZE_SECONDS)
            client.indices.refresh(index=NAME)
            os.kill(nodes[1].pid, signal.SIGCONT)
            settle(client)

            jobs["first"].kill()
            jobs["first"].communicate()
            jobs["first"] = start("first")
            nodes[2].kill()
            nodes[2].start()
            settle(client)
            relocate_a_primary(client, nodes)
            assert [job.poll() for job in jobs.values()] == [None, None]
        finally:
            stop.set()
            os.kill(nodes[1].pid, signal.SIGCONT)
            for job in jobs.values():
                job.terminate()
                print(*job.communicate())
        writing.result()
        assert owner.writes > 300
        assert all(index.status()[0].current for index in indexes)
        assert [index.backfill().failed for index in indexes] == [0, 0]

        stored = {}
        for shard in range(SHARDS):
            (_, one), (_, other) = copies(client, shard)
            assert one == other
            stored |= one
        assert client.indices.get(index=NAME)[NAME]["aliases"] == {}
    assert {key: {own: hit["_source"][own] for own in ("text", "n")} for key, hit in stored.items()} == owner.documents
    versioned = [key for key in stored if int(key) % 3]
    assert [stored[key]["_version"] for key in versioned] == [owner.versions[key] for key in versioned]
    for field, encoder in encoders.items():
        assert_has_vectors([hit["_source"] for hit in stored.values()], encoder, field, has_passages=field == "second")
