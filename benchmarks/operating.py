"""Rebuilding from an old index, restarting a follower, the service's workers, and a long run of both.

python -m benchmarks.operating [rebuild] [restart] [workers] [soak] [--minutes 20]
"""

import argparse
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle

import numpy as np
import psutil
import requests
from opensearchpy import helpers
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.backfill import owned_index, seconds
from benchmarks.common import CLI, TINY, fresh_node, hardware, marco_queries, run, stand_in, table, texts
from splade_os import SparseIndex, SpladeEncoder, connect

SERVICE, FOLLOWER = "http://127.0.0.1:9391", "http://127.0.0.1:9392"


def metrics(address):
    families = text_string_to_metric_families(requests.get(f"{address}/metrics", timeout=60).text)
    return {" ".join([each.name, *each.labels.values()]): each.value for family in families for each in family.samples}


def until(condition):
    while True:
        with suppress(requests.ConnectionError):
            if condition():
                return
        time.sleep(0.05)


@contextmanager
def running(url, *arguments):
    with subprocess.Popen([*CLI, *map(str, arguments), "--url", url], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def rebuild(client, url, count=20_000):
    encoder, sample = SpladeEncoder.from_pretrained(stand_in()), texts("passages", count)
    encoder.prepare()
    owned_index(client, "timed", sample[:800])
    encoding, _ = run(*CLI, "backfill", "timed", "--model", stand_in(), "--text-field", "text", "--url", url)
    # The old index borrows those 800 vectors in turn, to spare a quarter of an hour.
    vectors = cycle(hit["_source"]["splade"] for hit in helpers.scan(client, index="timed"))
    old = SparseIndex.create(client, "old", encoder, ["text"])
    old.add({"id": at, "text": text, "vector": next(vectors)} for at, text in enumerate(sample))
    rows = [["backfill", 800, 800, f"{800 / encoding:.0f}"]]
    for name, order in (("same-ids", sample), ("other-ids", sample[::-1])):
        owned_index(client, name, order)
        started = time.perf_counter()
        printed = subprocess.check_output([*CLI, "backfill", name, "--from", "old", "--json", "--url", url], text=True)
        rate = count / (time.perf_counter() - started)
        rows.append([f"--from, {name}", count, printed.partition('"encoded": ')[2].split()[0], f"{rate:.0f}"])
    table("Whole commands, timing stand-in", ["", "documents", "encoded", "documents/s"], rows)


def restart(client, url, count=1_000_000):
    index = SparseIndex.create(client, "finished", SpladeEncoder.from_pretrained(TINY), ["text"])
    openings = cycle(text[:60] for text in texts("passages", 5000))
    index.add({"id": at, "text": next(openings), "vector": {"a": 1.0}} for at in range(count))
    rows = []
    for start in ("first start", "restart after kill -9"):
        client.index(index="finished", id=start, body={"text": "zebra"})
        with running(url, "backfill", "finished", "--follow", "--metrics-port", 9392) as follower:
            taken = seconds(
                lambda key=start: until(lambda: "splade" in client.get(index="finished", id=key)["_source"])
            )
            until(lambda: client.indices.get_mapping()["finished"]["mappings"]["_meta"]["splade_os"]["checkpoints"])
            follower.kill()
        rows.append([start, f"{taken:.1f}"])
    table(f"A follower on {count:,} finished documents", ["", "seconds until a new one has its vector"], rows)


def workers(client, url):
    SparseIndex.create(client, "served", SpladeEncoder.from_pretrained(TINY), ["text"]).add([{"text": "bees"}])
    queries, rows = marco_queries(), []

    def ask(part):
        with requests.Session() as session:
            return [
                seconds(lambda q=q: session.post(f"{SERVICE}/query", json={"text": q}).raise_for_status()) for q in part
            ]

    for count in (1, 2):
        with (
            running(url, "serve", "served", "--port", 9391, "--workers", count) as service,
            ThreadPoolExecutor(8) as pool,
        ):
            until(lambda: requests.get(f"{SERVICE}/health", timeout=60).ok)
            time.sleep(5)
            alone = 1000 * np.median(ask(queries[:200]))
            processes = [process := psutil.Process(service.pid), *process.children()]
            before = sum(sum(each.cpu_times()[:2]) for each in processes)
            taken = seconds(lambda: list(pool.map(ask, [queries[at::8] * 2 for at in range(8)])))
            cores = (sum(sum(each.cpu_times()[:2]) for each in processes) - before) / taken
            rows.append([count, f"{alone:.1f}", f"{2 * len(queries) / taken:.0f}", f"{cores:.2f}"])
    table("`serve`, splade-tiny", ["workers", "one request, ms", "requests/s from 8 clients", "cores used"], rows)


def soak(client, url, minutes, rate=10):
    sample, queries, rng, stop = texts("passages", 20_000), marco_queries(), random.Random(0), threading.Event()
    owned_index(client, "live", sample[:1000])
    SparseIndex.prepare(client, "live", SpladeEncoder.from_pretrained(TINY), ["text"]).backfill()
    sent = {"writes": 0, "requests": 0}

    def load():
        with requests.Session() as session:
            while not stop.wait(1 / rate):
                client.index(index="live", id=1000 + sent["writes"], body={"text": rng.choice(sample)})
                sent["writes"] += 1
                session.post(f"{SERVICE}/request", json={"text": rng.choice(queries)}).raise_for_status()
                session.post(f"{SERVICE}/enrich", json={"documents": [{"text": rng.choice(sample)}]}).raise_for_status()
                sent["requests"] += 2

    def row(minute):
        job, answered = metrics(FOLLOWER), metrics(SERVICE)
        counted = sum(
            answered.get(f"splade_os_request_seconds_count /{route} 200", 0) for route in ("request", "enrich")
        )
        memory = [f"{psutil.Process(each.pid).memory_info().rss / 2**20:.0f}" for each in (follower, service)]
        ours = [
            job[f"splade_os_{key}"] for key in ("documents_total written", "lag_documents", "lag_seconds", "healthy")
        ]
        return [minute, *memory, sent["writes"], *(f"{each:g}" for each in ours), sent["requests"], f"{counted:g}"]

    with (
        running(url, "backfill", "live", "--follow", "--metrics-port", 9392) as follower,
        running(url, "serve", "live", "--port", 9391) as service,
        ThreadPoolExecutor() as pool,
    ):
        until(lambda: requests.get(f"{SERVICE}/health", timeout=60).ok and metrics(FOLLOWER))
        loading, rows = pool.submit(load), []
        for step in range(1, 6):
            time.sleep(60 * minutes / 5)
            rows.append(row(f"{step * minutes / 5:g}"))
        stop.set()
        loading.result()
        time.sleep(10)
        rows.append(row("at rest"))
    header = ["minute", "follower MiB", "service MiB", "writes sent", "written", "lag, documents", "lag, s", "healthy"]
    table("A steady load", [*header, "requests sent", "counted"], rows)
    assert SparseIndex.open(client, "live").is_current()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["rebuild", "restart", "workers", "soak"])
    parser.add_argument("--minutes", type=float, default=20)
    arguments = parser.parse_args()
    parts = {"rebuild": rebuild, "restart": restart, "workers": workers}
    print(hardware())
    with fresh_node(port=9291) as address:
        for part in arguments.parts:
            connection = connect(address, timeout=300)
            soak(connection, address, arguments.minutes) if part == "soak" else parts[part](connection, address)
