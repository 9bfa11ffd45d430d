"""The losses and the head's gradients, against hand-worked values, plain autograd and sentence-transformers."""

import math

import pytest
import torch
from msgspec.structs import replace
from sentence_transformers import SparseEncoder
from sentence_transformers.sparse_encoder import losses as peer

from splade_os import SpladeEncoder
from splade_os.encoding.torch import head as torch_head
from splade_os.formats.triples import Triple
from splade_os.training.engine import losses
from splade_os.training.engine.objective import SpladeObjective, rivals
from splade_os.training.engine.student import Student
from splade_os.training.settings import Settings, completed, parse_settings, suited_to_base
from tests.support import toys

QUERIES = torch.tensor([[1.0, 0, 2], [0, 1, 0]])
POSITIVES = torch.tensor([[1.0, 1, 1], [0, 2, 0.5]])
NEGATIVES = torch.tensor([[2.0, 0, 0], [5, 0, 1]])
SCORES = QUERIES @ torch.cat([POSITIVES, NEGATIVES]).T
DISTINCT = [Triple("cats", "cats and dogs", "taxes"), Triple("old river", "the bank", "new music")]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
e = math.exp


def test_the_papers_ranking_loss_by_hand():
    first, second = -math.log(e(3) / (e(3) + e(1) + e(2))), -math.log(e(2) / (e(1) + e(2) + e(0)))
    assert losses.ranking_loss(SCORES, rivals(DISTINCT, False)) == pytest.approx((first + second) / 2)


def test_a_known_positive_is_no_negative():
    batch = [Triple("q1", "a", "x"), Triple("q2", "a", "y"), Triple("q2", "b", "z"), Triple("q3", "c", "a")]
    assert rivals(batch, True).int().tolist() == [
        [0, 0, 1, 1, 1, 1, 1, 0],
        [0, 0, 0, 1, 1, 1, 1, 0],
        [0, 0, 0, 1, 1, 1, 1, 0],
        [1, 1, 1, 0, 1, 1, 1, 1],
    ]
    first, second = -math.log(e(3) / (e(3) + e(2))), -math.log(e(2) / (e(2) + e(0)))
    assert losses.ranking_loss(SCORES, rivals(batch[:2], False)) == pytest.approx((first + second) / 2)


def test_the_other_losses_and_the_ramp_by_hand():
    assert losses.margin_mse(SCORES, torch.tensor([4.0, 1])) == ((1 - 4) ** 2 + (2 - 1) ** 2) / 2
    assert losses.flops(QUERIES).sum() == 0.5**2 + 0.5**2 + 1**2
    assert losses.l1(QUERIES).sum() == (3 + 1) / 2
    assert [losses.ramp(step, 100) for step in (0, 50, 100, 900)] == [0, 0.25, 1, 1]


def test_losses_agree_with_sentence_transformers(toy):
    model, margins = SparseEncoder(str(toy), device="cpu"), torch.tensor([4.0, 1])
    ranking = peer.SparseMultipleNegativesRankingLoss(model).compute_loss_from_embeddings
    assert losses.ranking_loss(SCORES, rivals(DISTINCT, True)) == pytest.approx(
        ranking([QUERIES, POSITIVES, NEGATIVES], None).item()
    )
    assert losses.margin_mse(SCORES, margins) == pytest.approx(
        peer.SparseMarginMSELoss(model).compute_loss_from_embeddings([QUERIES, POSITIVES, NEGATIVES], margins)
    )
    assert losses.flops(POSITIVES).sum() == pytest.approx(peer.FlopsLoss(model).compute_loss_from_embeddings(POSITIVES))


def objective_of(toy, widest_margin=0, **settings):
    usual = {"loss": "ranking", "temperature": 2, "lambda_query": 3, "lambda_document": 5, "steps": 30}
    return SpladeObjective(Student(SpladeEncoder.from_pretrained(toy)), Settings(**usual | settings), widest_margin)


