"""The cross-encoder that scores a query with a document."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import transformers
from msgspec.structs import replace
from torch import Tensor

from splade_os.encoding.checkpoint.files import ModelFiles
from splade_os.encoding.checkpoint.layout import Tower
from splade_os.encoding.checkpoint.weights import known_weights
from splade_os.encoding.encoder import Location
from splade_os.encoding.onnx.cross_encoder import CrossEncoder, Pair
from splade_os.encoding.runtime import Runtime, best_device, usable_cores
from splade_os.encoding.torch.model import attention_for_any_shape, load_model
from splade_os.errors import ModelError
from splade_os.formats.triples import Triple
from splade_os.streams import chunks, overlapped
from splade_os.training.defaults import DEFAULT_TEACHER
from splade_os.training.output.saving import load_tokenizer

log = logging.getLogger(__name__)

_MAX_LENGTH = 256
_GPU_PAIRS = 256


class Teacher:
    """A cross-encoder with one score. It is also the `Objective` of its own training."""

    first_step_to_keep = 0

    def __init__(self, tower: Tower, model: Any, runtime: Runtime, max_length: int = _MAX_LENGTH):
        self.model = model
        self.tokenizer = load_tokenizer(tower, runtime.trust_remote_code)
        self._max_length = min(max_length, _MAX_LENGTH, tower.longest_input)
        self._on_cpu: CrossEncoder | None = None

    @classmethod
    def load(cls, name: Location, runtime: Runtime, max_length: int = _MAX_LENGTH) -> Teacher:
        """Load a trained cross-encoder from the hub or a folder. It reads `max_length` tokens of each pair."""
        tower = Tower(ModelFiles(name))
        model, missing = load_model(transformers.AutoModelForSequenceClassification, tower, runtime.trust_remote_code)
        if missing or model.config.num_labels != 1:
            raise ModelError(f"{name} is no trained cross-encoder with one score. Try --teacher {DEFAULT_TEACHER}.")
        torch.set_num_threads(runtime.threads or usable_cores())
        teacher = cls(tower, model.to(runtime.device or best_device()), runtime, max_length)
        if teacher.model.device.type == "cpu" and (weights := known_weights(tower, is_scorer=True)):
            teacher._on_cpu = CrossEncoder(weights, teacher._tokenised, torch.get_num_threads(), runtime.exact)
        return teacher

    @classmethod
    def untrained(cls, tower: Tower, seed: int, runtime: Runtime) -> Teacher:
        """Put a new scoring head on a language model."""
        transformers.set_seed(seed)
        kind = transformers.AutoModelForSequenceClassification
        return cls(tower, load_model(kind, tower, runtime.trust_remote_code, num_labels=1)[0], runtime)

    def save(self, checkpoint: Path, folder: Path) -> None:
        """Write the weights of a training checkpoint, and the tokenizer, as a model folder."""
        type(self.model).from_pretrained(checkpoint).save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def scores(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Score pairs of query and document. A pair that comes twice is scored once."""
        distinct = sorted(dict.fromkeys(pairs), key=lambda pair: len(pair[0]) + len(pair[1]))
        known = dict(zip(distinct, (self._on_cpu.scores if self._on_cpu else self._in_torch)(distinct), strict=True))
        return [known[pair] for pair in pairs]

    def _in_torch(self, distinct: Sequence[tuple[str, str]]) -> list[float]:
        on_cpu, threads = self.model.device.type == "cpu", torch.get_num_threads()
        batches = map(self._inputs, chunks(distinct, 1 if on_cpu else _GPU_PAIRS))

        def score(inputs: dict[str, Tensor]) -> list[float]:
            # A pair to each core is faster than all cores on each pair.
            torch.set_num_threads(1 if on_cpu else threads)
            with torch.no_grad(), torch.autocast("cuda", torch.float16, enabled=self.model.device.type == "cuda"):
                return self.model(**inputs).logits[:, 0].tolist()

        with attention_for_any_shape():
            scores = list(chain.from_iterable(overlapped(score, batches, threads if on_cpu else 1)))
        torch.set_num_threads(threads)
        return scores

    def with_margins(self, triples: Iterable[Triple]) -> Iterator[Triple]:
        """Return the triples, each with the positive's score minus the negative's as its margin."""
        triples = list(triples)
        scores = self.scores(_pairs(triples))
        return (replace(each, margin=round(scores[2 * at] - scores[2 * at + 1], 4)) for at, each in enumerate(triples))

    def loss(self, batch: Sequence[Triple], step: int, wrapper: Any = None) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the pairwise logistic loss, and the figures to log."""
        with attention_for_any_shape():
            positive, negative = (wrapper or self.model)(**self._inputs(_pairs(batch))).logits.float().view(-1, 2).T
        loss = torch.nn.functional.softplus(negative - positive).mean()
        return loss, {"ranking_loss": loss}

    def validate(self, held_out: dict[str, list[Triple]]) -> dict[str, float]:
        """Measure the share of held-out triples whose positive scores higher."""
        scored = list(self.with_margins(triple for triples in held_out.values() for triple in triples))
        return {"accuracy": sum((triple.margin or 0) > 0 for triple in scored) / len(scored)}

    def check(self, figures: dict[str, float], step: int) -> None:
        """A cross-encoder has no vectors that could go wrong."""

    def _tokenised(self, pairs: Sequence[tuple[str, str]]) -> list[Pair]:
        if not pairs:
            return []
        queries, documents = map(list, zip(*pairs, strict=True))
        inputs = self.tokenizer(queries, documents, truncation=True, max_length=self._max_length)
        types = inputs.get("token_type_ids") or [[]] * len(pairs)
        return [Pair(ids, len(ids) - sum(kinds)) for ids, kinds in zip(inputs["input_ids"], types, strict=True)]

    def _inputs(self, pairs: Sequence[tuple[str, str]]) -> dict[str, Tensor]:
        queries, documents = map(list, zip(*pairs, strict=True))
        inputs = self.tokenizer(
            queries, documents, truncation=True, max_length=self._max_length, padding=True, return_tensors="np"
        )
        return {name: torch.from_numpy(array).to(self.model.device) for name, array in inputs.items()}


def _pairs(triples: Iterable[Triple]) -> list[tuple[str, str]]:
    return [(each.query, text) for each in triples for text in (each.positive, each.negative)]
