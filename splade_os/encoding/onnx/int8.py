"""Rounding a matrix product to 8 bits with little loss."""

import numpy as np

from splade_os.encoding.formula import Array


def balance(weight: Array, activations: Array) -> Array:
    """What to divide each input channel by, and to multiply its weights by.

    A few channels are far larger than the rest. The weights take over half of that imbalance.
    """
    size = np.square(np.square(activations)).mean(0) ** 0.25
    return np.sqrt((np.maximum(size, np.median(size)) + 1e-6) / (root_mean_square(weight, 0) + 1e-6))


def signed(weight: Array) -> tuple[Array, Array]:
    """The right side of a product in int8, as inputs by outputs, and the step of each output."""
    # AVX2 adds two neighbouring products in 16 bits, so two neighbouring weights may total 128 at most.
    pairs = np.abs(weight[:, 0:-1:2] + weight[:, 1::2]).max(1)
    steps = np.maximum(pairs, np.abs(weight).max(1)) / 127 + np.float32(1e-12)
    return np.rint(weight / steps[:, None]).astype(np.int8).T, steps


def unsigned(weight: Array) -> tuple[Array, Array]:
    """The left side of a product, with zero at 128, and the step of each row."""
    steps = np.maximum(weight.max(1), -weight.min(1)) / 127 + np.float32(1e-12)
    scaled = weight / steps[:, None]
    scaled += 128.5
    return scaled.astype(np.uint8), steps


def root_mean_square(matrix: Array, axis: int) -> Array:
    """Of each column for axis 0, and of each row for axis 1."""
    return np.sqrt(np.einsum("ij,ij->j" if axis == 0 else "ij,ij->i", matrix, matrix) / matrix.shape[axis])
