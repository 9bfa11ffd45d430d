"""Reading a weights file, whatever the architecture."""

import hashlib
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from splade_os.encoding.checkpoint.files import digest
from splade_os.encoding.formula import Array
from splade_os.errors import ModelError
from splade_os.extras import require_extra


def fingerprint(paths: list[Path]) -> str:
    """A hash of the values alone: the same in any file format, and with tied tensors stored once or twice."""
    return _fingerprint(tuple((path, path.stat().st_ino, path.stat().st_ctime_ns) for path in paths))


@cache
def _fingerprint(versions: tuple[tuple[Path, int, int], ...]) -> str:
    paths = [path for path, _, _ in versions]
    tensors = (read(name) for names, read in map(open_tensors, paths) for name in names if not name.endswith("_ids"))
    return digest(sorted({hashlib.sha256(np.ascontiguousarray(each, np.float32).data).hexdigest() for each in tensors}))


def open_tensors(path: Path) -> tuple[Collection[str], Callable[[str], Array]]:
    """The names in a weights file, and a function that reads one tensor."""
    if path.suffix == ".safetensors":
        # Opened anew for each tensor: a mapping left open would keep every page read in memory.
        def read(key: str) -> Array:
            with safe_open(path, "numpy") as file:
                if file.get_slice(key).get_dtype() == "BF16":
                    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, but takes most of a second)
                return file.get_tensor(key)

        try:
            with safe_open(path, "numpy") as file:
                return file.keys(), read
        except SafetensorError as error:
            raise _damaged(path) from error

    require_extra("torch", f"The pickled checkpoint {path}")
    import torch

    from splade_os.encoding.torch.threads import avoid_inherited_threads

    avoid_inherited_threads()
    try:
        tensors: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many kinds for a bad file
        raise _damaged(path) from error

    def convert(key: str) -> Array:
        avoid_inherited_threads()
        return tensors[key].detach().float().contiguous().numpy()

    return tensors.keys(), convert


def _damaged(path: Path) -> ModelError:
    return ModelError(f"{path} is damaged, or holds more than tensors. Fetch or save the checkpoint again.")
