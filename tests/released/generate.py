"""Writes `fixtures/` with the code of release 0.1.0 (commit 194f553). The tests never run this.

    mkdir old && git archive 194f553 | tar -x -C old
    cd old && PYTHONPATH=. SPLADE_OS_URL=http://localhost:9200 python ../tests/released/generate.py

Every import below is from that commit, whose modules lie elsewhere than today's.
"""

import json
import os
import random
import re
import shutil
import uuid
from pathlib import Path

from opensearchpy import helpers

import splade_os
from splade_os import SparseIndex, SpladeEncoder, connect
from splade_os.cli import main
from splade_os.index import tuning
from tests.support import toys
from tests.support.indexes import jsonl, owned_index

RELEASE = Path.cwd()
FIXTURES = Path(__file__).resolve().parent / "fixtures"
# Indexes and vector files record their model by its absolute path, so this one is the same for everybody.
WORK = Path("/tmp/splade-os-fixtures")
ENCODING = ["--model", "model", "--exact", "--text-field", "title", "--text-field", "body"]
QUERIES = ["heart attack", "the old river bank", "money and taxes", "zebra"]

rng = random.Random(0)


def words(count):
    return " ".join(rng.choices(toys.WORDS, k=count))


def cli(*arguments):
    main(list(map(str, arguments)), standalone_mode=False)


def train_model():
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "intermediate_size": 32, "max_position_embeddings": 32}
    base = toys.masked_lm(**sizes)
    base.get_output_embeddings().bias.data += 2.5
    toys.save("base", base)
    jsonl(Path("triples.jsonl"), ({"query": words(2), "positive": words(6), "negative": words(6)} for _ in range(200)))
    cli("train", "triples.jsonl", "--base-model", "base", "-o", "model", "--steps", 6, "--learning-rate", 1e-4)
    shutil.copytree("model", FIXTURES / "model")


def encode_files(documents):
    jsonl(Path("corpus.jsonl"), ({"id": key, **source} for key, source in documents.items()))
    for suffix in ("jsonl", "parquet"):
        cli("encode", "corpus.jsonl", "-o", FIXTURES / f"vectors.{suffix}", *ENCODING)


def dump_index(client, name, documents):
    """Returns the hits that the index gives."""
    owned_index(client, name, documents)
    cli("backfill", name, *ENCODING)
    index = SparseIndex.open(client, name, exact=True)
    # No plan is faster on so few documents, and one is wanted all the same.
    tuning._WORTHWHILE_SPEEDUP = 0
    assert index.tune([words(4) for _ in range(100)]).chosen
    mapping = client.indices.get_mapping(index=name)[name]["mappings"]
    sources = {hit["_id"]: hit["_source"] for hit in helpers.scan(client, index=name)}
    (FIXTURES / "mapping.json").write_text(json.dumps(mapping).replace(name, "articles") + "\n")
    jsonl(FIXTURES / "documents.jsonl", ({"_id": key, "_source": sources[key]} for key in documents))
    return {query: {hit.id: hit.score for hit in index.search(query)} for query in QUERIES}


def copy_examples():
    (FIXTURES / "manual").mkdir()
    for page in [RELEASE / "README.md", *(RELEASE / "docs").glob("*.md")]:
        if blocks := re.findall(r"```(?:sh|python)\n.*?```\n", page.read_text(), re.DOTALL):
            (FIXTURES / "manual" / page.name).write_text("\n".join(blocks))


def generate():
    assert Path(splade_os.__file__).is_relative_to(RELEASE) and RELEASE not in FIXTURES.parents
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    WORK.mkdir()
    os.chdir(WORK)
    client, name = connect(os.environ["SPLADE_OS_URL"]), f"fixture-{uuid.uuid4().hex}"
    documents = {str(at): {"title": words(2), "body": words(5), "year": 2000 + at} for at in range(40)}
    # One needs several windows, and one has a token that must be escaped.
    documents["0"]["body"], documents["1"]["body"] = words(70), "old. new."
    try:
        train_model()
        encode_files(documents)
        encoder = SpladeEncoder.from_pretrained("model", exact=True)
        texts = [documents[key]["body"] for key in "012"]
        expected = {
            "document_vectors": dict(zip(texts, encoder.encode_documents(texts), strict=True)),
            "query_vectors": dict(zip(QUERIES, encoder.encode_queries(QUERIES), strict=True)),
            "hits": dump_index(client, name, documents),
        }
        (FIXTURES / "expected.json").write_text(json.dumps(expected) + "\n")
    finally:
        client.indices.delete(index=name, ignore_unavailable=True)
        shutil.rmtree(WORK)
    copy_examples()


if __name__ == "__main__":
    generate()
