"""The SPLADE formula: from a language model's logits to term weights, and from term weights to a score.

A masked language model reads a text and gives a logit `x[i, j]` for every position `i` and every token `j` of its
vocabulary, including tokens that are not in the text. Then:

    saturate         s[i, j] = log(1 + relu(x[i, j]))
    pool_positions   w[j]    = the maximum (or the sum) of s[i, j] over the positions i
    pool_windows     w[j]    = the discounted maximum of w[j] over the windows of a long text
    score            sum over j of w_query[j] * w_document[j]

Most weights are zero, so an inverted index can hold the rest and compute the score.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Terms(NamedTuple):
    """A sparse vector: the token ids with a positive weight, and those weights."""

    ids: Array
    weights: Array


def saturate(logits: Any, activation: str, arrays: ModuleType = np) -> Any:
    """Turn logits into weights: `log(1 + relu(x))`.

    Args:
        logits: An array or a tensor of any shape.
        activation: `relu`, or `log1p_relu` to take the logarithm twice.
        arrays: `numpy` or `torch`, whichever `logits` belongs to.
    """
    weights = arrays.log1p(logits.clip(min=0))
    return arrays.log1p(weights) if activation == "log1p_relu" else weights


def pool_positions(logits: Any, mask: Any, pooling: str, activation: str, arrays: ModuleType = np) -> Any:
    """Give each token of the vocabulary one weight for a whole window.

    Args:
        logits: Shaped (window, position, token).
        mask: Shaped (window, position), and false at padding.
        pooling: `max` or `sum`.
        activation: As for `saturate`.
        arrays: As for `saturate`.

    Returns:
        Weights shaped (window, token).
    """
    weights = saturate(logits, activation, arrays) * mask[..., None]
    return weights.sum(-2) if pooling == "sum" else arrays.amax(weights, -2)


def terms_of_highest_logits(ids: Array, highest: Array, activation: str) -> Terms:
    """`pool_positions` with max pooling, from each token's highest logit alone.

    `saturate` never decreases, so the maximum can be taken first. A back end then never holds all the logits.
    """
    positive = highest > 0
    return Terms(ids[positive], saturate(highest[positive], activation))


def pool_windows(windows: list[Terms], length: float, later_window_share: float, length_exponent: float) -> Terms:
    """Join the windows of a long text: each term keeps its highest weight in any of them.

    A plain maximum only ever adds terms and weight, so long documents would take nearly every top place.
    Later windows and long texts are therefore discounted. docs/models.md has the measurements.

    Args:
        windows: The terms of each window, in the text's order.
        length: The number of tokens read, divided by the length of a full window.
        later_window_share: What the weights of every window but the first are multiplied by.
        length_exponent: All weights are divided by `length` to this power.
    """
    if len(windows) == 1:
        return windows[0]
    ids, slots = np.unique(np.concatenate([window.ids for window in windows]), return_inverse=True)
    discounted = [windows[0].weights, *(window.weights * later_window_share for window in windows[1:])]
    weights = np.zeros(len(ids), np.float32)
    np.maximum.at(weights, slots, np.concatenate(discounted))
    return Terms(ids, weights * length**-length_exponent)


def score(query: Terms, document: Terms) -> float:
    """The dot product. In a search, the cluster computes it."""
    _, in_query, in_document = np.intersect1d(query.ids, document.ids, return_indices=True)
    return float(query.weights[in_query].astype(float) @ document.weights[in_document])
