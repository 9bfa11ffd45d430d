"""The paper's losses. Vectors are dense tensors of (text, token)."""

import torch
from torch import Tensor


def ranking_loss(scores: Tensor, is_rival: Tensor) -> Tensor:
    """The softmax cross-entropy of each query's positive against its rivals.

    Both are (query, document) tensors, and document i is the positive of query i.
    """
    own = torch.arange(len(scores), device=scores.device)
    competes = is_rival | (own.unsqueeze(1) == torch.arange(scores.shape[1], device=scores.device))
    return torch.nn.functional.cross_entropy(scores.masked_fill(~competes, -torch.inf), own)


def margin_mse(scores: Tensor, margins: Tensor) -> Tensor:
    """The mean squared error between the model's margins and the teacher's. The positives precede the negatives."""
    return (scores.diagonal() - scores.diagonal(len(scores)) - margins).square().mean()


def imitation(scores: Tensor, wanted: Tensor) -> Tensor:
    """The mean Kullback-Leibler divergence of each query's softmax over the documents from the wanted one."""
    return torch.nn.functional.kl_div(scores.log_softmax(1), wanted.softmax(1), reduction="batchmean")


def flops(vectors: Tensor) -> Tensor:
    """Each token's part of the FLOPS regulariser: its squared mean weight."""
    return vectors.mean(0).square()


def l1(vectors: Tensor) -> Tensor:
    """Each token's part of the L1 regulariser: its mean weight."""
    return vectors.mean(0)


def ramp(step: int, steps: int) -> float:
    """Return the share of each lambda that applies at `step`. It grows quadratically until `steps`."""
    return min(1.0, step / steps) ** 2 if steps else 1.0
