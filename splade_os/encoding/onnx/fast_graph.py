"""The faster graph: int8 layers, and exact logits only for the tokens that pass a screen."""

from dataclasses import dataclass

import numpy as np

from splade_os.encoding.checkpoint.weights import Weights
from splade_os.encoding.formula import Array
from splade_os.encoding.onnx import int8
from splade_os.encoding.onnx.graph import Graph, Normed
from splade_os.encoding.onnx.screen import Screen


@dataclass(frozen=True)
class Shortcuts:
    """Which approximations a graph makes."""

    int8_layers: bool
    # The layer of the head, whose errors reach the logits most directly.
    int8_transform: bool = False
    screen: bool = False
    # How many directions of the hidden state the rough screen looks at. None: only the fine screen.
    rough_rank: int | None = None

    def __str__(self) -> str:
        transform = ", an int8 head" * self.int8_transform
        screens = " and two screens" if self.rough_rank else " and a screen" * self.screen
        return f"{'int8' if self.int8_layers else 'fp32'} layers{transform}{screens}"


class FastGraph(Graph):
    """A graph with shortcuts. `activations` holds each linear layer's input on the calibration texts."""

    def __init__(self, weights: Weights, activations: dict[str, Array], shortcuts: Shortcuts):
        super().__init__(weights)
        self._activations = activations
        self._shortcuts = shortcuts

    def linear(self, hidden: Normed, role: str) -> str:
        """In int8, if the shortcuts allow it. The layer norm centres and balances the input."""
        if not self._is_int8(role):
            return super().linear(hidden, role)
        weight, bias = self.weights[role]
        mean = self._activations[role].mean(0)
        balance = int8.balance(weight, self._activations[role] - mean)
        inputs, no_zero_point = self.norm(hidden, plus=-mean, over=balance), ""
        return self.op(
            "DynamicQuantizeMatMul", inputs, *int8.signed(weight * balance), no_zero_point, bias + weight @ mean
        )

    def product(self, inputs: str, role: str) -> tuple[str, Array]:
        """In int8, if the shortcuts allow it."""
        if not self._is_int8(role):
            return super().product(inputs, role)
        weight, bias = self.weights[role]
        activations = self._activations[role]
        mean = activations.mean(0)
        # After GELU nearly all values are about zero and the rest positive, so the range is used as it is.
        after_gelu = role.endswith("down")
        balance = int8.balance(weight, activations if after_gelu else activations - mean)
        matrix, steps = int8.signed(weight * balance)
        inputs = self.op("Mul", inputs if after_gelu else self.op("Sub", inputs, mean), 1 / balance)
        # The mean's share of the product is exact either way.
        bias = bias + weight @ mean - (steps * ((mean / balance) @ matrix) if after_gelu else 0)
        # With no layer norm before them, a few positions are far larger too, so each gets a scale of its own.
        peak = self.op("ReduceMax", inputs if after_gelu else self.op("Abs", inputs), axes=[2])
        peak = self.op("Max", peak, np.float32(1e-2))
        product = self.op("DynamicQuantizeMatMul", self.op("Div", inputs, peak), matrix, steps)
        return self.op("Mul", product, peak), bias

    def peak_logits(self, hidden: str) -> tuple[str, str]:
        """The ids of the tokens that pass the screen, and their exact highest logits."""
        if not self._shortcuts.screen:
            return super().peak_logits(hidden)
        ids = Screen(self, hidden, self._activations["decoder"]).candidates(self._shortcuts.rough_rank)
        # The decoder is an input, so that it is neither copied nor cached.
        rows = self.op("Gather", self.input("decoder", np.float32), ids)
        peaks = self.op("ReduceMax", self.op("FusedMatMul", rows, hidden, transB=1), axes=[1], keepdims=0)
        return ids, self.op("Add", peaks, self.op("Gather", self.weights["decoder"].bias, ids))

    def _is_int8(self, role: str) -> bool:
        allowed = self._shortcuts.int8_transform if role == "transform" else self._shortcuts.int8_layers
        return allowed and not self.is_one_position
