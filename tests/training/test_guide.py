"""The hybrid guide that `adapt` imitates."""

import math

import pytest
import torch

from splade_os.training.engine import losses
from splade_os.training.engine.guide import HybridGuide

BEES = [f"honey bees pollinate {flower}" for flower in ("clover", "lavender", "heather", "thyme", "sage", "mint")]
RIVERS = [f"rivers flood {place} yearly" for place in ("egypt", "bengal", "iraq", "sudan", "china", "peru")]


class FirstWords:
    """An encoder that knows only the first word of a text, so that BM25 must tell the rest."""

    def with_pruning(self, _):
        return self

    def encode_documents(self, texts):
        return [dict.fromkeys(text.split()[:1], 1.0) for text in texts]

    def encode_queries(self, texts):
        return [{"honey": 1.0, "rivers": 1.0} for _ in texts]


def test_a_lesson_groups_like_texts_and_prefers_a_querys_own():
    guide = HybridGuide(FirstWords(), BEES + RIVERS)
    queries, texts, scores = guide.lesson(64, "seed")
    assert (sorted(texts), scores.shape) == (sorted(BEES + RIVERS), (len(queries), 12))
    for query, row in zip(queries, scores.tolist(), strict=True):
        source = texts[row.index(max(row))]
        assert query in source
        alike = BEES if source in BEES else RIVERS
        assert min(row[texts.index(text)] for text in alike) > max(
            score for text, score in zip(texts, row, strict=True) if text not in alike
        )
    assert guide.lesson(64, "seed")[0] == queries != guide.lesson(64, "another")[0]


def test_rarity_is_the_root_of_a_terms_idf():
    guide = HybridGuide(FirstWords(), BEES + RIVERS[:1])
    expected = [math.sqrt(math.log(8 / (holders + 0.5)) / 5) for holders in (6, 1, 0)]
    assert [guide.rarity(term) for term in ("honey", "rivers", "unseen")] == pytest.approx(expected)


@pytest.mark.parametrize("texts", [["alone"], ["", " ", "?!"], ["same"] * 3, ["蜂は花を探す", "川は毎年あふれる"]])
def test_any_collection_gives_finite_scores(texts):
    queries, chosen, scores = HybridGuide(FirstWords(), texts).lesson(2, "seed")
    assert scores.shape == (len(queries), len(chosen))
    assert scores.isfinite().all()


def test_the_imitation_loss_is_the_divergence_from_the_wanted_order():
    wanted = torch.tensor([[math.log(3), 0.0]])
    assert losses.imitation(wanted + 7, wanted).item() == pytest.approx(0, abs=1e-6)
    expected = 0.75 * math.log(0.75 / 0.5) + 0.25 * math.log(0.25 / 0.5)
    assert losses.imitation(torch.zeros(1, 2), wanted).item() == pytest.approx(expected)
