"""The SPLADE formula, for NumPy arrays and torch tensors alike."""

from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Stored vectors depend on these two.
_LATER_WINDOW_SHARE = 0.8
_LENGTH_EXPONENT = 0.2


class Terms(NamedTuple):
    """The token ids with a positive weight, and those weights."""

    ids: Array
    weights: Array


class Backend(Protocol):
    def encode(self, windows: list[list[int]], alone: bool = False) -> list[Terms]:
        """`alone` says that no other call runs beside this one, so it may take all the threads."""

    def logits(self, window: list[int], columns: list[int]) -> Array:
        """Positions by tokens, in fp32."""

    def prepare(self) -> None:
        """Do any one-off work that makes encoding faster."""


def saturate(logits: Any, activation: str, arrays: ModuleType = np) -> Any:
    """log(1 + relu(x)), or the logarithm twice. It is monotone, so a maximum can be taken first."""
    weights = arrays.log1p(logits.clip(min=0))
    return arrays.log1p(weights) if activation == "log1p_relu" else weights


def pool_windows(windows: list[Terms], length: float) -> Terms:
    """Each term's highest weight in any window. `length` is the tokens read, in full windows.

    A plain maximum only ever adds terms and weight, so long documents would take nearly every top place.
    docs/models.md has the measurements behind the two discounts.
    """
    if len(windows) == 1:
        return windows[0]
    ids, slots = np.unique(np.concatenate([window.ids for window in windows]), return_inverse=True)
    discounted = [windows[0].weights, *(window.weights * _LATER_WINDOW_SHARE for window in windows[1:])]
    weights = np.zeros(len(ids), np.float32)
    np.maximum.at(weights, slots, np.concatenate(discounted))
    return Terms(ids, weights * length**-_LENGTH_EXPONENT)
