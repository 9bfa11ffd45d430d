"""Search and ingest against what teams write by hand, all through opensearch-py and returning the text.

python -m benchmarks.search [--version V]... [--documents N]

Each version's index stays in a local node's data folder, so a second run does not build it again.
"""

import os
import statistics
import time

import click
import numpy as np
from opensearchpy import helpers

from benchmarks import million
from benchmarks.common import CLI, DATA, TINY, hardware, marco_queries, run, stand_in, table
from splade_os import SparseIndex, SpladeEncoder, connect
from splade_os.cluster.local import LocalNode
from splade_os.formats.judgments import read_queries
from splade_os.vectors import escape

PORT = 9280
TUNED_ON, WARM_UP, TIMED = slice(0, 400), slice(400, 450), slice(450, 650)
INGESTED = 30_000
SETTINGS = {"number_of_replicas": 0}


def bool_query(vector):
    terms = [{"rank_feature": {"field": f"splade.{t}", "linear": {}, "boost": w}} for t, w in escape(vector).items()]
    return {"bool": {"should": terms}} if terms else {"match_none": {}}


def by_hand(client, name, body):
    hits = client.search(index=name, body=body | {"size": 10, "_source": ["text"]})["hits"]["hits"]
    return [hit["_score"] for hit in hits]


def race(contenders, queries):
    """Each query goes to each contender in turn, starting with another one each time."""
    times, results, names = {name: [] for name in contenders}, {name: [] for name in contenders}, list(contenders)
    for query in queries[WARM_UP]:
        for search in contenders.values():
            search(query)
    for turn, query in enumerate(queries[TIMED]):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            started = time.perf_counter()
            results[name].append(contenders[name](query))
            times[name].append(1000 * (time.perf_counter() - started))
    return times, results


def overlap(found, exact):
    shares = [
        sum(s >= best[-1] * (1 - 1e-5) for s in scores) / len(best)
        for scores, best in zip(found, exact, strict=True)
        if best
    ]
    return statistics.mean(shares)


def cell(times):
    return f"{statistics.mean(times):.1f} / {np.percentile(times, 99):.0f}"


def ratio(times, slow, fast):
    return f"{statistics.mean(times[slow]) / statistics.mean(times[fast]):.1f}x"


def compare_searches(client, index, kinds):
    contenders = {
        "plain": lambda vector: by_hand(client, index.name, {"query": bool_query(vector)}),
        "exact": lambda vector: [hit.score for hit in index.search(vector, exact=True)],
        "tuned": lambda vector: [hit.score for hit in index.search(vector)],
    }
    rows = []
    for kind, vectors in kinds.items():
        print(kind, index.tune(vectors[TUNED_ON]).verdict, flush=True)
        times, results = race(contenders, vectors)
        ratios = [ratio(times, "plain", name) for name in ("exact", "tuned")]
        rows.append([kind, *map(cell, times.values()), *ratios, f"{overlap(results['tuned'], results['plain']):.3f}"])
    versus = ["exact vs plain", "tuned vs plain", "overlap of tuned"]
    table("k = 10, ms as mean / p99, query encoding excluded", ["queries", *contenders, *versus], rows)


def text_to_hits(client, index):
    from sentence_transformers import SparseEncoder

    peer, ours, queries = (
        SparseEncoder(str(stand_in()), device="cpu"),
        SpladeEncoder.from_pretrained(stand_in()),
        marco_queries(),
    )
    ours.prepare()
    print("stand-in", index.tune(ours.encode_queries(queries[TUNED_ON])).verdict)

    def theirs(text):
        return by_hand(client, index.name, {"query": bool_query(dict(peer.decode(peer.encode(text))))})

    # One after the other: torch's threads spin for a while after each call, and would slow whoever came next.
    times = (
        race({"peer": theirs}, queries)[0]
        | race({"ours": lambda text: index.search(ours.encode_queries([text])[0])}, queries)[0]
    )
    row = [cell(times["peer"]), cell(times["ours"]), ratio(times, "peer", "ours")]
    table("Text to hits, timing stand-in, ms as mean / p99", ["SparseEncoder and plain", "splade_os, tuned", ""], [row])


