"""What a SPLADE model is trained towards, how it is validated, and when it has gone wrong."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from splade_os.errors import TrainingError
from splade_os.evaluation.measures import ndcg_by_query
from splade_os.formats.triples import Triple
from splade_os.streams import chunks
from splade_os.training.engine import losses
from splade_os.training.engine.guide import HybridGuide
from splade_os.training.engine.student import Student
from splade_os.training.settings import Settings

_TEXTS_AT_ONCE, _TEXTS_COUNTED = 128, 64
_DOCUMENTS_OF_AN_INDEX = 1_000_000
_MARGIN_WEIGHT, _MARGIN_SCALE = 0.04, 0.55
# Those two suit a teacher that gives logits. Margins on another scale, such as of probabilities, are brought to it.
_WIDEST_MARGINS = (10, 25)
# An untrained model starts dense, and needs a while under the full lambdas.
_RAMPS_OF_PATIENCE, _STEPS_OF_PATIENCE = 1.5, 50

_Loss = tuple[Tensor, dict[str, Tensor]]


class SpladeObjective:
    """The `Objective` of a SPLADE model: the ranking loss, MarginMSE or both, plus the sparsity penalty."""

    def __init__(self, student: Student, settings: Settings, widest_margin: float = 0):
        self.model = student.masked_lm
        self._student = student
        self._settings = settings
        as_logits = min(max(widest_margin, _WIDEST_MARGINS[0]), _WIDEST_MARGINS[1])
        self._margin_scale = _MARGIN_SCALE * (as_logits / widest_margin if widest_margin else 1)
        # An earlier checkpoint may rank well only because it is not sparse yet.
        self.first_step_to_keep = round(settings.ramp * (settings.steps or 0))

    def loss(self, batch: Sequence[Triple], step: int, wrapper: Any = None) -> _Loss:
        """Return the total loss of a batch, and the figures to log."""
        queries = [each.query for each in batch]
        return self._total(queries, _documents(batch), partial(self._fit, batch=batch), step, wrapper)

    def _total(
        self, query_texts: list[str], texts: list[str], fit_of: Callable[..., _Loss], step: int, wrapper: Any
    ) -> _Loss:
        """`fit_of` judges the (query, text) scores, and the sparsity penalty is added."""
        settings, strength = self._settings, losses.ramp(step, self.first_step_to_keep)
        self.model.train(settings.dropout)
        queries = self._student.queries(query_texts, wrapper)
        tokens, stands_for = _tokens_to_weigh(queries, settings.sampled_terms)
        documents = self._student.documents(texts, tokens, wrapper)
        penalty = losses.l1 if settings.regulariser == "l1" else losses.flops
        with torch.autocast(documents.device.type, enabled=False):
            fit, figures = fit_of(queries[:, tokens] @ documents.T, strength)
            sparsity = settings.lambda_document * (penalty(documents) * stands_for).sum()
            if self._student.expands_queries:
                sparsity = sparsity + settings.lambda_query * penalty(queries).sum()
        figures |= {"sparsity_loss": strength * sparsity, "query_terms": _terms(queries)}
        return fit + strength * sparsity, figures | {"document_terms": _terms(documents, stands_for)}

    def _fit(self, scores: Tensor, strength: float, batch: Sequence[Triple]) -> _Loss:
        settings, margins = self._settings, scores.new_tensor([each.margin or 0 for each in batch])
        if settings.loss == "margin_mse":
            error = losses.margin_mse(scores, margins)
            return error, {"margin_mse_loss": error}
        scores = scores / settings.temperature
        ranking = losses.ranking_loss(scores, rivals(batch, settings.shared_negatives).to(scores.device))
        if settings.loss == "ranking":
            return ranking, {"ranking_loss": ranking}
        # An untrained model's margins are hundreds of times the teacher's, so MarginMSE waits until it ranks.
        error = _MARGIN_WEIGHT * strength * losses.margin_mse(scores, margins * self._margin_scale)
        return ranking + error, {"ranking_loss": ranking, "margin_mse_loss": error}

    def validate(self, held_out: dict[str, list[Triple]]) -> dict[str, float]:
        """Measure ranking and sparsity. Each held-out query ranks the documents of all held-out triples."""
        texts = list(dict.fromkeys(text for each in held_out.values() for text in _documents(each)))
        queries = torch.cat([self._student.queries(part) for part in chunks(held_out, _TEXTS_AT_ONCE)])
        tokens = queries.any(0).nonzero()[:, 0]
        queries, parts = queries[:, tokens], []
        frequencies = torch.zeros_like(queries[0])
        for part in chunks(texts, _TEXTS_AT_ONCE):
            documents = self._student.documents(part, tokens)
            with torch.autocast(documents.device.type, enabled=False):
                parts.append(queries @ documents.T)
            frequencies += (documents > 0).sum(0) / len(texts)
        flops = ((queries > 0).float().mean(0) * frequencies).sum().item()
        places = {text: str(place) for place, text in enumerate(texts)}
        scores, best = torch.cat(parts, 1).topk(min(10, len(texts)))
        run = {
            str(query): {str(place): score for place, score in zip(*hits, strict=True) if score > 0}
            for query, hits in enumerate(zip(best.tolist(), scores.tolist(), strict=True))
        }
        qrels = {str(query): {places[t.positive]: 1 for t in each} for query, each in enumerate(held_out.values())}
        return {
            "nDCG@10": fmean(ndcg_by_query(qrels, run)),
            "query_terms": _terms(queries).item(),
            "document_terms": _terms(self._student.documents(texts[:: math.ceil(len(texts) / _TEXTS_COUNTED)])).item(),
            "flops": flops,
            "postings_per_query": round(flops * _DOCUMENTS_OF_AN_INDEX),
        }

    def check(self, figures: dict[str, float], step: int) -> None:
        """Raise a `TrainingError` if the vectors have become empty, or stay too dense to search."""
        for kind in ("document", "query") if self._student.expands_queries else ("document",):
            if (terms := figures[f"{kind}_terms"]) < 0.5:
                raise TrainingError(
                    f"The {kind} vectors collapsed to empty by step {step} ({terms:.1f} terms each), and cannot "
                    f"recover. Lower lambda_{kind} or the learning rate."
                )
        is_due = step >= max(_RAMPS_OF_PATIENCE * self.first_step_to_keep, _STEPS_OF_PATIENCE)
        if is_due and figures["document_terms"] > self._settings.most_terms:
            raise TrainingError(
                f"The vectors stay dense: {figures['document_terms']:,.0f} terms a document at step {step}, which is "
                "too many to search. Raise lambda_document or the learning rate, train longer, or raise most_terms."
            )


class ImitationObjective(SpladeObjective):
    """The `Objective` of ranking a collection as its guide does."""

    def __init__(self, student: Student, settings: Settings, guide: HybridGuide):
        super().__init__(student, settings)
        self._guide = guide

    def loss(self, batch: Sequence[Triple], step: int, wrapper: Any = None) -> _Loss:
        """Return the loss and the figures of a lesson. The batch only seeds it, and says how many texts it has."""
        with torch.autocast(self.model.device.type, enabled=False):
            queries, texts, wanted = self._guide.lesson(2 * len(batch), f"{step} {batch[0].query}")

        def fit_of(scores: Tensor, _: float) -> _Loss:
            gap = losses.imitation(*(each.to(scores) / self._settings.temperature for each in (scores, wanted)))
            return gap, {"imitation_loss": gap}

        return self._total(queries, texts, fit_of, step, wrapper)


def rivals(batch: Sequence[Triple], shared_negatives: bool) -> Tensor:
    """Return a matrix whose [i, j] says whether document j of the batch is a negative for query i.

    The positives come first. No document is a negative for a query whose positive it is in any triple of the batch.
    """
    answers = {(each.query, each.positive) for each in batch}
    is_rival = torch.tensor([[(each.query, text) not in answers for text in _documents(batch)] for each in batch])
    if not shared_negatives:
        is_rival[:, len(batch) :] &= torch.eye(len(batch), dtype=torch.bool)
    return is_rival


def _documents(triples: Sequence[Triple]) -> list[str]:
    return [each.positive for each in triples] + [each.negative for each in triples]


def _tokens_to_weigh(queries: Tensor, sample_size: int) -> tuple[Tensor, Tensor]:
    """The tokens whose document weights a step needs, and how many tokens each stands for in the penalty.

    Scores need only the queries' tokens. Of the others, a random sample gives the penalty without bias.
    """
    vocabulary, in_queries = queries.shape[1], queries.any(0)
    share = min(1.0, sample_size / vocabulary) or 1.0
    tokens = (in_queries | (torch.rand(vocabulary) < share).to(queries.device)).nonzero()[:, 0]
    return tokens, torch.where(in_queries[tokens], 1.0, 1 / share)


def _terms(vectors: Tensor, stands_for: Tensor | float = 1.0) -> Tensor:
    return ((vectors > 0).float().mean(0) * stands_for).sum()
