"""Hybrid search, the cutoff and a whole results page, through Python, the command line and HTTP.

python -m benchmarks.page
"""

import json
import statistics
import subprocess
import time
from contextlib import contextmanager

import urllib3

from benchmarks import million
from benchmarks.common import CLI, fresh_node, hardware, marco_queries, run, table
from benchmarks.search import SETTINGS, cell, race, tiny_encoder
from splade_os import SparseIndex, connect
from splade_os.cluster.local import is_taken

SIZES = (10_000, 100_000)
PORT = 8392
FACET = {"groups": {"terms": {"field": "group"}}}
SEARCHES = {
    "sparse, top 10": {},
    "hybrid, top 10": {"mode": "hybrid"},
    "hybrid with `rrf`": {"mode": "hybrid", "fusion": "rrf"},
    "hybrid, total and facet, no cutoff": {"mode": "hybrid", "aggs": FACET, "cutoff": False},
    "the same with the cutoff": {"mode": "hybrid", "aggs": FACET},
    "that with a filter, a sort and `collapse`": {
        "mode": "hybrid",
        "aggs": FACET,
        "filter": {"range": {"group": {"gte": 2}}},
        "sort": ["price"],
        "collapse": "family",
    },
}


def built(client, count):
    index = SparseIndex.create(client, f"page-{count}", tiny_encoder(), ["text"], settings=SETTINGS)
    numbered = enumerate(million.documents(count))
    index.add(each | {"group": n % 20, "price": n * 7919 % 1000, "family": n // 4} for n, each in numbered)
    index.encoder.prepare()
    return index


@contextmanager
def serving(name, url):
    command = [*CLI, "serve", name, "--port", str(PORT), "--url", url]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not is_taken(PORT):
                time.sleep(0.05)
            yield
        finally:
            server.terminate()


def through_http(http, url, name, options):
    """As another language does it: the body from `serve`, and then the search."""

    def search(text):
        body = http.request("POST", f"http://127.0.0.1:{PORT}/request", json={"text": text, **options}).data
        return http.request(
            "POST", f"{url}/{name}/_search", body=body, headers={"content-type": "application/json"}
        ).json()["hits"]

    return search


def flags(options):
    return [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in options.items()]


def measure(url, count):
    index, http, queries = built(connect(url), count), urllib3.PoolManager(), marco_queries()
    options = {label: each | {"query_mode": "expand"} for label, each in SEARCHES.items()}
    started = time.perf_counter()
    index.search("first", mode="hybrid", query_mode="expand")
    first = time.perf_counter() - started
    python, _ = race(
        {label: lambda text, each=each: index.search(text, **each) for label, each in options.items()}, queries
    )
    with serving(index.name, url):
        served = {
            label: through_http(http, url, index.name, each) for label, each in options.items() if "fusion" not in each
        }
        web, _ = race(served, queries)
    rows = []
    for label, each in SEARCHES.items():
        command = [*CLI, "search", index.name, "--url", url, "--query-mode", "expand", *flags(each)]
        seconds = statistics.mean(run(*command, text)[0] for text in queries[:4])
        rows.append([label, cell(python[label]), cell(web[label]) if label in web else "", f"{seconds:.2f}"])
    title = f"{count:,} documents; the first hybrid search, which measures the factor, took {first:.1f} s"
    table(title, ["", "Python, ms", "HTTP, ms", "command, s"], rows)


if __name__ == "__main__":
    print(hardware())
    with fresh_node() as address:
        for size in SIZES:
            measure(address, size)
