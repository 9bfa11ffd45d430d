"""Slices, several processes, Ray, and an `encode` that resumes."""

import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splade_os import SparseIndex, SpladeEncoder, connect
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.slices import Slice
from splade_os.workers.ray_cluster import _workers
from tests.support import toys
from tests.support.indexes import eventually, jsonl, own_fields, owned_index, read_jsonl, sources, spawn
from tests.support.isolation import forwarding, isolated
from tests.support.proxy import RESET, proxy
from tests.support.servers import free_port
from tests.support.shared import ROOT


def corpus(count, repeats=0):
    rng = random.Random(0)
    keys = [*range(count), *rng.choices(range(count), k=repeats)]
    return [{"id": f"d{key}", "text": " ".join(rng.sample(toys.WORDS, 6)), "n": n} for n, key in enumerate(keys)]


def assert_holds(client, name, records, encoder):
    last = {record["id"]: record for record in records}
    stored = sources(client, name)
    assert {key: {"id": key, **own_fields(source)} for key, source in stored.items()} == last
    for key, vector in zip(last, encoder.encode_documents(record["text"] for record in last.values()), strict=True):
        assert stored[key]["splade"] == pytest.approx({t.replace(".", "%2E"): w for t, w in vector.items()}, abs=1e-3)


def totals(jobs):
    results = [job.communicate(timeout=120) for job in jobs]
    assert [job.returncode for job in jobs] == [0] * len(jobs), results
    return sum((Counter(json.loads(output)) for output, _ in results), Counter())


@given(st.text(), st.integers(1, 12), st.integers(1, 12), st.randoms())
def test_every_id_is_in_one_part_whatever_the_gpus_and_shards(key, count, shards, rng):
    for first in (0, 1):
        slices = [Slice.parse(f"{at}/{count}") for at in range(first, first + count)]
        parts = [part for each in slices for part in each.split(rng.randint(1, 4))]
        assert sum(part.holds(key) for part in parts) == 1
        shard = rng.randrange(shards)
        assert sum(shard in own and rest.holds(key) for own, rest in (p.of_shards(shards) for p in parts)) == 1


@pytest.mark.parametrize("text", ["5/4", "1/0", "-1/4", "2", "a/b"])
def test_a_bad_slice_is_refused(cli, text):
    assert "A slice is I/N" in cli("encode", "in.jsonl", "-o", "out.jsonl", "--slice", text, status=1)


@pytest.mark.one_server
def test_four_slices_started_at_once_on_a_new_index(url, client, name, toy, encoder, tmp_path):
    file = jsonl(tmp_path / "in.jsonl", records := corpus(600, repeats=200))
    common = ["--model", toy, "--url", url, "--json"]
    counts = totals([spawn("index", name, file, "--slice", f"{at}/4", *common) for at in range(4)])
    assert counts == {"read": 800, "written": 800, "encoded": 800}
    assert_holds(client, name, records, encoder)


@pytest.mark.one_server
def test_slices_of_a_backfill(cli, client, name, toy, encoder, encoded):
    records = corpus(300)
    owned_index(client, name, {r["id"]: {"text": r["text"], "n": r["n"]} for r in records}, number_of_shards=2)
    written = [cli("backfill", name, "--model", toy, "--slice", f"{at}/4", "--json")["written"] for at in (1, 2, 3, 4)]
    assert sum(written) == len(encoded) == 300
    assert min(written) > 40
    assert_holds(client, name, records, encoder)


