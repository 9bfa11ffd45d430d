"""Running the follower and the service for long: metrics, health, logs, delays and restarts."""

import json
import re
import threading
import time

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from splade_os import Report, SparseIndex, connect
from splade_os.cluster.local import is_taken
from splade_os.service.job_metrics import serving_metrics
from tests.support.indexes import eventually, owned_index, sources, spawn
from tests.support.jobs import backfilled, corpus, following, is_write
from tests.support.proxy import error, proxy
from tests.support.servers import free_port

pytestmark = pytest.mark.one_server


def metrics(port):
    families = text_string_to_metric_families(requests.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text)
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([each.name.removeprefix("splade_os_"), *each.labels.values()]): each.value for each in samples}


def health(port):
    return requests.get(f"http://127.0.0.1:{port}/health", timeout=30).status_code


def test_the_metrics_are_true_and_a_stall_fails_the_health_check(client, url, name, encoder, monkeypatch):
    monkeypatch.setattr("splade_os.service.job_metrics.STALLED_SECONDS", 2)
    monkeypatch.setattr("splade_os.index.write.lag._MEASURE_SECONDS", 0.1)
    owned_index(client, name, corpus(100), number_of_shards=2)
    is_down, report, port = threading.Event(), Report(), free_port()

    def intercept(request):
        return (
            error(429, "rejected_execution_exception") if is_down.is_set() and is_write(request) else request.forward()
        )

    def reaches(**wanted):
        eventually(lambda: all(metrics(port)[key.replace("__", " ")] == value for key, value in wanted.items()))

    with (
        proxy(url, intercept) as address,
        serving_metrics(report, "127.0.0.1", port),
        following(SparseIndex.prepare(connect(address), name, encoder, ["text"]), report=report),
    ):
        reaches(documents_total__written=100, encoded_documents_total=100, lag_documents=0, lag_seconds=0)
        time.sleep(2.5)
        assert health(port) == 200 and metrics(port)["encoding_rate"] > 0
        is_down.set()
        client.bulk(index=name, body=[line for n in range(30) for line in ({"index": {}}, {"text": f"cats {n}"})])
        eventually(lambda: health(port) == 503)
        stalled = metrics(port)
        assert stalled["lag_documents"] == 30 and stalled["lag_seconds"] > 2 and stalled["retries_total"] > 0
        client.index(index=name, body={"text": "dogs"})
        reaches(lag_documents=31)
        is_down.clear()
        reaches(documents_total__written=131, lag_documents=0, healthy=1)


@pytest.mark.parametrize("style", [[], ["--log-json", "--device", "cpu,cpu"]], ids=["stamped", "json from workers"])
def test_a_followers_log_has_no_text_and_no_secret(client, url, name, toy, style):
    documents = corpus(20) | {"bad": {"text": "cats", "n": "confidential"}}
    owned_index(client, name, documents, {"dynamic": False, "properties": {"text": {"type": "text"}}})
    client.indices.put_mapping(index=name, body={"properties": {"n": {"type": "long"}}})
    port, secret = free_port(), ["--user", "me", "--password", "hunter2"]
    with spawn(
        "backfill", name, "--follow", "--model", toy, "--url", url, "--metrics-port", port, *secret, *style
    ) as job:
        try:
            eventually(lambda: is_taken(port))
            wanted = {"documents_total written": 20, "documents_total failed": 1, "encoded_documents_total": 21}
            eventually(lambda: metrics(port).items() >= (wanted | {"lag_documents": 0, "healthy": 1}).items())
            assert [each.laddr.ip for each in psutil.Process(job.pid).net_connections() if each.status == "LISTEN"] == [
                "127.0.0.1"
            ]
        finally:
            job.terminate()
        log = job.communicate()[1]
    assert "failed to parse field [n]" in log and not re.search("confidential|hunter2|cats", log)
    if style:
        entries = [json.loads(line) for line in log.splitlines()]
        assert {each["level"] for each in entries} == {"INFO", "WARNING"} and any(
            e.get("written") == 20 for e in entries
        )
    else:
        assert all(re.match(r"20\d\d-\d\d-\d\dT[\d:.]+Z (INFO|WARNING) ", line) for line in log.splitlines())


def test_an_error_is_json_too(cli, name):
    assert json.loads(cli("backfill", name, "--log-json", status=1))["level"] == "ERROR"


