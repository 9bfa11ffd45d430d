"""The losses and the head's gradients, against hand-worked values, plain autograd and sentence-transformers."""

import math

import pytest
import torch
from sentence_transformers import SparseEncoder
from sentence_transformers.sparse_encoder import losses as peer

from splade_os import SpladeEncoder
from splade_os.encoding.torch import head as torch_head
from splade_os.formats.triples import Triple
from splade_os.training.engine import losses
from splade_os.training.engine.objective import SpladeObjective, known_pairs
from splade_os.training.engine.student import Student
from splade_os.training.settings import Settings, completed, parse_settings
from tests.support import toys

QUERIES = torch.tensor([[1.0, 0, 2], [0, 1, 0]])
POSITIVES = torch.tensor([[1.0, 1, 1], [0, 2, 0.5]])
NEGATIVES = torch.tensor([[2.0, 0, 0], [5, 0, 1]])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
e = math.exp


def test_ranking_loss_by_hand():
    first, second = -math.log(e(3) / (e(3) + e(1) + e(2))), -math.log(e(2) / (e(1) + e(2) + e(0)))
    assert losses.ranking_loss(QUERIES, POSITIVES, NEGATIVES) == pytest.approx((first + second) / 2)


def test_a_duplicate_positive_is_no_negative():
    batch = [Triple("q1", "a", "x"), Triple("q2", "a", "x"), Triple("q2", "b", "x"), Triple("q3", "c", "x")]
    assert known_pairs(batch).int().tolist() == [[1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 0], [0, 0, 0, 1]]
    first, second = -math.log(e(3) / (e(3) + e(2))), -math.log(e(2) / (e(2) + e(0)))
    assert losses.ranking_loss(QUERIES, POSITIVES, NEGATIVES, known_pairs(batch[:2])) == pytest.approx(
        (first + second) / 2
    )


def test_the_other_losses_and_the_ramp_by_hand():
    assert losses.margin_mse(QUERIES, POSITIVES, NEGATIVES, torch.tensor([4.0, 1])) == ((1 - 4) ** 2 + (2 - 1) ** 2) / 2
    assert losses.flops(QUERIES) == 0.5**2 + 0.5**2 + 1**2
    assert losses.l1(QUERIES) == (3 + 1) / 2
    assert [losses.ramp(step, 100) for step in (0, 50, 100, 900)] == [0, 0.25, 1, 1]


def test_losses_agree_with_sentence_transformers(toy):
    model, margins = SparseEncoder(str(toy), device="cpu"), torch.tensor([4.0, 1])
    ranking = peer.SparseMultipleNegativesRankingLoss(model).compute_loss_from_embeddings
    # Its other queries' negatives count too, so the two agree for one query, and for negatives that cannot score.
    assert losses.ranking_loss(QUERIES[:1], POSITIVES[:1], NEGATIVES[:1]) == pytest.approx(
        ranking([QUERIES[:1], POSITIVES[:1], NEGATIVES[:1]], None).item()
    )
    assert losses.ranking_loss(QUERIES, POSITIVES, NEGATIVES - 99) == pytest.approx(ranking([QUERIES, POSITIVES], None))
    assert losses.margin_mse(QUERIES, POSITIVES, NEGATIVES, margins) == pytest.approx(
        peer.SparseMarginMSELoss(model).compute_loss_from_embeddings([QUERIES, POSITIVES, NEGATIVES], margins)
    )
    assert losses.flops(POSITIVES) == pytest.approx(peer.FlopsLoss(model).compute_loss_from_embeddings(POSITIVES))


def test_the_total_ramps_each_lambda(toy):
    student = Student(SpladeEncoder.from_pretrained(toy))
    objective = SpladeObjective(student, Settings(loss="ranking", lambda_query=3, lambda_document=5, steps=30))
    queries, documents = student.vectors(["cats", "old river"], ["cats and dogs", "the bank", "taxes", "new music"])
    penalty = 3 * losses.flops(queries) + 5 * losses.flops(documents)
    batch = [Triple("cats", "cats and dogs", "taxes"), Triple("old river", "the bank", "new music")]
    for step, share in {0: 0, 5: 0.25, 20: 1}.items():
        expected = losses.ranking_loss(queries, documents[:2], documents[2:]) + share * penalty
        assert objective.loss(batch, step)[0].item() == pytest.approx(expected.item(), rel=1e-5)


def test_the_papers_preset():
    paper = completed(parse_settings({"preset": "paper"}), has_margins=False, width=768, steps_an_epoch=1)
    assert (paper.steps, paper.batch_size, paper.learning_rate, paper.max_length) == (150_000, 124, 2e-5, 256)
    assert (round(paper.warmup * paper.steps), round(paper.ramp * paper.steps)) == (6000, 50_000)
    assert (paper.lambda_query, paper.lambda_document) == (3e-4, 1e-4)


@pytest.mark.parametrize("pooling", ["max", "sum"])
@pytest.mark.parametrize(("activation", "bias"), [("relu", 0), ("log1p_relu", 0), ("relu", 9), ("relu", -99)])
@pytest.mark.slow
def test_gradients_equal_plain_autograds(tmp_path, monkeypatch, pooling, activation, bias):
    monkeypatch.setattr(torch_head, "_COLUMN_MULTIPLE", 64)
    for name in ("_CPU_BLOCK_LOGITS", "_GPU_BLOCK_LOGITS"):
        monkeypatch.setattr(torch_head, name, 1)
    student = Student(SpladeEncoder.from_pretrained(toys.save(tmp_path), pooling=pooling, activation=activation))
    model, texts = student.masked_lm.to(DEVICE), ["cats", "the old river bank " * 60, "dogs and taxes", "a b", "red"]
    model.get_output_embeddings().bias.data += bias
    direction = torch.randn(len(texts), len(toys.VOCABULARY), device=DEVICE)

    inputs = toys.bert_tokenizer()(texts, padding=True, return_tensors="pt").to(DEVICE)
    weights = torch.log1p(model(**inputs).logits.relu()) * inputs["attention_mask"].unsqueeze(-1)
    weights = torch.log1p(weights) if activation == "log1p_relu" else weights
    plain = (weights.max(1).values if pooling == "max" else weights.sum(1)) * student.is_term.to(DEVICE)
    ours = student.vectors([], texts)[1]

    torch.testing.assert_close(ours, plain, atol=1e-3, rtol=1e-4)
    gradients = (torch.autograd.grad((each * direction).sum(), list(model.parameters())) for each in (ours, plain))
    for mine, expected in zip(*gradients, strict=True):
        torch.testing.assert_close(mine, expected, atol=1e-3 * expected.abs().max().item() + 1e-4, rtol=0)
