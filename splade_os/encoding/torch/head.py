"""The SPLADE head in torch, for inference and training alike. It never holds all the logits at once."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, linear
from torch.utils.checkpoint import checkpoint

from splade_os.encoding.formula import pool_positions, saturate

# On a CPU a block of logits stays in the cache; on a GPU it is large enough to hide the cost of a launch.
_CPU_BLOCK_LOGITS, _GPU_BLOCK_LOGITS = 2**20, 2**28
_COLUMN_MULTIPLE = 256


def term_weights(hidden: Tensor, mask: Tensor, projection: Any, pooling: str, activation: str) -> Tensor:
    """From hidden states (text, position, width) to fp32 weights (text, token). `mask` marks the real positions."""
    weight = projection.weight
    bias = weight.new_zeros(len(weight)) if projection.bias is None else projection.bias
    if pooling == "sum":
        sums = [
            checkpoint(_summed, hidden, mask, *block, activation, use_reentrant=False, preserve_rng_state=False)
            for block in _blocks(hidden, weight, bias)
        ]
        return torch.cat(sums, 1)
    # Padding repeats the first position, which leaves every maximum as it is.
    hidden = torch.where(mask.unsqueeze(-1), hidden, hidden[:, :1])
    if torch.is_grad_enabled():
        return saturate(_HighestLogits.apply(hidden, weight, bias), activation, torch)
    highest = torch.cat([linear(hidden, block).amax(1) for block, _ in _blocks(hidden, weight, bias)], 1)
    return saturate(highest.float() + bias.float(), activation, torch)


def pooled_logits(logits: Tensor, mask: Tensor, pooling: str, activation: str) -> Tensor:
    """The formula as written, for a model whose logits come all at once."""
    return pool_positions(logits.float(), mask, pooling, activation, torch)


def _summed(hidden: Tensor, mask: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    return pooled_logits(linear(hidden, weight, bias), mask, "sum", activation)


def _blocks(hidden: Tensor, weight: Tensor, bias: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    logits = _CPU_BLOCK_LOGITS if hidden.is_cpu else _GPU_BLOCK_LOGITS
    columns = _COLUMN_MULTIPLE * max(1, logits // (hidden.shape[0] * hidden.shape[1] * _COLUMN_MULTIPLE))
    return zip(weight.split(columns), bias.split(columns), strict=True)


class _HighestLogits(torch.autograd.Function):  # type: ignore[misc]
    """Each token's highest logit. Only a positive one has a gradient, and only through the position that won."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        found = [_winners(linear(hidden, block), offset) for block, offset in _blocks(hidden, weight, bias)]
        highest, positions = (torch.cat(parts, 1) for parts in zip(*found, strict=True))
        context.save_for_backward(hidden, weight, highest, positions)
        return highest

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden, weight, highest, positions = context.saved_tensors
        gradient = gradient * (highest > 0)
        tokens, texts = gradient.T.nonzero(as_tuple=True)
        rows, states = texts * hidden.shape[1] + positions[texts, tokens], hidden.flatten(0, 1)
        shares = gradient[texts, tokens]
        by_row = rows.argsort(stable=True)
        to_states = _weighted_sums(weight, tokens[by_row], shares[by_row], rows[by_row], len(states))
        to_weight = _weighted_sums(states, rows, shares, tokens, len(weight))
        return to_states.view_as(hidden), to_weight, gradient.sum(0)


def _winners(logits: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    if not logits.is_cpu:
        highest, positions = logits.max(1)
        return highest.float() + bias, positions
    # A CPU finds a maximum far faster than its place, so only the few positive ones are looked for.
    highest = logits.amax(1).float() + bias
    texts, tokens = (highest > 0).nonzero(as_tuple=True)
    positions = torch.zeros_like(highest, dtype=torch.long)
    positions[texts, tokens] = logits[texts, :, tokens].argmax(1)
    return highest, positions


def _weighted_sums(table: Tensor, rows: Tensor, shares: Tensor, groups: Tensor, count: int) -> Tensor:
    """For each of `count` sorted groups, its rows of `table` times their shares. No row is copied."""
    starts = torch.searchsorted(groups.contiguous(), torch.arange(count, device=groups.device))
    return embedding_bag(rows, table.detach().float(), starts, mode="sum", per_sample_weights=shares)
