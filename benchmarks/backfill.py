"""A backfill's rate against the bare encoder, its memory, how soon --follow acts, and what its guards cost.

python -m benchmarks.backfill
"""

import json
import statistics
import subprocess
import time
from functools import partial
from itertools import cycle, islice

from opensearchpy import helpers

from benchmarks.common import CLI, TINY, fresh_node, hardware, run, stand_in, table, texts
from splade_os import SparseIndex, SpladeEncoder, connect


def owned_index(client, name, texts_):
    client.indices.create(index=name, body={"settings": {"number_of_replicas": 0}})
    helpers.bulk(client, ({"_index": name, "_id": i, "text": text} for i, text in enumerate(texts_)))
    client.indices.refresh(index=name)


def seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def memory(client, url):
    # The first words only: the full passages would add minutes of encoding and nothing else.
    openings = [" ".join(text.split()[:20]) for text in texts("passages")]
    SpladeEncoder.from_pretrained(TINY).prepare()
    rows = []
    for count in (10_000, 100_000):
        owned_index(client, f"live-{count}", islice(cycle(openings), count))
        taken, peak = run(*CLI, "backfill", f"live-{count}", "--model", TINY, "--url", url)
        status, _ = run(*CLI, "status", f"live-{count}", "--url", url)
        rows.append([f"{count:,}", f"{peak:.0f}", f"{count / taken:.0f}", f"{status:.1f}"])
    table("`splade-os backfill`, splade-tiny", ["documents", "peak MiB", "documents/s", "`status`, s"], rows)


def follow(client, url, name="live-100000"):
    index = SparseIndex.open(client, name)

    def change(number, word):
        client.bulk(body=[{"update": {"_id": number}}, {"doc": {"text": word}}], index=name)
        while not index.search(word, filter={"ids": {"values": [number]}}, query_mode="terms"):
            time.sleep(0.05)

    with subprocess.Popen([*CLI, "backfill", name, "--follow", "--url", url], stderr=subprocess.DEVNULL) as job:
        first_round = seconds(lambda: change(99_999, "zebra"))
        delays = [seconds(lambda n=n: change(n * 997, "zebra")) for n in range(10)]
        job.terminate()
    row = [f"{first_round:.1f}", f"{statistics.mean(delays):.1f}", f"{max(delays):.1f}"]
    table("`--follow` on 100,000 documents, seconds", ["first round", "to searchable, mean", "longest of 10"], [row])


def rate(client):
    encoder, sample = SpladeEncoder.from_pretrained(stand_in()), texts("passages", 800, 5000)
    encoder.prepare()
    encoder.encode_documents(sample[:8])
    bare = whole = 0
    # In turns, as the machine's speed drifts.
    for name in ("timed-1", "timed-2"):
        owned_index(client, name, sample)
        bare += seconds(lambda: encoder.encode_documents(sample)) / 2
        whole += seconds(SparseIndex.prepare(client, name, encoder, ["text"]).backfill) / 2
    row = [f"{len(sample) / bare:.1f}", f"{len(sample) / whole:.1f}", f"{bare / whole:.0%}"]
    table("Timing stand-in, documents/s", ["bare encoder", "backfill", "share"], [row])


def guard_cost(client, count=10_000, repeats=3):
    """Ready vectors leave nothing to hide the cluster's work behind. The contenders take turns, after a warm-up."""
    encoder, sample = SpladeEncoder.from_pretrained(TINY), texts("passages", 2000)
    vectors = list(islice(cycle(encoder.encode_documents(sample)), count))
    contenders = {
        "`versioning=internal`: no pipeline": ("internal", "1.5"),
        "the default": ("keep", "1.5"),
        "the default, each document with a decimal that needs the script": ("keep", "0.12345678901234567890"),
    }
    rates = {label: [] for label in contenders}
    for label in [*contenders] * (1 + repeats):
        versioning, number = contenders[label]
        client.indices.create(index="guarded", body={"settings": {"number_of_replicas": 0}})
        lines = (f'{{"text": {json.dumps(text)}, "n": {number}}}' for text in islice(cycle(sample), count))
        helpers.bulk(
            client, ({"_id": i, "_source": line} for i, line in enumerate(lines)), index="guarded", refresh=True
        )
        index = SparseIndex.create(client, "guarded", encoder, ["text"])
        records = [{"id": i, "vector": vector} for i, vector in enumerate(vectors)]
        rates[label].append(count / seconds(partial(index.add, records, versioning=versioning)))
        client.indices.delete(index="guarded")
    rows = [[label, f"{statistics.median(each[1:]):.0f}"] for label, each in rates.items()]
    table("Ready vectors added to existing documents", ["", "documents/s"], rows)


if __name__ == "__main__":
    print(hardware())
    with fresh_node() as address:
        memory(connect(address), address)
        follow(connect(address), address)
        rate(connect(address))
        guard_cost(connect(address))