@pytest.mark.one_server
def test_a_process_for_each_device(cli, client, name, toy, encoder, tmp_path):
    file = jsonl(tmp_path / "in.jsonl", [*(records := corpus(300, repeats=20)), {"id": True, "text": "cats"}])
    devices = ["--model", toy, "--device", "cpu,cpu", "--failures", "failed.jsonl"]
    output = cli("encode", file, "-o", "out.parquet", *devices, status=1)
    assert "321 read, 320 written" in output
    assert "Repeated ids" in output
    assert [record["id"] for record in read_jsonl(tmp_path / "failed.jsonl")] == [True]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["failed.jsonl", "in.jsonl", "out.parquet"]
    cli("index", name, "out.parquet")
    assert_holds(client, name, records, encoder)
    assert "cannot share a pipe" in cli("index", name, "-", "--device", "cpu,cpu", stdin=file.read_text(), status=1)


@pytest.mark.one_server
def test_ray_redoes_the_part_of_a_lost_node(url, client, name, toy, encoder, tmp_path):
    file = jsonl(tmp_path / "in.jsonl", records := corpus(1500, repeats=100))
    owned_index(client, f"{name}-live", {r["id"]: {"text": r["text"], "n": r["n"]} for r in records[:200]})
    commands = [
        ["index", name, str(file), "--model", str(toy), "--rate", "250"],
        ["backfill", f"{name}-live", "--model", str(toy)],
        ["encode", str(file), "-o", "out.jsonl.gz", "--model", str(toy)],
    ]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        script = [sys.executable, "-m", "tests.support.ray_run", json.dumps([f"{folder}/node", name, commands])]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "RAY_TMPDIR": folder, "SPLADE_OS_URL": "127.0.0.1:9200"}
        with forwarding(f"{folder}/node", (urlsplit(url).hostname, urlsplit(url).port)):
            run = subprocess.run(isolated(*script), env=environment, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    results = json.loads(run.stdout.splitlines()[-1])
    assert [result["status"] for result in results] == [0, 0, 0], "".join(each["errors"] for each in results)
    assert "A worker was lost" in results[0]["errors"]
    assert [json.loads(result["output"])["read"] for result in results] == [1600, 200, 1600]
    assert_holds(client, name, records, encoder)
    assert_holds(client, f"{name}-live", records[:200], encoder)
    assert sorted(record["n"] for record in RecordReader([tmp_path / "out.jsonl.gz"])) == list(range(1600))


def test_a_ray_address_that_does_not_answer_is_refused(cli, toy, tmp_path):
    command = ["encode", jsonl(tmp_path / "in.jsonl", corpus(1)), "-o", "out.jsonl", "--model", toy]
    assert "Cannot join Ray" in cli(*command, "--ray", f"127.0.0.1:{free_port()}", status=1)


def test_ray_workers_follow_the_clusters_resources():
    mixed = [{"CPU": 0}, {"CPU": 16, "GPU": 4}, {"CPU": 8, "GPU": 1}, {"CPU": 32}]
    assert _workers(mixed, {}) == (5, 4, 1)
    assert _workers(mixed, {"device": "cpu"}) == (7, 8, 0)
    assert _workers(mixed, {"device": "cpu", "threads": 4}) == (14, 4, 0)


@pytest.mark.parametrize("output", ["out.jsonl", "out.jsonl.gz", "out.jsonl.zst", "out.parquet"])
def test_encode_resumes_as_far_as_the_input_is_the_same(cli, toy, tmp_path, monkeypatch, output):
    file, original = jsonl(tmp_path / "in.jsonl", records := corpus(700)), SpladeEncoder.stream_documents

    def failing(self, *arguments):
        for count, item in enumerate(original(self, *arguments)):
            if count == 600:
                raise KeyboardInterrupt
            yield item

    with monkeypatch.context() as patch:
        patch.setattr(SpladeEncoder, "stream_documents", failing)
        cli("encode", file, "-o", output, "--model", toy, status=130)
    assert not Path(output).exists()
    with next(tmp_path.glob("*.partial")).open("ab") as partial:
        partial.write(b"half a block")
    records[400]["text"] = "edited meanwhile"
    counts = cli("encode", jsonl(file, records), "-o", output, "--model", toy, "--json")
    assert (counts["unchanged"], counts["written"]) == (384, 316)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", output]
    cli("encode", file, "-o", "whole.jsonl", "--model", toy)
    assert list(RecordReader([output])) == read_jsonl(tmp_path / "whole.jsonl")


@pytest.mark.slow
def test_encode_resumes_after_a_kill(cli, toy, tmp_path):
    file = jsonl(tmp_path / "in.jsonl", corpus(12_000))
    job = spawn("encode", file, "-o", "out.jsonl.gz", "--model", toy)
    eventually(lambda: any(path.stat().st_size > 200 for path in tmp_path.glob("*.journal")))
    job.kill()
    job.communicate()
    assert 0 < cli("encode", file, "-o", "out.jsonl.gz", "--model", toy, "--json")["unchanged"] < 12_000
    lines = gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).splitlines()
    assert [json.loads(line)["n"] for line in lines] == list(range(12_000))


