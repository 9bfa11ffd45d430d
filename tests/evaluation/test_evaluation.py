import csv

import ir_measures
import numpy as np
import pytest
from scipy.stats import ttest_rel

from splade_os import SparseIndex
from splade_os.errors import InputError
from splade_os.evaluation.comparison import compare, evaluate, flops
from splade_os.evaluation.measures import paired_p_value, parse_measures, per_query
from splade_os.formats.judgments import read_qrels, read_run
from tests.support.indexes import jsonl
from tests.support.shared import shared

DOCUMENTS = {"1": "cats and dogs", "2": "cats", "3": "taxes and money", "4": "river bank", "5": "money bank bank"}
QUERIES = {"1": "cats and dogs", "=2+2": "money", "3": "bank", "4": "river", "none": "☃", "unjudged": "cats"}
QRELS = {"1": {"2": 1}, "=2+2": {"3": 2, "5": 1}, "3": {"4": 1}, "4": {"4": 1}, "none": {"1": 1}}


@pytest.fixture
def index(client, name, encoder):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add({"id": key, "text": text} for key, text in DOCUMENTS.items())
    return index


@pytest.fixture
def files(tmp_path):
    jsonl(tmp_path / "queries.jsonl", [{"_id": key, "text": text} for key, text in QUERIES.items()])
    lines = [f"{query} 0 {key} {grade}\r\n" for query, judged in QRELS.items() for key, grade in judged.items()]
    (tmp_path / "qrels.txt").write_text("".join(lines))
    return ["--queries", "queries.jsonl", "--qrels", "qrels.txt"]


def test_the_command_agrees_with_ir_measures_on_its_own_runs(cli, index, files, tmp_path):
    table = cli("evaluate", index.name, *files, "--runs", "runs", "--per-query", "each.csv", "--json")
    assert list(table) == ["bm25", "sparse", "hybrid"]
    for mode, row in table.items():
        run = list(ir_measures.read_trec_run(f"runs/{mode}.run"))
        for measure in (ir_measures.nDCG @ 10, ir_measures.RR @ 10, ir_measures.R @ 100):
            values = [metric.value for metric in ir_measures.iter_calc([measure], QRELS, run)]
            assert row[str(measure)] == pytest.approx(sum(values) / len(QRELS))
        assert 0 < row["p50_ms"] <= row["p95_ms"]
    assert table["sparse"]["document_terms"] > 1
    with (tmp_path / "each.csv").open() as file:
        assert {row["query"] for row in csv.DictReader(file)} == {"1", "'=2+2", "3", "4", "none"}
    assert "paired t-test" in cli("evaluate", index.name, *files, "--measure", "AP")
    assert "nDCG@10" in cli("evaluate", index.name, *files, "--measure", "best", status=1)


def test_the_names_of_measures():
    ndcg = ir_measures.nDCG(gains={0: 0, 1: 3}) @ 5
    expected = [ir_measures.AP, ir_measures.R(rel=2) @ 100, ndcg, ir_measures.IPrec @ 0.5, ndcg]
    assert parse_measures(["MAP", " R(rel=2) @ 100", "nDCG(gains={0:0,1:3})@5", "IPrec@0.5", ndcg]) == expected
    for name in ("", "best", "P", "P@", "P@ten", "P(2)@5", "P(size=2)@5", "P(rel=exit())@5", "P(rel=2)(rel=1)@5"):
        with pytest.raises(InputError, match="such as nDCG@10"):
            parse_measures([name])


def test_wins_losses_and_significance(index):
    rival = {"1": {"2": 1.0}, "3": {"4": 1.0}}
    result = compare(index, QUERIES, QRELS, modes=["bm25"], other_runs={"rival": rival})
    base, other = (result.per_query.loc[name]["nDCG@10"] for name in ("bm25", "rival"))
    row = result.summary.loc["rival"]
    assert (row["won"], row["lost"]) == (2, 2)
    assert row["p_value"] == pytest.approx(ttest_rel(other, base).pvalue)
    assert base["none"] == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("gains", "expected"), [([0.5], 1), ([0, 0, 0], 1), ([0.1, 0.1, 0.1], 0), ([1, -1], 1)])
def test_significance_with_nothing_to_estimate(gains, expected):
    assert paired_p_value(np.array(gains, float)) == expected


def test_search_keywords_reach_the_search(index):
    def hits(mode, **keywords):
        return list(compare(index, QUERIES, QRELS, modes=[mode], **keywords).runs[mode]["=2+2"])

    assert hits("sparse", filter={"ids": {"values": ["5"]}}) == ["5"]
    assert sorted(hits("sparse", query_mode="terms", exact=True)[:2]) == ["3", "5"]
    assert (
        hits(
            "hybrid",
            lexical_query={"match": {"text": {"query": "river", "_name": "{{query}}"}}},
            fusion="rrf",
            weight=0,
        )[0]
        == "4"
    )
    assert evaluate(index, QUERIES, QRELS, modes=["bm25"], filter={"match_none": {}})["nDCG@10"].item() == 0


def test_only_a_querys_true_own_document_is_dropped(index):
    kept, dropped = (
        compare(index, QUERIES, QRELS, modes=["bm25"], drop_own_document=d).runs["bm25"] for d in (False, True)
    )
    assert (list(kept["1"]), list(dropped["1"])) == (["1", "2"], ["2"])
    assert list(dropped["4"]) == ["4"]


def test_ready_query_vectors(index):
    assert evaluate(index, {"4": {"river": 1.0}}, QRELS)["nDCG@10"].to_dict() == {"sparse": 1}


def test_flops_worked_by_hand():
    assert flops([{"a": 5, "b": 1}, {"a": 1}], [{"a": 1}, {"b": 1}, {"b": 2, "c": 1}]) == pytest.approx(
        1 / 3 + 1 / 2 * 2 / 3
    )


@pytest.mark.one_server
def test_a_sweep_plots_and_leaves_nothing_behind(cli, client, index, files, tmp_path):
    table = cli("evaluate", index.name, *files, "--sweep", "top_k:1", "--plot", "sweep.png", "--json")
    assert table["top_k:1"]["document_terms"] == 1 < table["as stored"]["document_terms"]
    assert all(row["index_mib"] > 0 for row in table.values())
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert not client.indices.get(index="splade-os-sweep-*")


@pytest.mark.parametrize(("run", "published"), [("bm25", [0.5058, 0.4910]), ("splade-pp", [0.7308, 0.6390])])
def test_trec_runs_score_their_published_figures(run, published):
    folder = shared("data/msmarco")
    qrels, hits = read_qrels(folder / "qrels.dl19-passage.txt"), read_run(folder / f"run.dl19.{run}.txt")
    scores = per_query(parse_measures(["nDCG@10", "R(rel=2)@100"]), qrels, hits)
    assert [round(sum(values.values()) / len(values), 4) for values in scores.values()] == published
