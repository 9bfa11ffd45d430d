"""The weights of BERT-shaped masked language models as NumPy arrays, read without transformers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from splade_os.encoding.checkpoint.layout import Tower
from splade_os.encoding.checkpoint.tensors import open_tensors
from splade_os.encoding.formula import Array


class Affine(NamedTuple):
    """A linear layer (outputs by inputs), or a layer norm's scale and shift."""

    weight: Array
    bias: Array


@dataclass(frozen=True)
class _Names:
    body: str
    layer: str
    parts: dict[str, str]
    head: dict[str, str]
    bias: str
    # A cross-encoder has these in place of the head.
    scoring_head: dict[str, str]
    pooler_activation: str = "Tanh"


_BERT_PARTS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attended": "attention.output.dense",
    "attended_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
}
_DISTILBERT_PARTS = {
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "attended": "attention.out_lin",
    "attended_norm": "sa_layer_norm",
    "up": "ffn.lin1",
    "down": "ffn.lin2",
    "down_norm": "output_layer_norm",
}
_ROBERTA = _Names(
    "roberta",
    "encoder.layer",
    _BERT_PARTS,
    {"transform": "lm_head.dense", "transform_norm": "lm_head.layer_norm", "decoder": "lm_head.decoder"},
    "lm_head.bias",
    {"pooler": "classifier.dense", "score": "classifier.out_proj"},
)
_ARCHITECTURES = {
    "bert": _Names(
        "bert",
        "encoder.layer",
        _BERT_PARTS,
        {
            "transform": "cls.predictions.transform.dense",
            "transform_norm": "cls.predictions.transform.LayerNorm",
            "decoder": "cls.predictions.decoder",
        },
        "cls.predictions.bias",
        {"pooler": "bert.pooler.dense", "score": "classifier"},
    ),
    "distilbert": _Names(
        "distilbert",
        "transformer.layer",
        _DISTILBERT_PARTS,
        {"transform": "vocab_transform", "transform_norm": "vocab_layer_norm", "decoder": "vocab_projector"},
        "vocab_projector.bias",
        {"pooler": "pre_classifier", "score": "classifier"},
        "Relu",
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
}


class Weights:
    """Tensors by role, such as "0.up", read from disk when asked for."""

    def __init__(
        self, tower: Tower, names: _Names, stored: Collection[str], read: Callable[[str], Array], is_scorer: bool
    ):
        config = tower.config
        self.layers: int = config.get("n_layers") or config["num_hidden_layers"]
        self.heads: int = config.get("n_heads") or config["num_attention_heads"]
        self.width: int = config.get("dim") or config["hidden_size"]
        self.epsilon: float = config.get("layer_norm_eps", 1e-12)
        self.pooler_activation = names.pooler_activation
        self._first_position = tower.first_position
        self._embeddings = f"{names.body}.embeddings"
        self._read = read
        # The oldest checkpoints call a layer norm's tensors gamma and beta.
        self._stored = {key.replace(".gamma", ".weight").replace(".beta", ".bias"): key for key in stored}
        modules = {
            "embedding_norm": f"{self._embeddings}.LayerNorm",
            **(names.scoring_head if is_scorer else names.head),
        }
        for layer in range(self.layers):
            prefix = f"{names.body}.{names.layer}.{layer}"
            modules |= {f"{layer}.{role}": f"{prefix}.{part}" for role, part in names.parts.items()}
        self._keys = {role: (f"{module}.weight", f"{module}.bias") for role, module in modules.items()}
        if is_scorer:
            return
        weight, bias = self._keys["decoder"]
        if config.get("tie_word_embeddings", True) and weight not in self._stored:
            weight = f"{self._embeddings}.word_embeddings.weight"
        self._keys["decoder"] = (weight, bias if bias in self._stored else names.bias)

    def is_complete(self) -> bool:
        """Whether the file has every layer, the head included."""
        return all(key in self._stored for keys in self._keys.values() for key in keys)

    def __getitem__(self, role: str) -> Affine:
        if role.endswith(".attention"):
            parts = [self[role.replace("attention", part)] for part in ("query", "key", "value")]
            return Affine(*map(np.concatenate, zip(*parts, strict=True)))
        weight, bias = self._keys[role]
        return Affine(self._tensor(weight), self._tensor(bias))

    def embed(self, window: list[int], second_from: int | None = None) -> Array:
        """A window's input embeddings, shaped (1, position, width). From `second_from` on, tokens are of type 1."""
        embeddings = self._words[window] + self._positions[: len(window)]
        if second_from is not None and second_from < len(window):
            embeddings[second_from:] += self._types[1] - self._types[0]
        return embeddings[None]

    @cached_property
    def decoder_matrix(self) -> Array:
        """The vocabulary projection, shaped (token, width)."""
        return self["decoder"].weight

    @cached_property
    def _words(self) -> Array:
        return self._read(self._stored[f"{self._embeddings}.word_embeddings.weight"]).astype(np.float32, copy=False)

    @cached_property
    def _positions(self) -> Array:
        """With the embedding of token type 0 added, which most tokens have."""
        positions = self._tensor(f"{self._embeddings}.position_embeddings.weight")[self._first_position :]
        return positions + self._types[0]

    @cached_property
    def _types(self) -> Array:
        types = f"{self._embeddings}.token_type_embeddings.weight"
        return self._tensor(types) if types in self._stored else np.zeros((2, self.width), np.float32)

    def _tensor(self, key: str) -> Array:
        if key.endswith("word_embeddings.weight"):
            return self._words
        return self._read(self._stored[key]).astype(np.float32, copy=False)


def known_weights(tower: Tower, is_scorer: bool = False) -> Weights | None:
    """The weights, if the ONNX graphs can run this model or cross-encoder. None leaves it to transformers."""
    config = tower.config
    names = _ARCHITECTURES.get(config.get("model_type", ""))
    is_plain = (
        config.get("hidden_act", config.get("activation", "gelu")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and "auto_map" not in config
    )
    paths = tower.files.weights(tower.folder)
    if names is None or not is_plain or len(paths) != 1:
        return None
    weights = Weights(tower, names, *open_tensors(paths[0]), is_scorer)
    return weights if weights.is_complete() else None
