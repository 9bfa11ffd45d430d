"""The searches that applications send: a page under a filter, hybrid, facets; unpruned and with `frequent:1`.

python -m benchmarks.applications [--version V]... [--documents N] [--build-only]

Each version's indexes stay in a local node's data folder, so a second run does not build them again.
"""

import os
import random
import statistics
from collections import Counter

import click
import urllib3

from benchmarks import million
from benchmarks.common import TINY, hardware, marco_queries, table
from benchmarks.page import PORT as SERVICE_PORT
from benchmarks.page import serving, through_http
from benchmarks.search import TIMED, TUNED_ON, bool_query, cell, overlap, race, ratio, settled_size
from splade_os import SparseIndex, SpladeEncoder, connect
from splade_os.cluster.local import LocalNode
from splade_os.index.documents import sampled_documents

PORT, PAGE = 9281, 24
# No setting was chosen on the queries from here on.
FIRST_QUERY = 1000
SETTINGS = {"number_of_replicas": 0, "refresh_interval": -1, "translog.flush_threshold_size": "4gb"}
READY = ", ready vector"
FACET = {"groups": {"terms": {"field": "group"}}}
# `tune` sees none of these. Those that depend on the query differ from one search to the next.
FILTERS = {
    "90%": lambda _: {"range": {"price": {"lt": 900}}},
    "50%": lambda rng: {"terms": {"group": sorted(rng.sample(range(50), 25))}},
    "10%": lambda rng: {"range": {"price": {"gte": (low := 100 * rng.randrange(10)), "lt": low + 100}}},
    "2%": lambda rng: {"term": {"group": rng.randrange(50)}},
    "0.1%": lambda rng: {"term": {"price": rng.randrange(1000)}},
}


def built(client, name, encoder, count):
    index = SparseIndex.create(client, name, encoder, ["text"], settings=SETTINGS)
    if client.count(index=name)["count"] < count:
        rng = random.Random(0)
        index.add(
            each | {"group": rng.randrange(50), "price": rng.randrange(1000)} for each in million.documents(count)
        )
        settled_size(client, name)
    return index


def by_hand(client, name, body, size):
    return [hit["_score"] for hit in client.search(index=name, body=body | {"size": size})["hits"]["hits"]]


def scores(hits):
    return [hit["_score"] for hit in hits["hits"]] if isinstance(hits, dict) else [hit.score for hit in hits]


def filtered_pages(client, url, index, queries):
    http, rows = urllib3.PoolManager(), []

    def served_vector(text):
        return http.request("POST", f"http://127.0.0.1:{SERVICE_PORT}/vector", json={"text": text}).json()["vector"]

    for share, make in FILTERS.items():
        searches = [(text, make(random.Random(at))) for at, text in enumerate(queries)]

        def plain(search, vector_of=index.vector):
            query = {"bool": {"must": bool_query(vector_of(search[0])), "filter": search[1]}}
            return by_hand(client, index.name, {"query": query, "_source": ["text"], "track_total_hits": False}, PAGE)

        def served(search):
            return scores(
                through_http(http, url, index.name, {"k": PAGE, "filter": search[1], "final": True})(search[0])
            )

        contenders = {
            "plain": plain,
            "Python": lambda it: scores(index.search(it[0], PAGE, filter=it[1])),
            "plain, serve": lambda it: plain(it, served_vector),
            "serve": served,
        }
        times, results = race(contenders, searches)
        ratios = [ratio(times, "plain", "Python"), ratio(times, "plain, serve", "serve")]
        least = min(overlap(results[name], results["plain"]) for name in ("Python", "serve"))
        rows.append([share, *map(cell, times.values()), *ratios, f"{least:.3f}"])
    header = ["filter passes", "plain", "Python", "plain, serve", "serve", "gain in Python", "gain, serve", "overlap"]
    table(f"k = {PAGE}, unpruned and tuned, text to hits, ms as mean / p99", header, rows)


def two_phase(vector):
    """The rule of the neural-search plugin's processor, at its defaults."""
    heavy = {token: weight for token, weight in vector.items() if weight >= 0.4 * max(vector.values())}
    light = {token: weight for token, weight in vector.items() if token not in heavy}
    rescore = {"rescore": {"window_size": 50, "query": {"rescore_query": bool_query(light)}}} if light else {}
    return {"query": bool_query(heavy)} | rescore


