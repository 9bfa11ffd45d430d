"""The whole job, on an index that only has BM25: add SPLADE, measure, tune, explain, fine-tune and switch.

    python examples/live_upgrade.py NFCORPUS_FOLDER [--model M]

It takes a BEIR folder, and uses the cluster at SPLADE_OS_URL. It creates one index, and deletes it at the end.
"""

import shlex
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
from opensearchpy import helpers

from splade_os import SparseIndex, connect
from splade_os.formats.judgments import read_qrels, read_queries
from splade_os.formats.readers.records import RecordReader

NAME = f"example-{uuid.uuid4().hex[:8]}"
STARTED = time.monotonic()


def step(title):
    click.secho(f"\n[{time.monotonic() - STARTED:.0f} s] {title}", bold=True)


def splade_os(*arguments):
    words = list(map(str, arguments))
    click.echo(f"$ splade-os {shlex.join(words)}")
    subprocess.run([sys.executable, "-m", "splade_os", *words], check=True)


def write_with_plain_opensearch(client, folder):
    text = {"type": "text", "analyzer": "english"}
    mappings = {"properties": {"title": text, "text": text, "length": {"type": "keyword"}}}
    client.indices.create(index=NAME, body={"mappings": mappings})
    actions = (
        {"_id": r["_id"], "title": r["title"], "text": r["text"], "length": ("short", "long")[len(r["text"]) > 1500]}
        for r in RecordReader([folder])
    )
    helpers.bulk(client, actions, index=NAME, refresh=True)


def first_bad_hit(index, queries, qrels):
    tops = zip(qrels, index.search_many([queries[key] for key in qrels], k=1), strict=True)
    return next((queries[key], hits[0].id) for key, hits in tops if hits and hits[0].id not in qrels[key])


def search_as_the_application(client, index, text):
    """Its own request, with our clause inside."""
    body = {
        "query": {"bool": {"must": index.query(text), "filter": {"exists": {"field": "title"}}}},
        "post_filter": {"term": {"length": "short"}},
        "aggs": {"lengths": {"terms": {"field": "length"}}},
        "_source": ["title"],
        "size": 3,
    }
    return client.search(index=NAME, body=body)


def keep_searching(client, index, stop):
    searches = 0
    while not stop.wait(0.2):
        if len(search_as_the_application(client, index, "coffee and cancer")["hits"]["hits"]) < 3:
            raise click.ClickException("A search came back short.")
        searches += 1
    return searches


def upgrade(client, folder, model, scratch):
    queries, qrels = read_queries(folder), read_qrels(folder)
    judged = ["--queries", folder, "--qrels", folder]
    # The queries that have no judgments stand in for the application's log.
    log = scratch / "log.txt"
    log.write_text("".join(f"{text}\n" for key, text in queries.items() if key not in qrels))

    step("Add SPLADE, and see whether it helped")
    splade_os("backfill", NAME, *model)
    splade_os("evaluate", NAME, *judged)
    step("Tune")
    splade_os("tune", NAME, "--queries", log)
    step("Explain a bad hit")
    index = SparseIndex.open(client, NAME)
    splade_os("explain", NAME, *first_bad_hit(index, queries, qrels))
    step("Put the clause inside the application's own query")
    response = search_as_the_application(client, index, "coffee and cancer")
    print(*(hit["_source"]["title"] for hit in response["hits"]["hits"]), response["aggregations"], sep="\n")
    step("Fine-tune, with no labels")
    splade_os("adapt", NAME, "-o", scratch / "model", "--queries", log, "--query-count", 500)

    # A team would go on only if `adapt` recommends it, or `evaluate` shows a gain.
    step("Switch to the new model while the application searches")
    with ThreadPoolExecutor() as pool:
        application = pool.submit(keep_searching, client, index, stop := threading.Event())
        try:
            splade_os("backfill", NAME, "--field", "adapted", "--model", scratch / "model")
            splade_os("evaluate", NAME, *judged, "--field", "adapted")
            splade_os("switch", NAME, "adapted")
            splade_os("remove", NAME, "--field", "splade")
        finally:
            stop.set()
    step(f"Done. All {application.result()} searches were answered, the last by the field {index.field.name!r}.")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model")
def main(folder, model):
    client = connect()
    try:
        step("An index that plain opensearch-py wrote")
        write_with_plain_opensearch(client, folder)
        with tempfile.TemporaryDirectory() as scratch:
            upgrade(client, folder, ["--model", model] if model else [], Path(scratch))
    finally:
        client.indices.delete(index=NAME, ignore_unavailable=True)


if __name__ == "__main__":
    main()
