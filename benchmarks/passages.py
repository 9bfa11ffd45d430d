"""Long documents: ranking quality, the time of a search with passages, and one huge document.

python -m benchmarks.passages [quality] [search] [huge] [--version 2.19.1]
"""

import argparse
import json
import time
from itertools import accumulate

import numpy as np
from fastapi.testclient import TestClient

from benchmarks import million
from benchmarks.articles import articles_and_questions
from benchmarks.common import CLI, TINY, WORK, fresh_node, hardware, marco_queries, run, table
from splade_os import SparseIndex, SpladeEncoder, connect
from splade_os.formats.documents import ENCODING_KEY, to_json
from splade_os.index.mapping.schema import Origin
from splade_os.index.mapping.vector_field import StoredPassage
from splade_os.index.write.vector_files import vector_file_entries
from splade_os.service import create_app
from splade_os.streams import chunks

PASSAGES = 200_000


def merged_mib(client, name):
    client.indices.forcemerge(index=name, max_num_segments=1, request_timeout=900)
    client.indices.refresh(index=name)
    segments = client.indices.segments(index=name)["indices"][name]["shards"]["0"][0]["segments"].values()
    return round(sum(each["size_in_bytes"] for each in segments if each["search"]) / 2**20, 1)


def quality(client, encoder):
    (articles, questions), rows = articles_and_questions(), []
    for name, passages in (("pooled", False), ("default", None)):
        index = SparseIndex.create(client, name, encoder, passages=passages)
        index.add(articles)
        for mode in ("sparse", "hybrid", *["bm25"] * (name == "default")):
            found = index.search_many([each.text for each in questions], mode=mode, fields=[], passages=1)
            ranks, overlaps = [], []
            for question, hits in zip(questions, found, strict=True):
                right = [(rank, hit.passages[0]) for rank, hit in enumerate(hits, 1) if hit.id == question.article]
                ranks.append(1 / right[0][0] if right else 0)
                overlaps += [best.start < question.end and question.start < best.end for _, best in right]
            overlap = f"{np.mean(overlaps):.0%}" if index.field.passages else ""
            rows.append([name, mode, f"{np.mean(ranks):.3f}", overlap, merged_mib(client, name)])
    header = ["field", "mode", "RR@10", "best passage overlaps the judged paragraph", "index MiB"]
    table(f"{len(articles)} articles, {len(questions)} questions", header, rows)


def joined(passages, size, field):
    origin = json.loads(to_json(Origin.of(field)))
    for group in chunks(passages, size):
        starts = accumulate((len(each["text"]) + 2 for each in group), initial=0)
        stored = [
            StoredPassage("text", start, start + len(each["text"]), "", each["vector"])
            for start, each in zip(starts, group, strict=False)
        ]
        text = "\n\n".join(each["text"] for each in group)
        yield {"id": group[0]["id"], "text": text, **vector_file_entries(stored), ENCODING_KEY: origin}


def search(client, encoder):
    indexes = {}
    for size in (1, 10, 50):
        index = SparseIndex.create(client, f"of-{size}", encoder, ["text"], passages=size > 1, strip_html=False)
        passages = million.documents(PASSAGES)
        assert not index.add(passages if size == 1 else joined(passages, size, index.field)).failed
        indexes[size] = index
    sizes = {size: merged_mib(client, index.name) for size, index in indexes.items()}
    services = {size: TestClient(create_app(index)) for size, index in indexes.items()}

    def through_serve(size, text):
        body = services[size].post("/request", json={"text": text, "passages": 3 * (size > 1)}).json()
        return client.search(index=indexes[size].name, body=body)

    ways = {
        "Python": lambda size, text: indexes[size].search(text, passages=3 * (size > 1)),
        "Python, ids only": lambda size, text: indexes[size].search(text, fields=[]),
        "serve's request": through_serve,
    }
    times = {(way, size): [] for way in ways for size in indexes}
    for text in marco_queries()[1000:1300]:
        for way, size in times:
            started = time.perf_counter()
            ways[way](size, text)
            times[way, size].append(1000 * (time.perf_counter() - started))
    # The first third warms the node up.
    cells = {key: f"{np.mean(ms[100:]):.1f} / {np.percentile(ms[100:], 99):.0f}" for key, ms in times.items()}
    rows = [[size, *(cells[way, size] for way in ways), sizes[size]] for size in indexes]
    table(f"{PASSAGES:,} passages, ten hits, mean / p99 ms", ["passages a document", *ways, "index MiB"], rows)


def huge(client, url):
    text, rows = "\n\n".join(each["text"] for each in articles_and_questions()[0] + articles_and_questions(1)[0]), []
    for characters in (1_000_000, 9_999_000):
        name, file = f"huge-{characters}", WORK / "huge.jsonl"
        file.write_text(json.dumps({"id": 1, "title": "Everything", "text": text[:characters]}))
        seconds, mib = run(*CLI, "index", name, file, "--model", TINY, "--url", url)
        passages = client.indices.stats(index=name)["_all"]["primaries"]["docs"]["count"] - 1
        index = SparseIndex.open(client, name)
        index.search("warm up", passages=3)
        started = time.perf_counter()
        assert len(index.search("who founded the university", passages=3)[0].passages) == 3
        found_in = f"{time.perf_counter() - started:.2f}"
        rows.append([f"{characters:,}", passages, f"{seconds:.0f}", f"{mib:.0f}", merged_mib(client, name), found_in])
    table("One document", ["characters", "passages", "index, s", "peak MiB", "index MiB", "search, s"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["quality", "search", "huge"])
    parser.add_argument("--version")
    arguments = parser.parse_args()
    print(hardware())
    with fresh_node(arguments.version) as address:
        connection, model = connect(address, timeout=300), SpladeEncoder.from_pretrained(TINY)
        for part in arguments.parts:
            huge(connection, address) if part == "huge" else {"quality": quality, "search": search}[part](
                connection, model
            )