def pruning(client, url, whole, pruned, queries):
    http, text_only = urllib3.PoolManager(), {"_source": ["text"], "track_total_hits": False}
    vectors = dict(zip(queries, whole.encoder.encode_queries(queries), strict=True))
    contenders = {
        "BM25": lambda text: by_hand(client, pruned.name, {"query": {"match": {"text": text}}} | text_only, 10),
        f"pruned, top ten{READY}": lambda text: pruned.search(vectors[text]),
    }
    for suffix, vector_of in {"": whole.vector, READY: vectors.get}.items():
        for kind, body_of in {"plain": lambda vector: {"query": bool_query(vector)}, "two-phase": two_phase}.items():
            contenders[f"unpruned, {kind}{suffix}"] = lambda text, body_of=body_of, vector_of=vector_of: by_hand(
                client, whole.name, body_of(vector_of(text)) | text_only, 10
            )
    for kind, options in {"top ten": {}, "hybrid": {"mode": "hybrid"}, "total and facet": {"aggs": FACET}}.items():
        contenders[f"unpruned, {kind}"] = lambda text, each=options: whole.search(text, **each)
        contenders[f"pruned, {kind}"] = lambda text, each=options: pruned.search(text, **each)
        contenders[f"pruned, {kind}, serve"] = through_http(http, url, pruned.name, options)
    times, _ = race(contenders, queries)
    table("k = 10, text to hits, ms as mean / p99", ["", "ms"], [[name, cell(each)] for name, each in times.items()])
    pairs = [(slow, "pruned, top ten") for slow in ("unpruned, plain", "unpruned, two-phase", "BM25")]
    pairs += [(f"unpruned, {kind}", f"pruned, {kind}") for kind in ("hybrid", "total and facet")]
    rows = [
        [f"{fast} against {slow}", ratio(times, slow, fast), ratio(times, slow, f"{fast}, serve")]
        for slow, fast in pairs
    ]
    for slow in (f"unpruned, plain{READY}", f"unpruned, two-phase{READY}", "BM25"):
        rows.append([f"pruned, top ten{READY} against {slow}", ratio(times, slow, f"pruned, top ten{READY}"), ""])
    table("Times as fast", ["", "Python", "serve"], rows)


def savings(client, whole, pruned, queries):
    vectors, rows = whole.encoder.encode_queries(queries[TIMED]), []
    for index in (whole, pruned):
        sample = [vector for _, vector in sampled_documents(index.cluster, index.snapshot, 5000)]
        held = Counter(token for vector in sample for token in vector)
        postings = statistics.mean(sum(held[token] for token in query) for query in vectors) / len(sample)
        rows.append(
            [
                index.name,
                f"{held.total() / len(sample):.0f}",
                f"{postings:.2f}",
                f"{settled_size(client, index.name):,.0f}",
            ]
        )
    table("Size", ["", "terms a document", "postings read, a document", "MiB"], rows)


@click.command()
@click.option("--version", "versions", multiple=True, default=["3.5.0", "2.19.1"])
@click.option("--documents", default=1_000_000)
@click.option("--build-only", is_flag=True)
def main(versions, documents, build_only):
    os.environ["OPENSEARCH_JAVA_OPTS"] = "-Xms4g -Xmx4g"
    encoder, queries = SpladeEncoder.from_pretrained(TINY), marco_queries()
    for version in versions:
        print(f"\nOpenSearch {version}, {documents:,} documents, {hardware()}", flush=True)
        node = LocalNode(PORT)
        node.start(version)
        try:
            client = connect(node.url, timeout=600)
            whole = built(client, f"whole-{documents}", encoder, documents)
            pruned = built(client, f"pruned-{documents}", encoder.with_pruning("frequent:1"), documents)
            for index in (whole, pruned):
                if not index.snapshot.plans and not build_only:
                    tuning = index.tune(queries[TUNED_ON])
                    print(index.name, tuning.verdict, tuning.pruning, sep="\n", flush=True)
            if not build_only:
                with serving(whole.name, node.url):
                    filtered_pages(client, node.url, whole, queries[FIRST_QUERY:])
                with serving(pruned.name, node.url):
                    pruning(client, node.url, whole, pruned, queries[FIRST_QUERY:])
                savings(client, whole, pruned, queries[FIRST_QUERY:])
        finally:
            node.stop()


if __name__ == "__main__":
    main()
