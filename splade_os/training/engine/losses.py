"""The paper's losses. Vectors are dense tensors of (text, token)."""

import torch
from torch import Tensor


def ranking_loss(queries: Tensor, positives: Tensor, negatives: Tensor, relevant: Tensor | None = None) -> Tensor:
    """Each positive against its query's own negative and the batch's other positives.

    `relevant[i, j]` says that positive j also answers query i, and so is no negative for it.
    """
    scores = queries @ positives.T
    own = torch.arange(len(scores), device=scores.device)
    if relevant is not None:
        scores = scores.masked_fill(relevant & (own != own.unsqueeze(1)), -torch.inf)
    return torch.nn.functional.cross_entropy(torch.cat([scores, (queries * negatives).sum(1, keepdim=True)], 1), own)


def margin_mse(queries: Tensor, positives: Tensor, negatives: Tensor, margins: Tensor) -> Tensor:
    """The mean squared error between the model's margins and the teacher's."""
    return ((queries * (positives - negatives)).sum(1) - margins).square().mean()


def flops(vectors: Tensor) -> Tensor:
    """The FLOPS regulariser: the sum of each token's squared mean weight."""
    return vectors.mean(0).square().sum()


def l1(vectors: Tensor) -> Tensor:
    """The L1 regulariser: the mean of each vector's total weight."""
    return vectors.sum(1).mean()


def ramp(step: int, steps: int) -> float:
    """Return the share of each lambda that applies at `step`. It grows quadratically until `steps`."""
    return min(1.0, step / steps) ** 2 if steps else 1.0
