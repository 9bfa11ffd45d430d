"""`distill`, against a real index."""

import json
from pathlib import Path

import pytest
import torch
from sentence_transformers import CrossEncoder

from splade_os import SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.formats.judgments import read_qrels, read_queries
from splade_os.formats.triples import Triple
from splade_os.training.data.corpus import Corpus
from splade_os.training.distill import distill
from splade_os.training.engine.teacher import Teacher
from splade_os.training.pipelines import distillation
from tests.support import topics, toys
from tests.support.indexes import owned_index

JUDGED = ["--queries", "queries.tsv", "--qrels", "qrels.tsv"]


def test_the_teachers_scores_are_those_of_sentence_transformers(teacher):
    pairs = [("cats", "the old river bank"), ("dogs and taxes", "red"), ("cats", "the old river bank")]
    expected = CrossEncoder(str(teacher), device="cpu", activation_fn=torch.nn.Identity()).predict(pairs)
    assert Teacher.load(teacher, Runtime(device="cpu")).scores(pairs) == pytest.approx(expected, abs=1e-4)


@pytest.mark.one_server
def test_distill_resumes_each_stage_and_leaves_no_trace(cli, name, toy, teacher, documents, snapshot, monkeypatch):
    # It scores at random, so one is trained in its place.
    monkeypatch.setattr(distillation, "DEFAULT_TEACHER", str(teacher))
    before, sizes, search = snapshot(), [], Corpus.search
    command = ["distill", name, *JUDGED, "--base-model", toy, "-o", "out", "--steps", 4, "--corpus-size", 40]

    def interrupted_once(self, texts, depth, mode):
        if mode == "sparse":
            sizes.append(self.cluster.count(self.name))
            if len(sizes) == 1:
                raise KeyboardInterrupt
        return search(self, texts, depth, mode)

    monkeypatch.setattr(Corpus, "search", interrupted_once)
    cli(*command, status=130)
    assert snapshot() == before
    assert Path("out/work/distillation/teacher/model.safetensors").exists()
    output = cli(*command)
    assert output.count("Step 4 of 4") == 1
    assert (snapshot(), sizes) == (before, [40, 40])
    assert json.loads(Path("out/training.json").read_text())["settings"]["loss"] == "combined"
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
@pytest.mark.parametrize(("preset", "start", "loss"), [(None, "retriever", "combined"), ("paper", "toy", "margin_mse")])
def test_only_the_papers_preset_starts_afresh(client, name, toy, teacher, documents, monkeypatch, preset, start, loss):
    starts, train_model = [], distillation.train_model

    def recording(data, base, *arguments, **keywords):
        starts.append(Path(base.config.model.name).name)
        return train_model(data, base, *arguments, **keywords)

    monkeypatch.setattr(distillation, "train_model", recording)
    judged = read_queries("queries.tsv"), read_qrels("qrels.tsv")
    distill(Corpus.open(client, name), *judged, toy, "out", teacher=teacher, steps=2, batch_size=4, preset=preset)
    record = json.loads(Path("out/training.json").read_text())
    assert starts == [toy.name, {"toy": toy.name}.get(start, start)]
    assert (record["settings"]["loss"], record["base_model"]) == (loss, toy.name)


@pytest.mark.one_server
def test_distillation_learns_to_rank(client, name, tmp_path, monkeypatch):
    class Expert(Teacher):
        def scores(self, pairs):
            return [8.0 if topics.TOPICS[query.split()[0]] == text.split()[0] else -8.0 for query, text in pairs]

    monkeypatch.setattr(Teacher, "load", lambda *_, **__: Expert.__new__(Expert))
    # Every text has "the", so that BM25 finds negatives.
    texts = [f"{answer} the {word}" for answer in topics.TOPICS.values() for word in ("red", "old", "slow")]
    owned_index(client, name, {text: {"text": text} for text in texts})
    queries = {each["query"]: f"{each['query']} the" for each in topics.triples(100)}
    qrels = {key: {text: 1 for text in texts if text.startswith(topics.TOPICS[key.split()[0]])} for key in queries}
    untrained = toys.masked_lm()
    untrained.get_output_embeddings().bias.data += 4.5
    base = toys.save(tmp_path / "dense", untrained)
    record = distill(Corpus.open(client, name), queries, qrels, base, "out", teacher="expert", learning_rate=1e-3)
    assert not topics.ranks_each_topic(base)
    assert topics.ranks_each_topic("out")
    assert record["after"]["nDCG@10"] > record["before"]["nDCG@10"]


def test_the_stages_are_compared_on_random_documents():
    held_out = {"q": [Triple("q", "a", "mined")], "r": [Triple("r", "b", "mined"), Triple("r", "c", "mined")]}
    triples = [each for found in distillation._against(list("uvwxyz"), held_out).values() for each in found]
    assert {each.negative for each in triples} == set("uvwxyz")
    assert {(each.query, each.positive) for each in triples} == {("q", "a"), ("r", "b"), ("r", "c")}