@pytest.mark.parametrize("output", ["out.jsonl.xz", "out.parquet"])
@pytest.mark.one_server
def test_two_steps_without_the_weights_give_the_same_index(cli, client, name, tmp_path, output):
    model = toys.save(tmp_path / "model")
    odd = [{"id": "007", "text": "cats", "n": "seven", "big": 2**70, "tags": ["a"], "gap": None}, {"title": "dogs"}]
    mappings = {"properties": {key: {"type": "keyword"} for key in ("n", "big")}}
    for index in (name, f"{name}-two"):
        owned_index(client, index, {}, mappings)
    file = jsonl(tmp_path / "in.jsonl", corpus(30, repeats=3) + odd)
    cli("index", name, file, "--model", model, "--exact")
    cli("encode", file, "-o", output, "--model", model, "--exact")
    (model / "model.safetensors").unlink()
    cli("index", f"{name}-two", output)
    assert sources(client, f"{name}-two") == sources(client, name)
    if output == "out.parquet":
        assert {"id", "vector", "text", "n"} <= set(pyarrow.parquet.read_schema(output).names)


@pytest.mark.one_server
def test_vectors_keyed_by_token_id(cli, client, name, toy, tmp_path):
    cats, dot = toys.VOCABULARY.index("cats"), toys.VOCABULARY.index(".")
    vectors = [{str(cats): 150, str(dot): 20}, {"7": 100}, {"99999": 100}]
    file = jsonl(tmp_path / "in.jsonl", [{"id": at, "contents": "a", "vector": v} for at, v in enumerate(vectors)])
    assert "no token id '99999'" in cli("index", name, file, "--model", toy, "--scale", 100, status=1)
    stored = {key: source["splade"] for key, source in sources(client, name).items()}
    assert stored == {"0": {"cats": 1.5, "%2E": 0.2}, "1": {toys.VOCABULARY[7]: 1.0}}
    index, ambiguous = SparseIndex.open(client, name), [{"id": 9, "vector": {"7": 1.0}}]
    assert [hit.id for hit in index.search({cats: 1.0})] == ["0"]
    assert "--vector-keys" in index.add(ambiguous).failures[0].reason
    index.add(ambiguous, vector_keys="tokens")
    assert sources(client, name)["9"]["splade"] == {"7": 1.0}


@pytest.mark.parametrize("exists", [False, True])
def test_a_request_applied_late_does_not_undo_a_later_record(url, client, name, encoder, exists):
    SparseIndex.create(client, name, encoder).add([{"id": 1 if exists else 2, "text": "old"}])
    held = []

    def hold_the_first(request):
        if "_bulk" in request.path and len(held) < 2:
            held.append(request)
            return RESET
        return request.forward()

    with proxy(url, hold_the_first) as address:
        report = SparseIndex.open(connect(address), name).add([{"id": 1, "text": "cats"}, {"id": 1, "text": "dogs"}])
    assert (report.written, report.repeated_ids) == (2, 1)
    for request in held:
        request.forward()
    assert sources(client, name)["1"]["text"] == "dogs"
