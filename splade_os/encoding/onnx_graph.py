"""Builds the ONNX graph of a BERT-shaped masked language model straight from its weights."""

from typing import Any

import numpy as np

from splade_os.encoding.head import Array
from splade_os.encoding.weights import Affine, Weights

# The serialised graph under GRAPH, and the large tensors that it refers to by name.
Program = dict[str, Array]
GRAPH = "graph"

# Few enough columns that a window's logits stay in the processor's cache.
VOCABULARY_BLOCK = 1024

_MICROSOFT_OPS = {"FusedMatMul", "MultiHeadAttention", "SkipLayerNormalization", "BiasGelu"}


class Graph:
    """Takes embeddings of equally long windows, so it needs neither padding nor a mask."""

    def __init__(self, weights: Weights):
        self.weights = weights
        self._nodes: list[tuple[str, list[str], list[str], dict[str, Any]]] = []
        self._tensors: dict[str, Array] = {}

    def build(self) -> Program:
        return self.program(self.peak_logits(self.hidden_states()))

    def hidden_states(self) -> str:
        """What the vocabulary projection reads: windows by positions by width."""
        hidden = self.norm("embeddings", "embedding_norm")
        for layer in range(self.weights.layers):
            attended = self.attention(hidden, layer)
            hidden = self.add_and_norm(hidden, attended, f"{layer}.attended")
            expanded = self.op("BiasGelu", *self.linear(hidden, f"{layer}.up"))
            hidden = self.add_and_norm(hidden, expanded, f"{layer}.down")
        return self.norm(self.op("BiasGelu", *self.linear(hidden, "transform")), "transform_norm")

    def attention(self, hidden: str, layer: int) -> str:
        products, biases = zip(
            *(self.linear(hidden, f"{layer}.{role}") for role in ("query", "key", "value")), strict=True
        )
        return self.op("MultiHeadAttention", *products, np.concatenate(biases), num_heads=self.weights.heads)

    def add_and_norm(self, residual: str, inputs: str, role: str) -> str:
        product, bias = self.linear(inputs, role)
        norm = self.weights[f"{role}_norm"]
        return self.op("SkipLayerNormalization", product, residual, *norm, bias, epsilon=self.weights.epsilon)

    def norm(self, inputs: str, role: str) -> str:
        return self.op("LayerNormalization", inputs, *self.weights[role], epsilon=self.weights.epsilon)

    def linear(self, inputs: str, role: str) -> tuple[str, Array]:
        """The product and, apart from it, the bias, which the next operator adds for free."""
        layer = self.weights[role]
        return self.op("FusedMatMul", inputs, layer.weight, transB=1), layer.bias

    def peak_logits(self, hidden: str) -> str:
        decoder: Affine = self.weights["decoder"]
        peaks = []
        for start in range(0, len(decoder.bias), VOCABULARY_BLOCK):
            logits = self.op("FusedMatMul", hidden, decoder.weight[start : start + VOCABULARY_BLOCK], transB=1)
            peaks.append(self.op("ReduceMax", logits, axes=[1], keepdims=0))
        return self.op("Add", self.op("Concat", *peaks, axis=1), decoder.bias)

    def op(self, kind: str, *inputs: str | Array, **attributes: Any) -> str:
        output = f"{kind}{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append((kind, names, [output], attributes))
        return output

    def _constant(self, value: Array) -> str:
        name = f"tensor{len(self._tensors)}"
        self._tensors[name] = np.asarray(value, order="C")
        return name

    def program(self, *outputs: str) -> Program:
        from onnx import TensorProto, helper, numpy_helper

        large = {name: value for name, value in self._tensors.items() if value.size > 64}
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
        shape = ["windows", "positions", self.weights.width]
        graph = helper.make_graph(
            nodes,
            "splade",
            [helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, shape)],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            initializers,
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        return {GRAPH: np.frombuffer(model.SerializeToString(), np.uint8), **large}
