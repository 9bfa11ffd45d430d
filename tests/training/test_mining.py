"""`mine`, `distill` and `adapt`, against a real index."""

import json
import random
import shlex
from pathlib import Path

import pytest
import torch
from sentence_transformers import CrossEncoder

from splade_os import SparseIndex, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.formats.judgments import read_qrels, read_queries
from splade_os.formats.triples import write_triples
from splade_os.training.adapt import adapt
from splade_os.training.data.corpus import Corpus
from splade_os.training.data.mining import mine
from splade_os.training.data.pseudo_queries import PseudoQuery, draw_pseudo_queries
from splade_os.training.distill import distill
from splade_os.training.engine.teacher import Teacher
from splade_os.training.pipelines import adaptation, distillation
from tests.support import toys
from tests.support.indexes import owned_index, read_jsonl

JUDGED = ["--queries", "queries.tsv", "--qrels", "qrels.tsv"]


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


def snapshot(client, name):
    stats = client.indices.stats(index=name)["_all"]["primaries"]["indexing"]["index_total"]
    return client.indices.get(index=name), stats, sorted(client.indices.get(index="splade-os-*"))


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


def test_the_teachers_scores_are_those_of_sentence_transformers(teacher):
    pairs = [("cats", "the old river bank"), ("dogs and taxes", "red"), ("cats", "the old river bank")]
    expected = CrossEncoder(str(teacher), device="cpu", activation_fn=torch.nn.Identity()).predict(pairs)
    assert Teacher.load(teacher, Runtime(device="cpu")).scores(pairs) == pytest.approx(expected, abs=1e-4)


@pytest.mark.one_server
def test_distill_resumes_each_stage_and_leaves_no_trace(cli, client, name, toy, documents, monkeypatch):
    before, sizes, search = snapshot(client, name), [], Corpus.search
    command = ["distill", name, *JUDGED, "--base-model", toy, "-o", "out", "--steps", 4, "--corpus-size", 40]

    def interrupted_once(self, texts, depth, mode):
        if mode == "sparse":
            sizes.append(self.cluster.count(self.name))
            if len(sizes) == 1:
                raise KeyboardInterrupt
        return search(self, texts, depth, mode)

    monkeypatch.setattr(Corpus, "search", interrupted_once)
    cli(*command, status=130)
    assert snapshot(client, name) == before
    assert Path("out/work/distillation/teacher/model.safetensors").exists()
    output = cli(*command)
    assert output.count("Step 4 of 4") == 1
    assert (snapshot(client, name), sizes) == (before, [40, 40])
    assert json.loads(Path("out/training.json").read_text())["settings"]["loss"] == "margin_mse"
    assert SpladeEncoder.from_pretrained("out").encode_documents(["cats"])[0]
    assert not Path("out/work").exists()
    assert SpladeEncoder.from_pretrained("out/retriever").encode_documents(["cats"])[0]
    assert Teacher.load("out/teacher", Runtime()).scores([("cats", "dogs")])


@pytest.mark.one_server
def test_distill_takes_a_ready_teacher(cli, name, toy, teacher, documents, monkeypatch):
    command = ["distill", name, *JUDGED, "--base-model", toy, "-o", "out", "--steps", 2, "--teacher"]
    assert "no trained cross-encoder" in cli(*command, toy, status=1)
    assert "its own loss" in cli(*command, teacher, "--set", "loss=ranking", status=1)
    monkeypatch.delattr(distillation, "train_teacher")
    assert cli(*command, teacher, "--json")["labels"] == "model-labelled"


