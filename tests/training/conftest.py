"""An index with judged queries."""

import random
from pathlib import Path

import pytest

from tests.support import toys
from tests.support.indexes import owned_index


@pytest.fixture
def documents(client, name):
    """An index with no vectors, and queries made of its documents' words."""
    rng = random.Random(0)
    texts = {f"d{at}": ". ".join(" ".join(rng.sample(toys.WORDS, 5)) for _ in range(2)) for at in range(60)}
    texts["copy"] = texts["d0"].upper()
    owned_index(client, name, {key: {"text": text} for key, text in texts.items()})
    queries = {f"q{at}": " ".join(texts[f"d{at}"].split()[:3]) for at in range(30)}
    queries["twin"] = queries["q1"]
    qrels = [(f"q{at}", f"d{at}", 1) for at in range(30)] + [("twin", "d40", 2), ("q2", "d41", 0), ("q3", "gone", 1)]
    Path("queries.tsv").write_text("".join(f"{key}\t{text}\n" for key, text in queries.items()))
    Path("qrels.tsv").write_text("".join("\t".join(map(str, row)) + "\n" for row in qrels))
    return texts


@pytest.fixture
def snapshot(client, name):
    """Shows whether the index was written to, or a temporary one left."""

    def take():
        stats = client.indices.stats(index=name)["_all"]["primaries"]["indexing"]["index_total"]
        return client.indices.get(index=name), stats, sorted(client.indices.get(index="splade-os-*"))

    return take
