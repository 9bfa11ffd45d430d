"""A checkpoint's table of query weights."""

from pathlib import Path

import msgspec

from splade_os.encoding.checkpoint.files import read_json
from splade_os.errors import ModelError
from splade_os.vectors import Vector


def read_idf(path: Path, tokens: list[str]) -> Vector:
    """Read query weights from a JSON map, or from sentence-transformers' tensor with one weight for each token id."""
    if path.suffix in (".safetensors", ".bin"):
        from splade_os.encoding.checkpoint.tensors import open_tensors

        _, read = open_tensors(path)
        return dict(zip(tokens, read("weight").astype(float).round(6).tolist(), strict=False))
    try:
        return msgspec.convert(read_json(path), Vector)
    except msgspec.ValidationError as error:
        raise ModelError(f"{path} must map each token to a number ({error}).") from error
