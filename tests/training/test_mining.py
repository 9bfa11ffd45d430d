"""`mine`, and the index as a source of texts."""

from pathlib import Path

import pytest

from splade_os import SparseIndex
from splade_os.formats.judgments import read_qrels, read_queries
from splade_os.formats.triples import write_triples
from splade_os.training.data.corpus import Corpus
from splade_os.training.data.mining import mine
from tests.support import toys
from tests.support.indexes import read_jsonl

JUDGED = ["--queries", "queries.tsv", "--qrels", "qrels.tsv"]


@pytest.mark.parametrize("mode", ["bm25", "sparse"])
def test_negatives_are_top_hits_and_never_a_known_positive(cli, client, name, encoder, documents, mode):
    if mode == "sparse":
        assert "no SPLADE vectors" in cli("mine", name, *JUDGED, "-o", "t.jsonl", "--mode", mode, status=1)
        SparseIndex.create(client, name, encoder, ["text"]).backfill()
    output = cli("mine", name, *JUDGED, "-o", "t.jsonl", "--mode", mode, "--depth", 10, "--negatives", 10)
    assert "1 judgments gave no triple" in output
    triples = read_jsonl(Path("t.jsonl"))
    assert len({(t["query_id"], t["positive_id"]) for t in triples}) == 31
    for t in triples:
        assert (t["positive"], t["negative"]) == (documents[t["positive_id"]], documents[t["negative_id"]])
        barred = {"q0": {"copy"}, "q1": {"d40"}, "twin": {"d1"}}.get(t["query_id"], set())
        assert t["negative_id"] not in {t["positive_id"], *barred}
    query = triples[0]["query"]
    clause = SparseIndex.open(client, name).query(query) if mode == "sparse" else {"match": {"text": query}}
    top = {hit["_id"] for hit in client.search(index=name, body={"query": clause})["hits"]["hits"]}
    assert {t["negative_id"] for t in triples if t["query"] == query} == top - {"d0", "copy"}


def test_a_sample_is_bounded_random_and_repeatable(client, name, documents, monkeypatch):
    monkeypatch.setattr("splade_os.training.data.corpus._PAGE", 7)
    corpus = Corpus.open(client, name)
    assert corpus.sample(1000, 0) == documents
    assert len(corpus.sample(20, 0)) == 20
    assert corpus.sample(20, 0) == corpus.sample(20, 0) != corpus.sample(20, 1)


@pytest.mark.parametrize("mode", ["bm25", "sparse"])
def test_the_same_documents_and_seed_give_the_same_triples(client, name, encoder, mode):
    """Many documents tie, and the two indexes hold them in opposite orders."""
    documents = [{"id": f"d{at}", "text": f"cats {toys.WORDS[1 + at % 3]}"} for at in range(18)]
    documents.append({"id": "answer", "text": "old cats"})

    def negatives(index, seed):
        found = mine(index, {"q": "cats"}, {"q": {"answer": 1}}, mode=mode, negatives=3, depth=8, seed=seed)
        return [each.negative_id for each in found]

    first, second = (SparseIndex.create(client, f"{name}-{at}", encoder, ["text"]) for at in range(2))
    first.add(documents)
    second.add(reversed(documents))
    assert negatives(first, 0) == negatives(second, 0) != negatives(second, 1)


def test_python_mines_as_the_command_does(cli, client, name, encoder, documents):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.backfill()
    judged = read_queries("queries.tsv"), read_qrels("qrels.tsv")
    write_triples("python.jsonl", mine(index, *judged, mode="sparse", negatives=2))
    cli("mine", name, *JUDGED, "-o", "cli.jsonl", "--mode", "sparse", "--negatives", 2)
    assert read_jsonl(Path("python.jsonl")) == read_jsonl(Path("cli.jsonl"))
