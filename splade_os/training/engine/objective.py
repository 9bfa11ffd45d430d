"""What a SPLADE model is trained towards, how it is validated, and when it has gone wrong."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from splade_os.errors import TrainingError
from splade_os.evaluation.measures import ndcg_by_query
from splade_os.formats.triples import Triple
from splade_os.streams import chunks
from splade_os.training.engine import losses
from splade_os.training.engine.student import Student
from splade_os.training.settings import Settings

_TEXTS_AT_ONCE = 128
# An untrained model starts dense, and needs a while under the full lambdas.
_RAMPS_OF_PATIENCE, _STEPS_OF_PATIENCE = 1.5, 50


class SpladeObjective:
    """The `Objective` of a SPLADE model: a ranking or MarginMSE loss, plus the sparsity penalty."""

    def __init__(self, student: Student, settings: Settings):
        self.model = student.masked_lm
        self._student = student
        self._settings = settings
        # An earlier checkpoint may rank well only because it is not sparse yet.
        self.first_step_to_keep = round(settings.ramp * (settings.steps or 0))

    def loss(self, batch: Sequence[Triple], step: int, wrapper: Any = None) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the total loss of a batch, and the figures to log."""
        settings, texts = self._settings, [each.positive for each in batch] + [each.negative for each in batch]
        queries, documents = self._student.vectors([each.query for each in batch], texts, wrapper)
        positives, negatives = documents.chunk(2)
        penalty = losses.l1 if settings.regulariser == "l1" else losses.flops
        with torch.autocast(documents.device.type, enabled=False):
            if settings.loss == "margin_mse":
                fit = losses.margin_mse(queries, positives, negatives, queries.new_tensor([t.margin for t in batch]))
            else:
                fit = losses.ranking_loss(queries, positives, negatives, known_pairs(batch).to(queries.device))
            sparsity = settings.lambda_document * penalty(documents)
            if self._student.expands_queries:
                sparsity = sparsity + settings.lambda_query * penalty(queries)
            sparsity = sparsity * losses.ramp(step, self.first_step_to_keep)
        figures = {f"{settings.loss}_loss": fit, "sparsity_loss": sparsity}
        return fit + sparsity, figures | {"query_terms": _terms(queries), "document_terms": _terms(documents)}

    def validate(self, held_out: dict[str, list[Triple]]) -> dict[str, float]:
        """Measure ranking and sparsity. Each held-out query ranks the documents of all held-out triples."""
        texts = list(
            dict.fromkeys(text for each in held_out.values() for t in each for text in (t.positive, t.negative))
        )
        queries = torch.cat([self._student.vectors(part, [])[0] for part in chunks(held_out, _TEXTS_AT_ONCE)])
        parts, frequencies = [], torch.zeros_like(queries[0])
        for part in chunks(texts, _TEXTS_AT_ONCE):
            documents = self._student.vectors([], part)[1]
            with torch.autocast(documents.device.type, enabled=False):
                parts.append(queries @ documents.T)
            frequencies += (documents > 0).sum(0) / len(texts)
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
            "document_terms": frequencies.sum().item(),
            "flops": ((queries > 0).float().mean(0) * frequencies).sum().item(),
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


def known_pairs(batch: Sequence[Triple]) -> Tensor:
    """Return a matrix whose [i, j] says whether any triple of the batch pairs query i with positive j."""
    pairs = {(each.query, each.positive) for each in batch}
    return torch.tensor([[(row.query, column.positive) in pairs for column in batch] for row in batch])


def _terms(vectors: Tensor) -> Tensor:
    return (vectors > 0).sum() / len(vectors)
