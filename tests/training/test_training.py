"""`train`, from triples to a folder that loads elsewhere."""

import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from sentence_transformers import SparseEncoder

from splade_os import SpladeEncoder
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.readers.schemas import TRIPLES
from splade_os.training.data.dataset import survey
from splade_os.training.engine.guide import HybridGuide
from splade_os.training.engine.student import Student
from splade_os.training.output.saving import save_model
from tests.support import toys
from tests.support.indexes import eventually, jsonl, spawn
from tests.support.isolation import isolated
from tests.support.oracles import IDF, assert_agrees, routed
from tests.support.topics import ranks_each_topic, triples

pytestmark = pytest.mark.slow


@pytest.fixture
def file(tmp_path):
    return jsonl(tmp_path / "triples.jsonl", triples())


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


@pytest.mark.parametrize(
    ("recipe", "head"),
    [("splade-max", ("max", "expand")), ("splade-sum", ("sum", "expand")), ("splade-doc", ("max", "terms"))],
)
def test_each_recipe_learns_and_loads_in_sentence_transformers(cli, tmp_path, file, recipe, head):
    untrained = toys.masked_lm()
    untrained.get_output_embeddings().bias.data += 4.5
    toy = toys.save(tmp_path / "dense", untrained)
    options = ["--recipe", recipe, "--epochs", 5, "--learning-rate", 1e-3, "--set", "validation_queries=0"]
    record = cli("train", file, "--base-model", toy, "-o", "out", *options, "--json")
    oracle = SparseEncoder("out", device="cpu")
    encoder = assert_agrees("out", oracle, ["cats", "the garden", "money and taxes, red"])
    assert not oracle.encode_document(["cats"]).to_dense()[0, : len(toys.SPECIAL)].any()
    assert (encoder.config.pooling, encoder.config.query_mode) == head
    assert ranks_each_topic("out")
    assert {"ranking_loss", "sparsity_loss", "query_terms", "document_terms"} <= record["history"][0].keys()
    assert "| learning_rate | 0.001 |" in Path("out/README.md").read_text()
    assert Path("out/training.png").read_bytes().startswith(b"\x89PNG")
    assert not Path("out/work").exists()


def test_fine_tuning_keeps_the_activation_and_the_table(cli, toy, file):
    routed(toy, "log1p_relu").save("base", create_model_card=False)
    cli("train", file, "--base-model", "base", "-o", "out", "--steps", 3)
    encoder = assert_agrees("out", SparseEncoder("out", device="cpu"))
    assert (encoder.config.activation, encoder.config.query_mode) == ("log1p_relu", "idf")
    assert encoder.encode_queries(["cats dogs"]) == [{"cats": pytest.approx(IDF["cats"])}]


