"""Two cheap screens that pick which tokens get an exact logit.

The rough screen
----------------

The logit of token j at position i is `x[i, j] = w[j] . h[i] + b[j]`, for a hidden state h of width d. Only a token
whose highest logit is positive gets a weight, and few do. So a cheap upper bound on that logit rules out most tokens.

1. Whiten the hidden state. On the calibration texts it has the mean `mu` and the covariance `C C'`. The coordinates
   `inverse(C) (h - mu)` are uncorrelated, with variance 1, and stay so under any rotation R.

2. Choose R as the eigenvectors of `C' W' W C`, largest eigenvalue first. Each eigenvalue is the variance that its
   coordinate causes in the logits, summed over the vocabulary. Nothing is approximated yet:

       z[i] = R' inverse(C) (h[i] - mu)      the coordinates
       l[j] = R' C' w[j]                     the loadings
       x[i, j] = l[j] . z[i] + c[j]          where c[j] = b[j] + w[j] . mu

3. Compute that product for the first r coordinates only. The other m = d - r contribute `l_rest[j] . z_rest[i]`.
   If `z_rest[i]` points in a random direction, this has mean 0 and the standard deviation

       |l_rest[j]| |z_rest[i]| / sqrt(m) = spread[j] |z_rest[i]|

   where `spread[j]` is the root mean square of `l_rest[j]`.

4. Allow k standard deviations for it, with k from `screen_margin`:

       bound[j] = max over i of (l_first[j] . z_first[i] + spread[j] k |z_rest[i]|) + c[j]

   The margin is a number of the token times a number of the position. It is therefore just one more coordinate, and
   all the bounds are a single int8 matrix product of width r + 1.

The fine screen
---------------

The tokens that are left, and the text's own, get the whole product in int8. Only rounding is then unknown. Each of the
d terms is off by a uniform share of a step, so with the steps s[j] of the weights and s of the hidden states, the
standard deviation is at most

    (s |w[j]| + s[j] |h[i]|) / sqrt(12)

A narrow model has only this screen. In both, a needless candidate costs only time, and the bound is probable, not
certain. So `preparation.py` checks each graph against fp32.
"""

import numpy as np

from splade_os.encoding.formula import Array
from splade_os.encoding.onnx import int8
from splade_os.encoding.onnx.graph import Graph

_ROUNDING_DEVIATIONS = 3


def screen_margin(positions: int) -> float:
    """The rough screen's margin in standard deviations. It is wider for a short text, where one term matters more."""
    return 3.6 + 10 / positions**0.5


class Screen:
    """Adds the screens to a graph. `activations` is what `hidden` holds on the calibration texts."""

    def __init__(self, graph: Graph, hidden: str, activations: Array):
        weight, bias = graph.weights["decoder"]
        mean = activations.mean(0)
        self._graph, self._op = graph, graph.op
        self._weight, self._bias, self._centred = weight, bias + weight @ mean, activations - mean
        self._balance = int8.balance(weight, self._centred)
        self._hidden = graph.op("Mul", graph.op("Sub", hidden, mean), 1 / self._balance)

    def candidates(self, rough_rank: int | None) -> str:
        """The ids of the tokens whose highest logit may be positive."""
        graph, op = self._graph, self._op
        if rough_rank is None:
            return graph.positive(self._fine_bounds(None))
        # A text's own tokens are what the rough screen is worst at.
        own = graph.input("ids", np.int64)
        ones = op("Expand", np.float32(1), op("Shape", own))
        ids = graph.positive(op("ScatterElements", self._rough_bounds(rough_rank), own, ones))
        return op("Gather", ids, graph.positive(self._fine_bounds(ids)))

    def _rough_bounds(self, rank: int) -> str:
        """Each token's highest logit in the leading directions, plus a margin for all the others.

        The margin grows with how much of a hidden state lies outside those directions, so unfamiliar
        text gets more candidates, and not worse ones.
        """
        op = self._op
        to_coordinates, loadings = _leading_directions(self._weight, self._centred)
        # The margin is one more coordinate. Both sides share each coordinate's size, for rounding's sake.
        columns = np.column_stack([loadings[:, :rank], int8.root_mean_square(loadings[:, rank:], 1)])
        typical = np.append(np.ones(rank), screen_margin(100) * np.sqrt(len(to_coordinates) - rank))
        sizes = np.sqrt((int8.root_mean_square(columns, 0) + 1e-9) / typical).astype(np.float32)

        leading, rest = (
            op("DynamicQuantizeMatMul", self._hidden, *int8.signed(basis.T * self._balance))
            for basis in np.hsplit(to_coordinates, [rank])
        )
        margin = op("Mul", self._lengths(rest), self._graph.input("margin", np.float32))
        rows, steps = int8.unsigned(columns / sizes)
        peaks, step = self._peaks(rows, op("Mul", op("Concat", leading, margin, axis=1), sizes))
        return op("Add", op("Mul", peaks, op("Mul", steps, step)), self._bias)

    def _fine_bounds(self, ids: str | None) -> str:
        """The highest logit in int8, plus a margin for rounding: of these tokens, or of all."""
        op, weight = self._op, self._weight * self._balance

        def chosen(values: Array) -> str | Array:
            return op("Gather", values, ids) if ids else values

        rows, steps = int8.unsigned(weight)
        peaks, step = self._peaks(chosen(rows), self._hidden)
        deviations = np.float32(_ROUNDING_DEVIATIONS / 12**0.5)
        of_states = chosen(deviations * int8.root_mean_square(weight, 1) * weight.shape[1] ** 0.5)
        of_weights = op("Mul", op("ReduceMax", self._lengths(self._hidden), keepdims=0), deviations)
        logits = op("Mul", op("Add", op("Mul", peaks, step), of_weights), chosen(steps))
        return op("Add", op("Add", logits, op("Mul", of_states, step)), chosen(self._bias))

    def _lengths(self, vectors: str) -> str:
        return self._op("Sqrt", self._op("ReduceSum", self._op("Mul", vectors, vectors), np.array([1])))

    def _peaks(self, rows: str | Array, features: str) -> tuple[str, str]:
        """Each row's highest product with the rounded features, and their step. 8 bits by 7 cannot overflow."""
        op = self._op
        step = op("Div", op("ReduceMax", op("Abs", features), keepdims=0), np.float32(63))
        rounded = op("Transpose", op("QuantizeLinear", features, step, np.int8(0)))
        peaks = self._graph.peaks(rows, lambda block: op("MatMulInteger", block, rounded, np.uint8(128)))
        return op("Cast", peaks, to=1), step


def _leading_directions(weight: Array, activations: Array) -> tuple[Array, Array]:
    """Whitened coordinates of the hidden state, ordered by their effect on the logits, and those effects."""
    variances, axes = np.linalg.eigh(np.cov(activations.T))
    # The sample is small, so no direction is taken for unused.
    deviations = np.sqrt(variances.clip(0) + 0.1 * np.median(variances) + 1e-9)
    covariance_root = axes * deviations
    _, order = np.linalg.eigh(covariance_root.T @ (weight.T @ weight) @ covariance_root)
    order = order[:, ::-1]
    return ((axes / deviations) @ order).astype(np.float32), weight @ (covariance_root @ order).astype(np.float32)
