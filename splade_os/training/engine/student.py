"""The model being trained: texts to dense SPLADE vectors, with gradients."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splade_os.encoding.encoder import SpladeEncoder
from splade_os.encoding.torch.head import term_weights
from splade_os.encoding.torch.model import ends_in_projection, hidden_states, load_masked_lm, pad
from splade_os.errors import ModelError
from splade_os.streams import chunks

_CPU_GROUP_TOKENS, _GPU_GROUP_TOKENS = 4096, 131_072
# Another pass through the model costs about as much as this much padding.
_CPU_PASS_TOKENS, _GPU_PASS_TOKENS = 256, 8192
_TEXTS_AT_ONCE = 64
# A term of this IDF keeps its logits.
_USUAL_IDF = 5


class _Projection(NamedTuple):
    weight: Tensor
    bias: Tensor | None


class Student:
    """A trainable copy of `base`, with its pooling and query mode. It reads the first window of each text."""

    def __init__(self, base: SpladeEncoder):
        source = base.document_model
        if base.query_model is not source:
            raise ModelError("A checkpoint with a separate query model cannot be trained. Give its document model.")
        self.base = base
        self.config = base.config
        self.masked_lm = load_masked_lm(source.tower, source.runtime.trust_remote_code)
        if not ends_in_projection(self.masked_lm):
            raise ModelError(
                f"The logits of {self.config.model.name} are no plain projection, so it cannot be trained here. "
                "Start from a BERT, DistilBERT, RoBERTa or ModernBERT checkpoint."
            )
        self._tokenizer = source.tokenizer
        self.is_term = torch.arange(self.masked_lm.get_output_embeddings().out_features) < len(source.tokenizer.tokens)
        self.is_term[list(source.tokenizer.special_ids)] = False

    @property
    def expands_queries(self) -> bool:
        """Whether queries go through the model, and so are trained too."""
        return self.config.query_mode == "expand"

    def queries(self, texts: Sequence[str], wrapper: Any = None) -> Tensor:
        """Encode queries as a dense (text, token) tensor. `wrapper` runs the model across processes."""
        return self.documents(texts, wrapper=wrapper) if self.expands_queries else self._literal(texts)

    def documents(self, texts: Sequence[str], tokens: Tensor | None = None, wrapper: Any = None) -> Tensor:
        """Encode documents likewise. With `tokens`, only the weights of those token ids are worked out."""
        model, room = self.masked_lm, self._tokenizer.room(self.config.max_length)
        projection, is_term = model.get_output_embeddings(), self.is_term.to(model.device)
        if tokens is not None:
            bias = None if projection.bias is None else projection.bias[tokens]
            projection, is_term = _Projection(projection.weight[tokens], bias), is_term[tokens]
        windows = [self._tokenizer.framed(ids[:room]) for ids in self._tokenizer.ids(texts)]
        order = sorted(range(len(windows)), key=lambda position: -len(windows[position]))
        head = projection, self.config.pooling, self.config.activation
        parts = []
        for group in _of_like_length([windows[position] for position in order], model.device.type == "cpu"):
            ids, mask = pad(group, model.config.pad_token_id or 0, model.device)
            parts.append(term_weights(hidden_states(model, ids, mask.long(), wrapper), mask, *head))
        return torch.cat(parts)[torch.tensor(order).argsort()] * is_term

    def blend(self, checkpoint: Path, base_share: float) -> None:
        """Take a checkpoint's weights, averaged with `base_share` of the base model's."""
        source = self.base.document_model
        start = load_masked_lm(source.tower, source.runtime.trust_remote_code).state_dict()
        end = type(self.masked_lm).from_pretrained(checkpoint).state_dict()
        self.masked_lm.load_state_dict(
            {
                name: each.lerp(start[name], base_share) if each.is_floating_point() else each
                for name, each in end.items()
            }
        )

    def weigh_by_rarity(self, texts: Sequence[str]) -> None:
        """Scale each term's logits by the root of its IDF among the vectors of these texts.

        A term such as "patients" is rare on the web, but says little in a medical collection. Short training only
        begins to learn that.
        """
        model, projection = self.masked_lm.eval(), self.masked_lm.get_output_embeddings()
        with torch.no_grad():
            holders = torch.stack([(self.documents(part) > 0).sum(0) for part in chunks(texts, _TEXTS_AT_ONCE)]).sum(0)
            factors = (torch.log((len(texts) + 1) / (holders + 0.5)) / _USUAL_IDF).sqrt()
            # The input embeddings are usually the same tensor, and must stay as they are.
            model.config.tie_word_embeddings = False
            projection.weight = torch.nn.Parameter(projection.weight * factors.unsqueeze(1))
            if projection.bias is not None:
                projection.bias = torch.nn.Parameter(projection.bias * factors)

    def _literal(self, queries: Sequence[str]) -> Tensor:
        vectors = torch.zeros(len(queries), len(self.is_term))
        for row, vector in zip(vectors, self.base.encode_queries(queries), strict=True):
            row[[self._tokenizer.id_of(token) for token in vector]] = torch.tensor(list(vector.values()))
        return vectors.to(self.masked_lm.device)


def _of_like_length(windows: list[list[int]], on_cpu: bool) -> Iterator[list[list[int]]]:
    """Splits windows, longest first, wherever padding the rest would cost more than another pass."""
    most, worth = (_CPU_GROUP_TOKENS, _CPU_PASS_TOKENS) if on_cpu else (_GPU_GROUP_TOKENS, _GPU_PASS_TOKENS)
    while windows:
        longest = len(windows[0])
        fitting = windows[: max(1, most // longest)]
        savings = [(longest - len(window)) * (len(fitting) - at) for at, window in enumerate(fitting)]
        cut = savings.index(max(savings)) if max(savings) > worth else len(fitting)
        yield windows[:cut]
        windows = windows[cut:]
