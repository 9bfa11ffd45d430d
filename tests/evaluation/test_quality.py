"""Ranking quality of a trained model on public collections, against figures from plain transformers."""

import random
from itertools import islice
from statistics import median

import ir_measures
import pytest

from splade_os import SparseIndex, SpladeEncoder
from splade_os.evaluation.comparison import evaluate
from splade_os.formats.judgments import read_qrels, read_queries
from splade_os.formats.readers.records import RecordReader
from tests.support.shared import shared

pytestmark = [pytest.mark.one_server, pytest.mark.needs("analysis-common")]
# nDCG@10 in fp32 with an exact dot product, on the first 256 tokens.
REFERENCE = {
    "scifact": {"expand": 0.644, "terms": 0.622, "idf": 0.633, "bm25": 0.683},
    "nfcorpus": {"expand": 0.306, "terms": 0.304, "idf": 0.311, "bm25": 0.321},
}
NDCG = ir_measures.nDCG @ 10
HYBRID = {"scifact": 0.700, "nfcorpus": 0.335}


def ndcg(cli, name, folder, *options):
    files = ["--queries", folder / "queries.jsonl", "--qrels", folder / "qrels/test.tsv"]
    table = cli("evaluate", name, *files, "--measure", "nDCG@10", "--json", *options)
    print(folder.name, *options, {mode: round(row["nDCG@10"], 4) for mode, row in table.items()})
    return {mode: row["nDCG@10"] for mode, row in table.items()}


def cutoff_figures(index, folder, mode, query_mode=None):
    """The median share of the collection that matches, the share of relevant hits kept, and the nDCG@10 lost."""
    qrels, queries = read_qrels(folder), read_queries(folder)
    texts, options = [queries[key] for key in qrels], {"mode": mode, "query_mode": query_mode, "fields": []}
    whole, cut = (index.search_many(texts, 100, total=total, **options) for total in (False, True))
    runs = [
        {key: {hit.id: hit.score for hit in hits} for key, hits in zip(qrels, each, strict=True)}
        for each in (whole, cut)
    ]
    relevant = [sum(qrels[key].get(each, 0) > 0 for key in run for each in run[key]) for run in runs]
    before, after = (ir_measures.calc_aggregate([NDCG], qrels, run)[NDCG] for run in runs)
    return (
        median(hits.total for hits in cut) / index.cluster.count(index.name),
        relevant[1] / relevant[0],
        before - after,
    )


def check_the_cutoff(index, folder, most_matching=0.1):
    for mode in ("sparse", "hybrid"):
        matching, kept, lost = cutoff_figures(index, folder, mode)
        print(folder.name, mode, f"cutoff: {matching:.1%} match, {kept:.1%} of relevant hits kept, {lost:.4f} lost")
        assert (matching <= most_matching, kept >= 0.9, lost <= 0.005) == (True, True, True)


@pytest.mark.parametrize("collection", REFERENCE)
def test_truncated(cli, client, name, collection):
    folder, expected = shared(f"data/{collection}"), REFERENCE[collection]
    model = ["--model", shared("models/splade-tiny"), "--idf", shared("data/idf.json"), "--query-mode", "expand"]
    cli("index", name, folder, *model, "--max-length", 256, "--truncate")
    scores = ndcg(cli, name, folder)
    assert scores["sparse"] == pytest.approx(expected["expand"], abs=0.003)
    assert scores["hybrid"] >= HYBRID[collection]
    assert scores["bm25"] == pytest.approx(expected["bm25"], abs=0.015)
    for mode in ("terms", "idf"):
        scores = ndcg(cli, name, folder, "--mode", "sparse", "--query-mode", mode)
        assert scores["sparse"] == pytest.approx(expected[mode], abs=0.003)
    check_the_cutoff(SparseIndex.open(client, name), folder)


@pytest.mark.parametrize("collection", REFERENCE)
def test_windows_score_no_worse_than_truncation(cli, client, name, collection):
    folder = shared(f"data/{collection}")
    cli("index", name, folder, "--model", shared("models/splade-tiny"))
    for mode in ("expand", "terms"):
        scores = ndcg(cli, name, folder, "--mode", "sparse", "--query-mode", mode)
        assert scores["sparse"] >= REFERENCE[collection][mode] - 0.005
    assert ndcg(cli, name, folder, "--mode", "hybrid")["hybrid"] >= HYBRID[collection]
    index = SparseIndex.open(client, name)
    assert not index.field.passages and not index.field.html
    check_the_cutoff(index, folder)

    cli("backfill", name, "--field", "pruned", "--from", name, "--prune", "frequent:1")
    whole, pruned = (
        ndcg(cli, name, folder, "--mode", "sparse", "--field", each)["sparse"] for each in ("splade", "pruned")
    )
    # Only a guard against regressions: the thresholds come from a random sample. docs/benchmarks.md gives the loss.
    assert pruned >= whole - 0.02
    check_the_cutoff(SparseIndex.open(client, name, field="pruned"), folder, most_matching=0.15)


def test_long_documents_do_not_crowd_out_short_ones(client, name):
    """Other abstracts must do the judged ones no more harm when joined into long documents than when apart."""
    folder = shared("data/scifact")
    queries, qrels = read_queries(folder), read_qrels(folder)
    judged = {key for documents in qrels.values() for key in documents}
    corpus = list(RecordReader([folder]))
    others = [f"{record['title']} {record['text']}" for record in corpus if record["_id"] not in judged]
    random.Random(0).shuffle(others)
    encoder = SpladeEncoder.from_pretrained(shared("models/splade-tiny"))
    scores = {}
    for size in (1, 20):
        index = SparseIndex.create(client, f"{name}-{size}", encoder)
        index.add(record for record in corpus if record["_id"] in judged)
        index.add({"id": f"rival-{at}", "text": " ".join(others[at : at + size])} for at in range(0, 600, size))
        scores[size] = evaluate(index, queries, qrels, modes=["sparse"], measures=["nDCG@10"])["nDCG@10"]["sparse"]
    print("rivals", scores)
    assert scores[20] >= scores[1] - 0.005
    passages = [record["text"] for record in islice(RecordReader([shared("data/passages")]), 40)]
    index.add([{"id": "deep", "text": " ".join(passages) + " She plays the saxophone."}])
    assert index.search("saxophone", 1)[0].id == "deep"
