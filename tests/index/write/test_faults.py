"""The bulk writer and the scan under faults, kills and a busy owner."""

import json
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from opensearchpy import NotFoundError

from splade_os import SparseIndex, connect
from splade_os.cluster.cluster import Cluster
from splade_os.errors import ClusterError
from splade_os.formats.outcomes import Report
from splade_os.index.mapping.schema import has_stamp
from tests.support import servers
from tests.support.indexes import eventually, jsonl, owned_index, sources, spawn
from tests.support.jobs import assert_holds_exactly, corpus, now_and_then_long, records, sentence
from tests.support.proxy import RESET, error, proxy


class Faults:
    """Fails a fifth of all requests, some of them after the node has carried them out."""

    KINDS = (429, 502, 503, 504, "items", "reset", "reset_after", "timeout", 413)

    def __init__(self):
        self.rng = random.Random(1)
        self.seen = Counter()

    def __call__(self, request):
        if self.rng.random() >= 0.2:
            return request.forward()
        kind = self.KINDS[self.seen.total() % len(self.KINDS)]
        if kind in ("items", 413) and "_bulk" not in request.path:
            return error(429, "rejected_execution_exception")
        self.seen[kind] += 1
        if kind == "items":
            return self.reject_every_other_item(request)
        if kind in ("reset_after", "timeout", 504):
            request.forward()
        time.sleep(2.2 if kind == "timeout" else 0)
        return (kind, b"<html>no</html>") if isinstance(kind, int) else RESET

    def reject_every_other_item(self, request):
        lines = request.body.splitlines(keepends=True)
        pairs = [lines[i] + lines[i + 1] for i in range(0, len(lines), 2)]
        request.body = b"".join(pairs[::2])
        status, body = request.forward()
        if status != 200:
            return status, body
        taken = iter(json.loads(body)["items"])
        rejected = {"index": {"status": 429, "error": {"type": "rejected_execution_exception"}}}
        return 200, json.dumps({"items": [rejected if i % 2 else next(taken) for i in range(len(pairs))]}).encode()


@pytest.mark.one_server
def test_a_refresh_that_meets_a_closing_index_is_tried_again(client, url, name):
    owned_index(client, name, {})
    failure = {"shard": 0, "status": "BAD_REQUEST", "reason": {"type": "index_closed_exception", "reason": "closed"}}
    answers = [(400, json.dumps({"_shards": {"total": 1, "failed": 1, "failures": [failure]}}).encode())]
    with proxy(url, lambda request: answers.pop() if answers else request.forward()) as address:
        Cluster(connect(address)).refresh(name)
    assert not answers


@pytest.mark.one_server
@pytest.mark.parametrize("passages", [False, True])
def test_a_fifth_of_all_requests_fail(client, url, name, encoder, small_batches, passages):
    documents, faults = corpus(1500, now_and_then_long), Faults()
    owned_index(client, f"{name}-owned", documents, number_of_shards=2)
    with proxy(url, faults) as address:
        flaky = connect(address, timeout=2)
        added = SparseIndex.create(flaky, name, encoder, ["text"], passages=passages).add(records(documents))
        filled = SparseIndex.create(flaky, f"{name}-owned", encoder, ["text"], passages=passages).backfill()
    assert faults.seen.keys() == set(Faults.KINDS)
    for report, index in ((added, name), (filled, f"{name}-owned")):
        assert (report.read, report.written) == (1500, 1500)
        assert_holds_exactly(client, index, documents, encoder, passages)


@pytest.mark.long
@pytest.mark.server
def test_a_node_restart(encoder, small_batches):
    documents, reports = corpus(2000), [Report(), Report()]
    with servers.local_node() as node, proxy(node.url, Faults()) as address, ThreadPoolExecutor() as pool:
        client, flaky = connect(node.url), connect(address, timeout=2)
        owned_index(client, "owned", documents, number_of_shards=2)
        added, filled = (SparseIndex.create(flaky, name, encoder, ["text"]) for name in ("new", "owned"))
        jobs = [
            pool.submit(added.add, records(documents), report=reports[0], rate=120),
            pool.submit(filled.backfill, report=reports[1], rate=120),
        ]
        eventually(lambda: all(report.written for report in reports))
        node.stop()
        assert all(report.written < 2000 for report in reports)
        node.start()
        for job, index in zip(jobs, ("new", "owned"), strict=True):
            assert (job.result().read, job.result().written) == (2000, 2000)
            assert_holds_exactly(client, index, documents, encoder)


def write_until(stop, client, name, documents):
    """An owner who versions even ids externally. Any refused write fails the test."""
    rng, versions = random.Random(2), Counter()
    while not stop.wait(0.005):
        key, action = str(rng.randrange(21_000)), rng.random()
        versions[key] += 1
        external = {"version": 1 + versions[key], "version_type": "external"} if int(key) % 2 == 0 else {}
        if action < 0.25 and key in documents:
            client.delete(index=name, id=key, **external)
            del documents[key]
        elif action < 0.6 and key in documents and not external:
            change = rng.choice([{"text": sentence(rng)}, {"n": -1}])
            client.update(index=name, id=key, body={"doc": change}, retry_on_conflict=3)
            documents[key] |= change
        else:
            documents[key] = {"text": sentence(rng), "n": 0}
            client.index(index=name, id=key, body=documents[key], **external)
    return versions.total()