def test_a_delay_leaves_recent_writes_alone(client, name, encoder):
    owned_index(client, name, corpus(3))
    index, _ = backfilled(client, name, encoder)
    with following(index, delay=2):
        written = client.index(index=name, id="hot", body={"text": "cats"})
        for _ in range(4):
            time.sleep(0.8)
            condition = {"if_seq_no": written["_seq_no"], "if_primary_term": written["_primary_term"]}
            written = client.index(index=name, id="hot", body={"text": "cats"}, **condition)
        since = time.monotonic()
        eventually(lambda: "splade" in client.get(index=name, id="hot")["_source"])
        assert time.monotonic() - since > 1.9


def test_a_restarted_follower_reads_only_what_is_new(client, name, encoder):
    owned_index(client, name, corpus(600), number_of_shards=2)
    index, _ = backfilled(client, name, encoder)
    client.update(index=name, id="1", body={"doc": {"text": "zebra"}})
    client.index(index=name, id="new", body={"text": "storm"})
    with following(SparseIndex.open(client, name), report=(report := Report())):
        eventually(lambda: report.written == 2)
    assert report.activity.scanned < 10 and index.is_current()

    # The copy of a mapping brings the checkpoint along, and it must not count there.
    mappings = client.indices.get_mapping(index=name)[name]["mappings"]
    owned_index(
        client,
        f"{name}-copy",
        sources(client, name) | {"2": {**sources(client, name)["2"], "text": "x"}},
        mappings,
        number_of_shards=2,
    )
    with following(SparseIndex.open(client, f"{name}-copy"), report=(report := Report())):
        eventually(lambda: report.written == 1)


def test_status_check_misses_no_stale_vector(cli, client, name, encoder, monkeypatch):
    monkeypatch.setattr("splade_os.index.status._SAMPLE", 5)
    owned_index(client, name, corpus(200))
    backfilled(client, name, encoder)
    cli("status", name, "--check")
    client.update(index=name, id="1", body={"doc": {"text": "zebra"}})
    assert "no current vector" in cli("status", name, "--check", status=1)
    cli("status", name, "--max-share", 0.005)
    client.index(index=name, id="new", body={"text": "storm"}, refresh=True)
    assert cli("status", name, "--max-share", 0.005, "--json", status=1)["documents"] == 201

    # A document that could not be written lies before the checkpoint, and is still found.
    client.indices.put_mapping(index=name, body={"dynamic": False})
    client.update(index=name, id="2", body={"doc": {"text": "bread", "late": "no number"}})
    client.indices.put_mapping(index=name, body={"properties": {"late": {"type": "long"}}})
    client.bulk(index=name, body=[line for _ in range(60) for line in ({"index": {}}, {"text": "cats"})])
    assert cli("backfill", name, "--json", status=1)["failed"] == 1
    cli("status", name, "--check", status=1)


def test_workers_share_a_port_and_their_metrics(client, url, name, encoder):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add([{"id": 1, "text": "cats"}])
    port = free_port()
    with spawn("serve", name, "--port", port, "--url", url, "--workers", 2, "--log-json") as service:
        try:
            eventually(lambda: is_taken(port) and health(port) == 200)
            body = (
                '{"documents": [{"text": "zebra", "price": 1.10, "splade": {"old": 1}}, {"n": 12345678901234567890.5}]}'
            )
            for _ in range(20):
                answer = requests.post(f"http://127.0.0.1:{port}/enrich", data=body, timeout=30)
            assert '"price":1.10' in answer.text and '{"n":12345678901234567890.5}' in answer.text
            for bad in ('{"documents": [1]}', '[{"text": "a"}', '{"text": "a"}', '{"documents": [{"a": "\\ud800"}]}'):
                assert requests.post(f"http://127.0.0.1:{port}/enrich", data=bad, timeout=30).status_code == 400
            long = {"documents": [{"text": "cats", "other": "x" * 2**21}]}
            assert requests.post(f"http://127.0.0.1:{port}/enrich", json=long, timeout=30).ok
            requests.get(f"http://127.0.0.1:{port}/private-text", timeout=30)
            counts = metrics(port)
            assert counts["request_seconds_count /enrich 200"] == 21 and "private" not in str(counts)
            assert sum("spawn_main" in str(each.cmdline()) for each in psutil.Process(service.pid).children()) == 2
        finally:
            service.terminate()
        assert [json.loads(line)["level"] for line in service.communicate()[1].splitlines()] == ["INFO"]
    client.index(index=name, id="2", body=answer.json()["documents"][0], refresh=True)
    assert index.is_current() and index.search("zebra")[0].id == "2"
