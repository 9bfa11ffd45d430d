"""Builds the ONNX graph of a BERT-shaped masked language model straight from its weights."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from splade_os.cache import cache_folder, load_checked, save_checked
from splade_os.encoding.checkpoint.files import digest
from splade_os.encoding.checkpoint.weights import Weights
from splade_os.encoding.formula import Array

# The serialised graph under GRAPH, and the large tensors that it refers to by name.
Program = dict[str, Array]
GRAPH = "graph"

# Few enough columns that a window's logits stay in the processor's cache.
VOCABULARY_BLOCK = 1024

_VERSIONS = {"opset": 17, "ir": 9}
_MICROSOFT_OPS = {"FusedMatMul", "MultiHeadAttention", "Gelu", "DynamicQuantizeMatMul"}


class Normed(NamedTuple):
    """A layer norm that is yet to be computed, so that each reader can have its own scale and shift for free."""

    inputs: str
    role: str


class Graph:
    """Builds the fp32 graph. A method that adds operators returns the name of their output.

    The graph reads one window's embeddings, so it needs neither padding nor a mask. It gives token ids and their
    highest logits. Every token with a positive logit is among them.
    """

    def __init__(self, weights: Weights):
        self.weights = weights
        self.linear_inputs: dict[str, str] = {}
        # Whether the operators now being added see only the first position.
        self.is_one_position = False
        self._inputs: dict[str, type] = {}
        self._nodes: list[tuple[str, list[str], list[str], dict[str, Any]]] = []
        self._tensors: dict[str, Array] = {}

    def build(self) -> Program:
        """The whole model, from embeddings to highest logits."""
        return self.program(*self.peak_logits(self.hidden_states()))

    def hidden_states(self) -> str:
        """What the vocabulary projection reads: positions by width."""
        transformed = self.op("Gelu", self.linear(self._layers(), "transform"))
        return self.op("Squeeze", self.norm(Normed(transformed, "transform_norm")), np.array([0]))

    def score(self) -> str:
        """A cross-encoder's score, which is read from the first position."""
        pooled = self.op(self.weights.pooler_activation, self.linear(self._layers(ends_at_first=True), "pooler"))
        return self.op("Add", *self.product(pooled, "score"))

    def _layers(self, ends_at_first: bool = False) -> Normed:
        hidden = Normed(self.input("embeddings", np.float32), "embedding_norm")
        for layer in range(self.weights.layers):
            query, key, value = self.split(self.linear(hidden, f"{layer}.attention"), 3)
            if ends_at_first and layer == self.weights.layers - 1:
                query, first = (self.op("Gather", each, np.array([0]), axis=1) for each in (query, hidden.inputs))
                hidden, self.is_one_position = Normed(first, hidden.role), True
            attended = self.op("MultiHeadAttention", query, key, value, num_heads=self.weights.heads)
            hidden = self._add_and_norm(hidden, attended, f"{layer}.attended")
            hidden = self._add_and_norm(hidden, self.op("Gelu", self.linear(hidden, f"{layer}.up")), f"{layer}.down")
        return hidden

    def _add_and_norm(self, residual: Normed, inputs: str, role: str) -> Normed:
        # The fused SkipLayerNormalization takes five times as long.
        product, bias = self.product(inputs, role)
        return Normed(self.op("Add", product, self.norm(residual, plus=bias)), f"{role}_norm")

    def norm(self, hidden: Normed, plus: Array | float = 0, over: Array | float = 1) -> str:
        """`(hidden + plus) / over`, in one operator."""
        scale, shift = self.weights[hidden.role]
        return self.op(
            "LayerNormalization", hidden.inputs, scale / over, (shift + plus) / over, epsilon=self.weights.epsilon
        )

    def linear(self, hidden: Normed, role: str) -> str:
        """A linear layer that follows a layer norm."""
        return self.op("Add", *self.product(self.norm(hidden), role))

    def product(self, inputs: str, role: str) -> tuple[str, Array]:
        """A linear layer's product and, apart from it, its bias."""
        layer = self.weights[role]
        self.linear_inputs[role] = inputs
        return self.op("FusedMatMul", inputs, layer.weight, transB=1), layer.bias

    def peak_logits(self, hidden: str) -> tuple[str, str]:
        """The ids of the tokens whose highest logit is positive, and those logits."""
        decoder = self.weights["decoder"]
        positions = self.op("Transpose", hidden)
        peaks = self.op(
            "Add", self.peaks(decoder.weight, lambda rows: self.op("MatMul", rows, positions)), decoder.bias
        )
        ids = self.positive(peaks)
        return ids, self.op("Gather", peaks, ids)

    def peaks(self, matrix: str | Array, product: Callable[[str | Array], str]) -> str:
        """Each row's highest product. Positions are the last axis, the only one that is reduced quickly."""
        blocks: Sequence[str | Array] = (
            [matrix]
            if isinstance(matrix, str)
            else np.split(matrix, range(VOCABULARY_BLOCK, len(matrix), VOCABULARY_BLOCK))
        )
        return self.op(
            "Concat", *(self.op("ReduceMax", product(rows), axes=[1], keepdims=0) for rows in blocks), axis=0
        )

    def positive(self, values: str) -> str:
        """The indices of the positive values."""
        return self.op("Squeeze", self.op("NonZero", self.op("Greater", values, np.float32(0))), np.array([0]))

    def input(self, name: str, kind: type) -> str:
        """Declare an input of the graph."""
        self._inputs[name] = kind
        return name

    def split(self, value: str, parts: int) -> list[str]:
        """Cut the last axis into equal parts."""
        outputs = [f"{value}_{part}" for part in range(parts)]
        self._nodes.append(("Split", [value], outputs, {"axis": -1}))
        return outputs

    def op(self, kind: str, *inputs: str | Array | np.generic, **attributes: Any) -> str:
        """Add one ONNX operator. An input is another operator's output, or a constant."""
        output = f"{kind}{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append((kind, names, [output], attributes))
        return output

    def _constant(self, value: Array | np.generic) -> str:
        name = f"tensor{len(self._tensors)}"
        self._tensors[name] = np.asarray(value, order="C")
        return name

    def program(self, *outputs: str) -> Program:
        """Serialise the graph with these outputs."""
        large = {name: value for name, value in self._tensors.items() if value.size > 64}
        tensors = [
            (name, each.dtype.str, each.shape, b"" if name in large else each.tobytes())
            for name, each in self._tensors.items()
        ]
        # Importing onnx takes longer than all the rest of a short command, so the result is cached.
        file = cache_folder() / "graphs" / digest(repr((_VERSIONS, self._inputs, self._nodes, tensors, outputs)))
        if (content := load_checked(file)) is None:
            save_checked(file, content := self._serialised(large, outputs))
        return {GRAPH: np.frombuffer(content, np.uint8), **large}

    def _serialised(self, large: dict[str, Array], outputs: tuple[str, ...]) -> bytes:
        from onnx import TensorProto, helper, numpy_helper

        initializers = [numpy_helper.from_array(v, name) for name, v in self._tensors.items() if name not in large]
        for name, value in large.items():
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            tensor = TensorProto(name=name, data_type=kind, dims=value.shape, data_location=TensorProto.EXTERNAL)
            tensor.external_data.add(key="location", value=name)
            initializers.append(tensor)
        nodes = [
            helper.make_node(kind, *ends, domain="com.microsoft" if kind in _MICROSOFT_OPS else "", **attributes)
            for kind, *ends, attributes in self._nodes
        ]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), None)
            for name, kind in self._inputs.items()
        ]
        graph = helper.make_graph(
            nodes,
            "splade",
            inputs,
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            initializers,
        )
        opsets = [helper.make_opsetid("", _VERSIONS["opset"]), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_VERSIONS["ir"]).SerializeToString()