@pytest.mark.one_server
@pytest.mark.parametrize("log", [[], ["--queries", "queries.tsv"]])
def test_adapt(cli, client, name, encoder, teacher, documents, log):
    command = ["adapt", name, "-o", "out", "--teacher", teacher, "--query-count", 60, *log]
    assert "no SPLADE model to adapt" in cli(*command, status=1)
    SparseIndex.create(client, name, encoder, ["text"]).backfill()
    before = snapshot(client, name)
    record = cli(*command, "--json")
    assert snapshot(client, name) == before
    assert record["validation_queries"] == (6 if log else 12)
    assert 0 < record["before"]["nDCG@10"] <= 1
    assert record["after"]["nDCG@10"] > record["before"]["nDCG@10"] or not record["recommended"]
    assert ("is recommended" in cli(*command)) == record["recommended"]
    assert SpladeEncoder.from_pretrained("out").config.model.weights != encoder.config.model.weights
    assert "model-labelled" in Path("out/README.md").read_text()


@pytest.mark.one_server
def test_adapt_judges_the_serving_model_and_its_advice_can_be_followed(
    cli, client, name, toy, teacher, documents, monkeypatch
):
    cli("backfill", name, "--field", "adapted", "--model", toy, "--text-field", "text", "--prune", "frequent:1")
    serving, indexed, temporary = SparseIndex.open(client, name).encoder.config, [], Corpus.temporary

    def recording(corpus, texts, encoder, name):
        indexed.append(encoder.config)
        return temporary(corpus, texts, encoder, name)

    monkeypatch.setattr(Corpus, "temporary", recording)
    monkeypatch.setattr(adaptation, "_verdict", lambda *a, real=adaptation._verdict: real(*a) | {"recommended": True})
    options = ["--teacher", teacher, "--query-count", 30, "--steps", 2]
    for output, base in (("first", []), ("second", ["--base-model", "first"])):
        advice = cli("adapt", name, "-o", output, *options, *base)
        assert indexed[-2] == serving != indexed[-1]
    commands = [shlex.split(line)[1:] for line in advice.splitlines() if line.startswith("splade-os ")]
    for command in commands:
        cli(*command)
    assert SparseIndex.open(client, name).field.name == "adapted_2"


@pytest.mark.one_server
def test_python_takes_an_open_index(cli, client, name, toy, encoder, teacher, documents):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.backfill()
    judged = read_queries("queries.tsv"), read_qrels("qrels.tsv")
    write_triples("python.jsonl", mine(index, *judged, mode="sparse", negatives=2))
    cli("mine", name, *JUDGED, "-o", "cli.jsonl", "--mode", "sparse", "--negatives", 2)
    assert read_jsonl(Path("python.jsonl")) == read_jsonl(Path("cli.jsonl"))
    assert distill(index, *judged, toy, "distilled", teacher=teacher, negatives=1, steps=2)["step"] == 2
    assert adapt(index, "adapted", teacher=teacher, query_count=30, steps=2, ramp=0.5)["validation_queries"] == 6
    settings = json.loads(Path("adapted/training.json").read_text())["settings"]
    assert (settings["steps"], settings["ramp"], settings["loss"]) == (2, 0.5, "ranking")


def test_only_a_clearly_better_model_is_recommended():
    class Judge:
        def scores(self, pairs):
            return [float(text) for _, text in pairs]

    queries, texts = [PseudoQuery(f"q{at}", "", "") for at in range(20)], {key: key for key in "123"}
    good, bad = [["3", "2"]] * 20, [["1", "2"]] * 15 + [["2"]] * 5

    def recommended(before, after):
        return adaptation._verdict(Judge(), queries, texts, before, after)["recommended"]

    assert recommended(bad, good)
    assert not any([recommended(good, bad), recommended(good, good), recommended(good, [[]] * 20)])
    assert not recommended(bad, [good[0], *bad[1:]])


def test_a_pseudo_query_is_taken_out_of_its_document():
    text = "How bees find flowers. They follow scent over miles. Colour guides them at the end."
    queries = list(draw_pseudo_queries({str(at): text for at in range(9)}, 0))
    assert len({each.query for each in queries}) == len(queries) >= 3
    assert all(each.query in text and each.query not in each.rest for each in queries)