def whole_process(url, name):
    rows = []
    for mode in ("terms", "idf"):
        seconds = [
            run(*CLI, "search", name, query, "--query-mode", mode, "--url", url)[0] for query in marco_queries()[:10]
        ]
        rows.append([mode, f"{statistics.mean(seconds):.2f}", f"{max(seconds):.2f}"])
    rows.append(["`inspect`", f"{run(*CLI, 'inspect', name, '--url', url)[0]:.2f}", ""])
    table("`splade-os search`, whole process, s", ["", "mean", "longest of 10"], rows)


def ingest(client, encoder):
    documents = list(million.documents(INGESTED))
    mappings = {"properties": {"text": {"type": "text", "analyzer": "english"}, "splade": {"type": "rank_features"}}}

    def theirs():
        client.indices.create(index="ingest", body={"settings": SETTINGS, "mappings": mappings})
        helpers.bulk(
            client,
            ({"_index": "ingest", "_id": d["id"], "text": d["text"], "splade": escape(d["vector"])} for d in documents),
        )
        client.indices.refresh(index="ingest")

    def ours():
        SparseIndex.create(client, "ingest", encoder, ["text"], settings=SETTINGS).add(documents)

    rates, sizes = {}, {}
    # The first turn of each warms the node up.
    for name, write in [("helpers.bulk", theirs), ("splade_os", ours)] * 2:
        started = time.perf_counter()
        write()
        rates[name] = INGESTED / (time.perf_counter() - started)
        sizes[name] = settled_size(client, "ingest")
        client.indices.delete(index="ingest")
    rows = [
        [name, f"{rate:.0f} ({rate / rates['helpers.bulk']:.2f}x)", f"{sizes[name]:.1f}"]
        for name, rate in rates.items()
    ]
    table(f"Ingest of {INGESTED:,} ready vectors", ["", "documents/s", "MiB"], rows)


def settled_size(client, name):
    while client.indices.stats(index=name)["_all"]["total"]["merges"]["current"]:
        time.sleep(1)
    client.indices.refresh(index=name)
    client.indices.flush(index=name)
    return sum(int(segment["size"]) for segment in client.cat.segments(index=name, format="json", bytes="b")) / 2**20


def built_index(client, encoder, count):
    name = f"vectors-{count}"
    index = SparseIndex.create(client, name, encoder, ["text"], settings=SETTINGS)
    if client.count(index=name)["count"] < count:
        index.add(million.documents(count))
    print(f"{count:,} documents, {settled_size(client, name):,.0f} MiB", flush=True)
    return index


def tiny_encoder():
    return SpladeEncoder.from_pretrained(TINY, idf=DATA / "data/idf.json")


def query_vectors(encoder):
    kinds = {mode: encoder.encode_queries(marco_queries()[: TIMED.stop], mode) for mode in ("expand", "idf")}
    papers = read_queries(DATA / "data/msmarco/query-vectors.distil-splade-max.jsonl.gz")
    return kinds | {"the paper's": list(papers.values())}


@click.command()
@click.option("--version", "versions", multiple=True, default=["3.5.0", "2.19.1"])
@click.option("--documents", default=1_000_000)
def main(versions, documents):
    os.environ["OPENSEARCH_JAVA_OPTS"] = "-Xms4g -Xmx4g"
    encoder = tiny_encoder()
    kinds = query_vectors(encoder)
    for version in versions:
        print(f"\nOpenSearch {version}, {hardware()}")
        node = LocalNode(PORT)
        node.start(version)
        try:
            client = connect(node.url, timeout=600)
            index = built_index(client, encoder, documents)
            compare_searches(client, index, kinds)
            text_to_hits(client, index)
            whole_process(node.url, index.name)
            ingest(client, encoder)
        finally:
            node.stop()


if __name__ == "__main__":
    main()
