"""The model being trained: texts to dense SPLADE vectors, with gradients."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splade_os.encoding.encoder import SpladeEncoder
from splade_os.encoding.torch.head import term_weights
from splade_os.encoding.torch.model import ends_in_projection, hidden_states, load_masked_lm, pad
from splade_os.errors import ModelError

_CPU_GROUP_TOKENS, _GPU_GROUP_TOKENS = 4096, 131_072
# Another pass through the model costs about as much as this much padding.
_CPU_PASS_TOKENS, _GPU_PASS_TOKENS = 256, 8192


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
        self._scales: Tensor | None = None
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
        # With untied embeddings the head keeps a spare bias. Other processes would wait for its gradient.
        bias = self.masked_lm.get_output_embeddings().bias
        for each in self.masked_lm.parameters():
            if bias is not None and each is not bias and each.shape == bias.shape:
                each.requires_grad_(False)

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
        chosen = slice(None) if tokens is None else tokens
        projection, is_term = self._projection(chosen), self.is_term.to(model.device)[chosen]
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

    def scale_terms(self, factor: Callable[[str], float]) -> None:
        """Multiply each term's logits by a fixed factor from now on."""
        factors = [factor(token) for token in self._tokenizer.tokens][: len(self.is_term)]
        self._scales = torch.ones(len(self.is_term))
        self._scales[: len(factors)] = torch.tensor(factors)

    def absorb_scales(self) -> None:
        """Move the factors of `scale_terms` into the model's own weights."""
        if self._scales is None:
            return
        projection, (weight, bias) = self.masked_lm.get_output_embeddings(), self._projection(slice(None))
        # The input embeddings are usually the same tensor, and must stay as they are.
        self.masked_lm.config.tie_word_embeddings, self._scales = False, None
        projection.weight = torch.nn.Parameter(weight.detach())
        projection.bias = None if bias is None else torch.nn.Parameter(bias.detach())

    def _projection(self, tokens: Tensor | slice) -> _Projection:
        layer = self.masked_lm.get_output_embeddings()
        weight, bias = layer.weight[tokens], None if layer.bias is None else layer.bias[tokens]
        if self._scales is None:
            return _Projection(weight, bias)
        scales = self._scales.to(weight.device)[tokens]
        return _Projection(weight * scales.unsqueeze(1), None if bias is None else bias * scales)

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
