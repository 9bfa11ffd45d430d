"""The faster graph: int8 layers, and a cheap screen that picks which tokens get an exact logit.

Why the screen works
--------------------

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

5. Tokens with a positive bound get an exact fp32 logit, and so do the text's own tokens. A needless candidate costs
   only time.

At full rank no coordinate is left out, and the margin covers int8 rounding instead: 2% of the spread of the whole
product. Either way the bound is probable, not certain, so `preparation.py` checks each graph against fp32.
"""

from dataclasses import dataclass

import numpy as np

from splade_os.encoding.checkpoint.weights import Weights
from splade_os.encoding.formula import Array
from splade_os.encoding.onnx.graph import Graph

# What int8 rounding adds to a screened logit, as a share of its spread.
_ROUNDING_SHARE = 0.02


@dataclass(frozen=True)
class Shortcuts:
    """Which approximations a graph makes."""

    int8_layers: bool
    # How many directions of the hidden state the screen looks at. None: no screen.
    screen_rank: int | None

    def __str__(self) -> str:
        screen = f" and a screen of rank {self.screen_rank}" if self.screen_rank else ""
        return f"{'int8' if self.int8_layers else 'fp32'} layers{screen}"


def screen_margin(positions: int) -> float:
    """The margin in standard deviations. It is wider for a short text, where one missed term matters more."""
    return 3.6 + 10 / positions**0.5