def test_the_total_ramps_each_lambda(toy):
    student, objective = Student(SpladeEncoder.from_pretrained(toy)), objective_of(toy)
    queries = student.queries(["cats", "old river"])
    documents = student.documents(["cats and dogs", "the bank", "taxes", "new music"])
    penalty = 3 * queries.mean(0).square().sum() + 5 * documents.mean(0).square().sum()
    for step, share in {0: 0, 5: 0.25, 20: 1}.items():
        expected = torch.nn.functional.cross_entropy(queries @ documents.T / 2, torch.arange(2)) + share * penalty
        assert objective.loss(DISTINCT, step)[0].item() == pytest.approx(expected.item(), rel=1e-5)


def test_sampled_terms_leave_the_ranking_loss_exact_and_the_penalty_unbiased(toy):
    torch.manual_seed(0)
    exact, sampling = objective_of(toy, sampled_terms=0).loss(DISTINCT, 20)[1], objective_of(toy, sampled_terms=30)
    with torch.no_grad():
        draws = [sampling.loss(DISTINCT, 20)[1] for _ in range(100)]
    assert [each["ranking_loss"].item() for each in draws] == pytest.approx([exact["ranking_loss"].item()] * 100, 1e-4)
    for name in ("sparsity_loss", "document_terms"):
        values = torch.stack([each[name] for each in draws])
        assert 0 < abs(values.mean() - exact[name]) < 4 * values.std() / 100**0.5


def test_margins_of_probabilities_teach_as_those_of_logits(toy):
    def loss(widest):
        batch = [replace(each, margin=widest * share) for each, share in zip(DISTINCT, (1, 0.3), strict=True)]
        return objective_of(toy, widest, loss="combined").loss(batch, 20)[1]["margin_mse_loss"].item()

    assert loss(1) == pytest.approx(loss(10))
    assert loss(10) != loss(25) == pytest.approx(loss(100))


def test_the_defaults_follow_the_base_model():
    settings = completed(Settings(), has_margins=True, width=128, steps_an_epoch=1)
    untrained = suited_to_base(settings, score=16_000, terms=20_000)
    trained = suited_to_base(settings, score=14, terms=200)
    assert (settings.loss, untrained.base_share, trained.base_share, trained.temperature) == ("combined", 0, 0.25, 1.4)
    long_run = suited_to_base(replace(settings, steps=50_000), score=16_000, terms=20_000)
    assert (untrained.lambda_document, long_run.lambda_document, trained.lambda_document) == (0.08, 0.004, 0.004)


@pytest.mark.parametrize(("has_margins", "loss"), [(False, ("ranking", 3e-4, 1e-4)), (True, ("margin_mse", 0.5, 0.4))])
def test_the_papers_preset(has_margins, loss):
    paper = completed(parse_settings({"preset": "paper"}), has_margins=has_margins, width=768, steps_an_epoch=1)
    paper = suited_to_base(paper, score=30, terms=200)
    assert (paper.steps, paper.batch_size, paper.learning_rate, paper.max_length) == (150_000, 124, 2e-5, 256)
    assert (round(paper.warmup * paper.steps), round(paper.ramp * paper.steps)) == (6000, 50_000)
    assert (paper.loss, paper.lambda_query, paper.lambda_document) == loss
    assert (paper.temperature, paper.base_share, paper.sampled_terms) == (1, 0, 0)
    assert (paper.dropout, paper.shared_negatives) == (True, False)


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
    ours = student.documents(texts)

    torch.testing.assert_close(ours, plain, atol=1e-3, rtol=1e-4)
    gradients = (torch.autograd.grad((each * direction).sum(), list(model.parameters())) for each in (ours, plain))
    for mine, expected in zip(*gradients, strict=True):
        torch.testing.assert_close(mine, expected, atol=1e-3 * expected.abs().max().item() + 1e-4, rtol=0)