@pytest.mark.parametrize(("at_step_6", "kept"), [(0.7, 6), (0.23, 12)])
def test_an_earlier_checkpoint_is_kept_if_clearly_better_and_is_averaged_with_the_base(
    cli, toy, file, monkeypatch, at_step_6, kept
):
    qualities, seen = iter([0.1, 0.9, 0.1, at_step_6, 0.1, 0.1, 0.2, 0.5]), []

    def validate(self, _):
        seen.append(self.model.get_input_embeddings().weight.detach().cpu().clone())
        return {"nDCG@10": next(qualities)}

    monkeypatch.setattr("splade_os.training.engine.objective.SpladeObjective.validate", validate)
    record = cli("train", file, "--base-model", toy, "-o", "out", "--steps", 12, "--json")
    assert (record["step"], record["before"], record["after"]) == (kept, {"nDCG@10": 0.1}, {"nDCG@10": 0.5})
    saved = weights("out")["bert.embeddings.word_embeddings.weight"]
    torch.testing.assert_close(saved, 0.75 * seen[kept // 2] + 0.25 * seen[0], atol=1e-6, rtol=0)
    assert saved.equal(seen[-1])


def test_margins_teach_an_untrained_model_to_rank(cli, tmp_path):
    untrained = toys.masked_lm()
    untrained.get_output_embeddings().bias.data += 4.5
    file = jsonl(tmp_path / "margins.jsonl", triples(margin=8))
    options = ["--base-model", toys.save(tmp_path / "dense", untrained), "--epochs", 6, "--learning-rate", 1e-3]
    record = cli("train", file, "-o", "out", *options, "--json")
    assert record["settings"]["loss"] == "combined"
    assert record["after"]["postings_per_query"] == pytest.approx(record["after"]["flops"] * 1e6, abs=1)
    assert ranks_each_topic("out")


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta"])
def test_weighing_by_rarity_is_saved_and_leaves_the_input_embeddings(tmp_path, model_type):
    base = SpladeEncoder.from_pretrained(toys.save(tmp_path / "base", toys.masked_lm(model_type)), max_length=128)
    student, texts = Student(base), [f"the {word}" for word in toys.WORDS[:15]]
    student.scale_terms(HybridGuide(base, texts).rarity)
    student.absorb_scales()
    save_model(student, tmp_path / "out")
    weighed = assert_agrees(str(tmp_path / "out"), SparseEncoder(str(tmp_path / "out"), device="cpu"), texts)
    before, after = (each.encode_documents(texts) for each in (base, weighed))
    for token, weight in before[0].items():
        idf = math.log(16 / (sum(token in vector for vector in before) + 0.5))
        assert math.expm1(after[0][token]) == pytest.approx(math.expm1(weight) * math.sqrt(idf / 5), abs=0.01)
    assert after[0]["the"] < after[0]["cats"] / 2


def test_held_out_queries_are_never_trained_on(file):
    data = survey(RecordReader([file], TRIPLES), 500)
    stream = data.endless(0)
    epochs = [[next(stream) for _ in range(data.size)] for _ in range(2)]
    assert len(data.held_out) >= 5
    assert not {triple.query for triple in epochs[0]} & data.held_out.keys()
    assert epochs[0] != epochs[1]
    assert sorted(map(repr, epochs[0])) == sorted(map(repr, epochs[1]))


def test_a_killed_run_resumes_to_the_same_weights(cli, toy, file):
    options = ["--base-model", toy, "--steps", 60, "--batch-size", 4, "--set", "gradient_accumulation=2"]
    options += ["--device", "cpu", "--threads", 1, "--set", "sampled_terms=40"]
    job = spawn("train", file, "-o", "killed", *options)
    eventually(lambda: Path("killed/work/training/checkpoint-30").exists() or job.poll() is not None)
    job.kill()
    job.communicate()
    Path("killed/work/training/checkpoint-50").mkdir(exist_ok=True)
    assert "other inputs or settings" in cli("train", file, "-o", "killed", *options, "--seed", 1, status=1)
    assert "Resuming from step" in cli("train", file, "-o", "killed", *options)
    cli("train", file, "-o", "whole", *options)
    torch.testing.assert_close(weights("killed"), weights("whole"), atol=0, rtol=0)
    assert "trained already" in cli("train", file, "-o", "whole", *options)
    assert "already holds something else" in cli("train", file, "-o", "whole", *options, "--seed", 1, status=1)


def test_two_processes_and_accumulation_equal_one_large_batch(cli, toy, tmp_path):
    # With untied embeddings, as `adapt` leaves a model.
    student, base = Student(SpladeEncoder.from_pretrained(toy)), str(tmp_path / "base")
    student.scale_terms(lambda _: 1.0)
    student.absorb_scales()
    save_model(student, tmp_path / "base")
    file = jsonl(tmp_path / "margins.jsonl", triples(margin=3))
    # This loss is a mean over triples, so it does not depend on how a batch is divided.
    common = ["train", file, "--base-model", base, "--steps", 8, "--set", "regulariser=l1", "--device", "cpu"]
    common += ["--set", "loss=margin_mse"]
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2, "--main_process_ip", "127.0.0.1"]
    command = isolated(sys.executable, *launch, "-m", "splade_os", *common, "-o", "two", "--batch-size", 4)
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert result.returncode == 0, result.stderr
    cli(*common, "-o", "one", "--batch-size", 8)
    cli(*common, "-o", "accumulated", "--batch-size", 4, "--set", "gradient_accumulation=2")
    start, one, two, accumulated = (
        weights(each)["bert.embeddings.word_embeddings.weight"] for each in (base, "one", "two", "accumulated")
    )
    assert (two - one).norm() < 0.01 * (one - start).norm() > (accumulated - one).norm()


def test_ms_marcos_triples_with_a_broken_line(cli, toy, tmp_path):
    rows = ["\t".join(triple.values()) for triple in triples(30)]
    (tmp_path / "triples.tsv").write_text("\n".join([*rows, "only\ttwo", 'cats\t"an open quote\tdogs']))
    output = cli("train", "triples.tsv", "--base-model", toy, "-o", "out", "--set", "validation_queries=0")
    assert "triples.tsv, line 31" in output
    assert json.loads(Path("out/training.json").read_text())["triples"] == 31
    (tmp_path / "ids.tsv").write_text("1\t2\t3\n")
    assert "holds ids" in cli("train", "ids.tsv", "--base-model", toy, "-o", "ids", status=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "lamda_query=1"], "no setting 'lamda_query'"),
        (["--set", "regulariser=l2"], "regulariser"),
        (["--batch-size", 0], "batch_size"),
        (["--learning-rate", "nan"], "learning_rate"),
        (["--set", "loss=margin_mse"], "needs a teacher's margin"),
        (["--lambda-document", 1e4, "--learning-rate", 0.1, "--steps", 60], "collapsed to empty"),
        (["--lambda-document", 0, "--set", "most_terms=1", "--steps", 52, "--batch-size", 2], "stay dense"),
    ],
)
def test_refusals_and_stops(cli, toy, file, options, message):
    assert message in cli("train", file, "--base-model", toy, "-o", "out", *options, status=1)
    assert not Path("out/model.safetensors").exists()


def test_a_pipe_is_refused(cli, toy, file):
    assert "cannot come from a pipe" in cli(
        "train", "-", "--base-model", toy, "-o", "out", stdin=file.read_text(), status=1
    )


def test_the_base_model_is_never_overwritten(cli, toy, file):
    shutil.copytree(toy, "base")
    assert "already holds" in cli("train", file, "--base-model", "base", "-o", "base", status=1)
    assert (
        SpladeEncoder.from_pretrained("base").config.model.weights
        == SpladeEncoder.from_pretrained(toy).config.model.weights
    )
