"""An index, vector files and a trained model, as release 0.1.0 wrote them, work with today's code."""

import json
from pathlib import Path

import pytest

from splade_os import SparseIndex, SpladeEncoder
from tests.support.indexes import owned_index, read_jsonl, sources

FIXTURES = Path(__file__).with_name("fixtures")
MODEL = FIXTURES / "model"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
DOCUMENTS = {hit["_id"]: hit["_source"] for hit in read_jsonl(FIXTURES / "documents.jsonl")}


@pytest.fixture
def index(client, name):
    mapping = json.loads((FIXTURES / "mapping.json").read_text())
    meta = mapping["_meta"]["splade_os"]
    meta["fields"]["splade"]["recipe"]["model"]["name"] = str(MODEL)
    meta["plans"][0]["index"] = name
    owned_index(client, name, DOCUMENTS, mapping)
    return SparseIndex.open(client, name, exact=True)


def assert_same_hits(index):
    for query, expected in EXPECTED["hits"].items():
        assert {hit.id: hit.score for hit in index.search(query)} == pytest.approx(expected, rel=1e-3)


def test_the_index_gives_the_same_hits_with_its_tuned_plan(index):
    assert_same_hits(index)
    assert any("rescore" in body for query in EXPECTED["hits"] for body in index.requests(query))


def test_a_backfill_has_nothing_to_encode_or_write(cli, client, name, index, encoded):
    counts = cli("backfill", name, "--json")
    assert (counts["unchanged"], counts["written"], encoded) == (len(DOCUMENTS), 0, [])
    assert sources(client, name) == DOCUMENTS


def test_a_new_document_is_stored_in_the_same_form(index):
    stored = DOCUMENTS["0"]
    (enriched,) = index.enrich([{key: stored[key] for key in ("title", "body", "year")}])
    assert enriched["splade"] == pytest.approx(stored["splade"], abs=2e-4)
    assert {key: enriched["_splade"][key] for key in stored["_splade"]} == stored["_splade"]


@pytest.mark.parametrize("file", ["vectors.jsonl", "vectors.parquet"])
def test_a_vector_file_is_indexed_without_its_model(cli, client, name, encoded, file):
    cli("index", name, FIXTURES / file)
    assert (sources(client, name), encoded) == (DOCUMENTS, [])
    assert_same_hits(SparseIndex.open(client, name, model=MODEL, exact=True))


def test_the_trained_model_gives_the_same_vectors():
    encoder = SpladeEncoder.from_pretrained(MODEL, exact=True)
    for kind, encode in (("document_vectors", encoder.encode_documents), ("query_vectors", encoder.encode_queries)):
        assert encode(EXPECTED[kind]) == [pytest.approx(vector, abs=2e-4) for vector in EXPECTED[kind].values()]
