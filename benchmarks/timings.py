"""Every verb and public method, on a small and a large input. Commands are timed whole, start-up included.

python -m benchmarks.timings
"""

import json
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import chdir, suppress
from itertools import islice
from pathlib import Path

import urllib3
from opensearchpy import helpers

from benchmarks.common import CLI, DATA, TINY, fresh_node, hardware, run, table
from splade_os import SparseIndex, SpladeEncoder, connect
from splade_os.formats.judgments import read_qrels, read_queries
from splade_os.formats.readers.records import RecordReader

NFCORPUS = DATA / "data/nfcorpus"
# Documents, judged queries and training steps.
SIZES = {"small": (100, 10, 4), "large": (3633, 323, 40)}
SHORT, LONG = "does coffee prevent cancer", "diet, exercise and the risk of heart disease in older women " * 9
TIMES = defaultdict(list)


def verb(label, *arguments):
    words, comma, remark = label.partition(",")
    TIMES[f"`splade-os {words}`{comma}{remark}"].append(run(*CLI, *arguments)[0])


def method(label, function, repeats=1):
    started = time.perf_counter()
    for _ in range(repeats):
        result = function()
    TIMES[label].append((time.perf_counter() - started) / repeats)
    return result


def write_inputs(records, judged):
    Path("corpus.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    ids = {record["_id"] for record in records}
    qrels = {key: sorted(grades.keys() & ids)[:3] for key, grades in read_qrels(NFCORPUS).items()}
    chosen = islice(((key, found) for key, found in qrels.items() if found), judged)
    Path("qrels.txt").write_text("".join(f"{key} 0 {each} 1\n" for key, found in chosen for each in found))


def commands(client, name, records, text, steps):
    model, judged = ["--model", TINY], ["--queries", NFCORPUS, "--qrels", "qrels.txt"]
    verb("--help", "--help")
    verb("expand", "expand", text, *model)
    verb("encode", "encode", "corpus.jsonl", "-o", "vectors.parquet", *model)
    verb("index, of those vectors", "index", f"{name}-ready", "vectors.parquet")
    verb("index", "index", f"{name}-new", "corpus.jsonl", *model)
    verb("index, again and unchanged", "index", f"{name}-new", "corpus.jsonl")
    helpers.bulk(
        client, ({"_id": r["_id"], "title": r["title"], "text": r["text"]} for r in records), index=name, refresh=True
    )
    verb("backfill --dry-run", "backfill", name, "--dry-run", *model)
    verb("backfill", "backfill", name, *model)
    verb("status", "status", name)
    verb("search", "search", name, text)
    verb("search --mode hybrid", "search", name, text, "--mode", "hybrid")
    verb("search --total --sort", "search", name, text, "--total", "--sort", "_score")
    verb("search --filter", "search", name, text, "--filter", '{"exists": {"field": "title"}}')
    own = '{"match": {"text": "{{query}}"}}'
    verb("search --lexical-query", "search", name, text, "--lexical-query", own)
    verb("search --fusion rrf", "search", name, text, "--fusion", "rrf")
    verb("search --highlight --passages", "search", name, text, "--highlight", "--passages", 3)
    verb(
        "explain --mode hybrid, two documents",
        "explain",
        name,
        text,
        *(r["_id"] for r in records[:2]),
        "--mode",
        "hybrid",
    )
    verb("status --check", "status", name, "--check")
    verb("template", "template", name)
    verb("explain", "explain", name, text, records[0]["_id"])
    verb("inspect", "inspect", name, "--html", "report.html")
    verb("dashboards", "dashboards", name, "-o", "objects.ndjson")
    verb("evaluate", "evaluate", name, *judged)
    if name == "large":
        verb("evaluate --fit-weight", "evaluate", name, *judged, "--fit-weight", "--cutoff")
    else:
        # It needs 20 judged queries.
        TIMES["`splade-os evaluate --fit-weight`"].append(None)
    verb("backfill --from --prune", "backfill", name, "--field", "pruned", "--from", name, "--prune", "frequent:1")
    verb("tune", "tune", name)
    verb("mine", "mine", name, *judged, "-o", "triples.jsonl")
    verb("train", "train", "triples.jsonl", "--base-model", TINY, "-o", "trained", "--steps", steps)
    verb("switch", "switch", name, "splade")
    verb("remove", "remove", f"{name}-new")
    if name == "small":
        verb("distill", "distill", name, *judged, "--base-model", TINY, "-o", "distilled", "--steps", steps)
        verb("adapt", "adapt", name, "-o", "adapted", "--query-count", 50)


def methods(client, name, records, text):
    encoder = method("`SpladeEncoder.from_pretrained`", lambda: SpladeEncoder.from_pretrained(TINY))
    index = method("`SparseIndex.open`", lambda: SparseIndex.open(client, name))
    queries = list(read_queries(NFCORPUS).values())[: len(records)]
    tenth = [{"title": r["title"], "text": r["text"]} for r in records[: len(records) // 10]]
    index.search(text)
    method("`encode_documents`, a tenth of the documents", lambda: encoder.encode_documents(r["text"] for r in tenth))
    method("`enrich`, the same", lambda: index.enrich(tenth))
    new = method("`create`", lambda: SparseIndex.create(client, f"{name}-python", encoder))
    method("`add`, the same", lambda: new.add(tenth))
    method("`backfill`, nothing to do", index.backfill)
    method("`encode_queries`, a query for each document", lambda: encoder.encode_queries(queries))
    method("`search_many`, the same", lambda: index.search_many(queries))
    for call in (index.query, index.request, index.search):
        method(f"`{call.__name__}`", lambda call=call: call(text), 30)
    facet = {"lengths": {"stats": {"field": "splade_terms.term_count"}}}
    method("`search`, hybrid with a facet", lambda: index.search(text, mode="hybrid", aggs=facet), 30)
    method("`explain`", lambda: index.explain(text, records[0]["_id"]), 5)
    method("`status`", index.status)


def service(name, text):
    http = urllib3.PoolManager(retries=False)

    def post(route, **body):
        return http.request("POST", f"http://127.0.0.1:8391/{route}", json=body).json()

    def ask():
        return post("query", text=text)["query"]

    def wait():
        while server.poll() is None:
            with suppress(urllib3.exceptions.HTTPError):
                return ask()
            time.sleep(0.02)
        raise RuntimeError("The service did not start.")

    with subprocess.Popen([*CLI, "serve", name, "--port", "8391"], stderr=subprocess.DEVNULL) as server:
        try:
            method("`splade-os serve`, until it answers", wait)
            method("`POST /query`", ask, 30)
            method(
                "`POST /request`, hybrid with a total",
                lambda: post("request", text=text, mode="hybrid", total=True),
                30,
            )
            method("`POST /enrich`", lambda: post("enrich", documents=[{"text": text}])["documents"], 30)
        finally:
            server.terminate()


def cell(seconds):
    return "" if seconds is None else f"{seconds:.2g}" if seconds < 10 else f"{seconds:.0f}"


def main():
    print(hardware())
    with fresh_node() as url:
        os.environ["SPLADE_OS_URL"], client = url, connect(url)
        for (name, (documents, judged, steps)), text in zip(SIZES.items(), (SHORT, LONG), strict=True):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                write_inputs(records := list(islice(RecordReader([NFCORPUS]), documents)), judged)
                commands(client, name, records, text, steps)
                methods(client, name, records, text)
                service(name, text)
    rows = [[label, *map(cell, [*times, None][: len(SIZES)])] for label, times in TIMES.items()]
    table("Seconds", ["", *SIZES], rows)


if __name__ == "__main__":
    main()