@pytest.mark.long
@pytest.mark.needs("ingest-common")
def test_a_backfill_killed_five_times_beside_a_writer(cli, client, url, name, toy, encoder):
    documents, stop, rng = corpus(20_000), threading.Event(), random.Random(3)
    owned_index(client, name, documents, number_of_shards=3)
    with ThreadPoolExecutor() as pool:
        writes = pool.submit(write_until, stop, client, name, documents)
        try:
            for _ in range(5):
                goal = Cluster(client).count(name, has_stamp("splade")) + rng.randint(200, 1500)
                with spawn("backfill", name, "--model", toy, "--url", url, "--rate", 600) as job:
                    eventually(lambda goal=goal: Cluster(client).count(name, has_stamp("splade")) > goal)
                    time.sleep(rng.random() / 2)
                    assert job.poll() is None
                    job.kill()
            cli("backfill", name)
        finally:
            stop.set()
        assert writes.result() > 200
    cli("backfill", name)
    assert_holds_exactly(client, name, documents, encoder)


@pytest.mark.one_server
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_job_reports_true_counts(client, url, name, toy, tmp_path, number):
    source = jsonl(tmp_path / "in.jsonl", records(corpus(5000)))
    job = spawn("index", name, source, "--model", toy, "--url", url, "--rate", 300, "--json")
    eventually(lambda: client.indices.exists(index=name) and client.count(index=name, ignore=503).get("count"))
    job.send_signal(number)
    output, errors = job.communicate()
    assert (job.returncode, "Traceback" in errors) == (128 + number, False)
    assert json.loads(output)["read"] == json.loads(output)["written"] == len(sources(client, name)) < 5000


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, b"Unauthorized"), "credentials"),
        (error(403, "security_exception", "no permissions for [indices:data/write/bulk]"), "denied"),
        (error(429, "cluster_block_exception", "disk usage exceeded flood-stage watermark"), "Free disk space"),
    ],
)
def test_a_hopeless_job_stops_at_once(url, name, encoder, answer, cause):
    bulks, report = [], Report()
    with proxy(url, lambda r: bulks.append(1) or answer if "_bulk" in r.path else r.forward()) as address:
        index = SparseIndex.create(connect(address), name, encoder, ["text"])
        with pytest.raises(ClusterError, match=cause):
            index.add(records(corpus(5000)), report=report)
    assert len(bulks) <= 2
    assert 0 < report.failed == report.read < 5000


@pytest.mark.parametrize(("errors", "written"), [(1, 1), (99, 0)])
def test_a_server_error_on_an_item_is_tried_again_but_not_for_ever(url, name, encoder, errors, written):
    broken = 200, json.dumps({"items": [{"index": {"status": 500, "error": {"type": "engine_exception"}}}]}).encode()
    answers = [broken] * errors
    with proxy(url, lambda r: answers.pop() if answers and "_bulk" in r.path else r.forward()) as address:
        report = SparseIndex.create(connect(address), name, encoder, ["text"]).add(records(corpus(1)))
    assert (report.read, report.written) == (1, written)


def test_a_real_flood_stage_block(client, name, encoder):
    index = SparseIndex.create(client, name, encoder, ["text"])
    client.indices.put_settings(index=name, body={"blocks.read_only_allow_delete": True})
    with pytest.raises(ClusterError, match="Free disk space"):
        index.add(records(corpus(10)))


def test_the_high_watermark_is_respected(client, url, name, encoder):
    def nearly_full(request):
        status, body = request.forward()
        if "_cluster/settings" in request.path:
            body = body.replace(b'threshold_enabled":"false"', b'threshold_enabled":"true"')
        if "stats/fs" in request.path:
            stats = json.loads(body)
            for node in stats["nodes"].values():
                node["fs"]["data"][0] |= {"total_in_bytes": 10**9, "available_in_bytes": 10**8 + 1000}
            body = json.dumps(stats).encode()
        return status, body

    owned_index(client, name, corpus(100))
    with proxy(url, nearly_full) as address, pytest.raises(ClusterError, match="high disk watermark"):
        SparseIndex.create(connect(address), name, encoder, ["text"]).backfill()
    assert sources(client, name) == corpus(100)


@pytest.mark.one_server
def test_requests_stay_small_and_only_an_oversized_document_fails(client, url, name, encoder):
    sizes = []

    def limited(request):
        sizes.append(len(request.body))
        return (413, b"") if len(request.body) > 2**21 else request.forward()

    documents = [{"id": i, "text": "cats", "padding": " " * (2**21 if i == 7 else 2**19)} for i in range(60)]
    with proxy(url, limited) as address:
        report = SparseIndex.create(connect(address), name, encoder, ["text"]).add(documents)
    assert (report.written, [failure.record["id"] for failure in report.failures]) == (59, [7])
    assert 2**21 < max(sizes) < 10 * 2**20
    with pytest.raises(NotFoundError):
        client.get(index=name, id="7")


@pytest.mark.one_server
def test_few_requests_are_in_flight(url, name, encoder, small_batches):
    active, peaks = [], []

    def watch(request):
        if "_bulk" not in request.path:
            return request.forward()
        active.append(1)
        peaks.append(len(active))
        answer = request.forward()
        active.pop()
        return answer

    with proxy(url, watch) as address:
        SparseIndex.create(connect(address), name, encoder, ["text"]).add(records(corpus(1000)))
    assert max(peaks) <= 2