class FastGraph(Graph):
    """A graph with shortcuts. `activations` holds each linear layer's input on the calibration texts."""

    def __init__(self, weights: Weights, activations: dict[str, Array], shortcuts: Shortcuts):
        super().__init__(weights)
        self._activations = activations
        self._shortcuts = shortcuts

    def linear(self, inputs: str, role: str) -> tuple[str, Array]:
        """A linear layer in int8, if the shortcuts allow it."""
        if not self._shortcuts.int8_layers or role == "transform" or self.is_one_position:
            return super().linear(inputs, role)
        weight, bias = self.weights[role]
        activations = self._activations[role]
        # After GELU nearly all values are about zero and the rest positive, so the range is used as it is.
        after_gelu = role.endswith("down")
        mean = activations.mean(0)
        if not after_gelu:
            inputs, activations, bias = self.op("Sub", inputs, mean), activations - mean, bias + weight @ mean
        # A few channels are far larger than the rest. The weights take over half of that imbalance.
        size = np.square(np.square(activations)).mean(0) ** 0.25
        balance = np.sqrt((np.maximum(size, np.median(size)) + 1e-6) / (_root_mean_square(weight, 0) + 1e-6))
        weight = weight * balance
        inputs = self.op("Mul", inputs, 1 / balance)
        steps = _steps_without_overflow(weight)
        rounded = np.rint(weight / steps[:, None])
        if after_gelu:
            bias = bias + weight @ (mean / balance) - steps * (rounded @ (mean / balance))
        matrix = rounded.astype(np.int8).T
        if role.endswith(("attention", "up")):
            return self.op("DynamicQuantizeMatMul", inputs, matrix, steps), bias
        # With no layer norm before them, a few positions are far larger too, so each gets a scale of its own.
        peak = self.op("ReduceMax", inputs if after_gelu else self.op("Abs", inputs), axes=[2])
        peak = self.op("Max", peak, np.float32(1e-2))
        product = self.op("DynamicQuantizeMatMul", self.op("Div", inputs, peak), matrix, steps)
        return self.op("Mul", product, peak), bias

    def peak_logits(self, hidden: str) -> tuple[str, str]:
        """The ids of the tokens that pass the screen, and their exact highest logits."""
        if self._shortcuts.screen_rank is None:
            return super().peak_logits(hidden)
        bounds = self._upper_bounds(hidden, self._shortcuts.screen_rank)
        # A text's own tokens are what the screen is worst at.
        own = self.input("ids", np.int64)
        ones = self.op("Expand", np.float32(1), self.op("Shape", own))
        ids = self.positive(self.op("ScatterElements", bounds, own, ones))
        # The decoder is an input, so that it is neither copied nor cached.
        rows = self.op("Gather", self.input("decoder", np.float32), ids)
        peaks = self.op("ReduceMax", self.op("FusedMatMul", rows, hidden, transB=1), axes=[1], keepdims=0)
        return ids, self.op("Add", peaks, self.op("Gather", self.weights["decoder"].bias, ids))

    def _upper_bounds(self, hidden: str, rank: int) -> str:
        """Each token's highest logit in the leading directions, plus a margin for all the others.

        The margin grows with how much of a hidden state lies outside those directions, so unfamiliar
        text gets more candidates, and not worse ones.
        """
        weight, bias = self.weights["decoder"]
        activations = self._activations["decoder"]
        to_coordinates, loadings = _leading_directions(weight, activations)
        is_partial = rank < len(to_coordinates)
        rest = slice(rank if is_partial else 0, None)
        spread = _root_mean_square(loadings[:, rest], 1) * (1 if is_partial else _ROUNDING_SHARE)
        # The margin is one more coordinate. Both sides share each coordinate's size, for rounding's sake.
        columns = np.column_stack([loadings[:, :rank], spread])
        typical = np.append(np.ones(rank), screen_margin(100) * np.sqrt(loadings[0, rest].size))
        balance = np.sqrt((_root_mean_square(columns, 0) + 1e-9) / typical).astype(np.float32)

        centred = self.op("Sub", hidden, activations.mean(0))
        leading = self.op("MatMul", centred, to_coordinates[:, :rank])
        margin = self.op("Mul", self._length(centred, to_coordinates[:, rest]), self.input("margin", np.float32))
        features = self.op("Mul", self.op("Concat", leading, margin, axis=1), balance)
        peaks = self._int8_peaks(columns / balance, self.op("Transpose", features))
        return self.op("Add", peaks, bias + weight @ activations.mean(0))

    def _length(self, vectors: str, basis: Array) -> str:
        """Roughly, each vector's length in these coordinates."""
        steps = _steps_without_overflow(basis.T)
        coordinates = self.op("DynamicQuantizeMatMul", vectors, np.rint(basis / steps).astype(np.int8), steps)
        return self.op("Sqrt", self.op("ReduceSum", self.op("Mul", coordinates, coordinates), np.array([1])))

    def _int8_peaks(self, matrix: Array, features: str) -> str:
        """The maximum is taken on the integers. 8 bits by 7 cannot overflow."""
        steps = np.abs(matrix).max(1) / 127 + np.float32(1e-12)
        rounded = (np.rint(matrix / steps[:, None]) + 128).astype(np.uint8)
        step = self.op("Div", self.op("ReduceMax", self.op("Abs", features), keepdims=0), np.float32(63))
        features = self.op("QuantizeLinear", features, step, np.int8(0))
        peaks = self.peaks(rounded, lambda rows: self.op("MatMulInteger", rows, features, np.uint8(128)))
        return self.op("Mul", self.op("Cast", peaks, to=1), self.op("Mul", steps, step))


def _leading_directions(weight: Array, activations: Array) -> tuple[Array, Array]:
    """Whitened coordinates of the hidden state, ordered by their effect on the logits, and those effects."""
    variances, axes = np.linalg.eigh(np.cov(activations.T))
    # The sample is small, so no direction is taken for unused.
    deviations = np.sqrt(variances.clip(0) + 0.1 * np.median(variances) + 1e-9)
    covariance_root = axes * deviations
    _, order = np.linalg.eigh(covariance_root.T @ (weight.T @ weight) @ covariance_root)
    order = order[:, ::-1]
    return ((axes / deviations) @ order).astype(np.float32), weight @ (covariance_root @ order).astype(np.float32)


def _steps_without_overflow(weight: Array) -> Array:
    """AVX2 adds two neighbouring products in 16 bits, so two neighbouring weights may total 128 at most."""
    pairs = np.abs(weight[:, 0:-1:2] + weight[:, 1::2]).max(1)
    return np.maximum(pairs, np.abs(weight).max(1)) / 127 + np.float32(1e-12)


def _root_mean_square(matrix: Array, axis: int) -> Array:
    return np.sqrt(np.einsum("ij,ij->j" if axis == 0 else "ij,ij->i", matrix, matrix) / matrix.shape[axis])
