"""An index's owner, who uses plain opensearch-py."""

import json
import subprocess
import sys
import time

from opensearchpy import helpers


def owned_index(client, name, documents, mappings=None, **settings):
    client.indices.create(
        index=name, body={"settings": {"number_of_replicas": 0, **settings}, "mappings": mappings or {}}
    )
    helpers.bulk(client, ({"_index": name, "_id": key, "_source": source} for key, source in documents.items()))
    client.indices.refresh(index=name)


def sources(client, name):
    client.indices.refresh(index=name)
    return {hit["_id"]: hit["_source"] for hit in helpers.scan(client, index=name)}


def own_fields(source):
    return {key: value for key, value in source.items() if "splade" not in key}


def ids(hits):
    return [hit.id for hit in hits]


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def spawn(*arguments, **options):
    command = [sys.executable, "-m", "splade_os", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
