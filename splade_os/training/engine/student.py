"""The model being trained: texts to dense SPLADE vectors, with gradients."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from splade_os.encoding.encoder import SpladeEncoder
from splade_os.encoding.torch.head import term_weights
from splade_os.encoding.torch.model import ends_in_projection, hidden_states, load_masked_lm, pad
from splade_os.errors import ModelError

_CPU_GROUP_TOKENS, _GPU_GROUP_TOKENS = 4096, 131_072
# Another pass through the model costs about as much as this much padding.
_CPU_PASS_TOKENS, _GPU_PASS_TOKENS = 256, 8192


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

    def vectors(self, queries: Sequence[str], documents: Sequence[str], wrapper: Any = None) -> tuple[Tensor, Tensor]:
        """Encode queries and documents as dense (text, token) tensors. `wrapper` runs the model across processes."""
        if not self.expands_queries:
            return self._literal(queries), self._expanded(documents, wrapper)
        both = self._expanded([*queries, *documents], wrapper)
        return both[: len(queries)], both[len(queries) :]

    def _literal(self, queries: Sequence[str]) -> Tensor:
        vectors = torch.zeros(len(queries), len(self.is_term))
        for row, vector in zip(vectors, self.base.encode_queries(queries), strict=True):
            row[[self._tokenizer.id_of(token) for token in vector]] = torch.tensor(list(vector.values()))
        return vectors.to(self.masked_lm.device)

    def _expanded(self, texts: Sequence[str], wrapper: Any) -> Tensor:
        model, room = self.masked_lm, self._tokenizer.room(self.config.max_length)
        self.is_term = self.is_term.to(model.device)
        if not texts:
            return torch.zeros(0, len(self.is_term), device=model.device)
        windows = [self._tokenizer.framed(ids[:room]) for ids in self._tokenizer.ids(texts)]
        order = sorted(range(len(windows)), key=lambda position: -len(windows[position]))
        head = model.get_output_embeddings(), self.config.pooling, self.config.activation
        parts = []
        for group in _of_like_length([windows[position] for position in order], model.device.type == "cpu"):
            ids, mask = pad(group, model.config.pad_token_id or 0, model.device)
            parts.append(term_weights(hidden_states(model, ids, mask.long(), wrapper), mask, *head))
        return torch.cat(parts)[torch.tensor(order).argsort()] * self.is_term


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
