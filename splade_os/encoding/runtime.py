"""Choosing the device and the back end. None of it changes what a vector means."""

import math
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from splade_os.encoding.checkpoint.layout import Tower
from splade_os.encoding.tokenizer import Tokenizer

if TYPE_CHECKING:
    from splade_os.encoding.formula import Array, Terms


class Backend(Protocol):
    """Runs a masked language model on windows of token ids."""

    def encode(self, windows: list[list[int]], alone: bool = False) -> list["Terms"]:
        """The terms of each window. `alone` says that no other call runs beside this one, so it may use all threads."""

    def logits(self, window: list[int], columns: list[int]) -> "Array":
        """The fp32 logits of the token ids in `columns`, shaped (position, token)."""

    def prepare(self) -> None:
        """Do any one-off work that makes encoding faster."""


@dataclass(frozen=True)
class Runtime:
    exact: bool = False
    device: str | None = None
    threads: int | None = None
    trust_remote_code: bool = False

    def chunk_characters(self, tower: Tower) -> int:
        """How much text keeps the hardware busy for about a second."""
        if (self.device or best_device()) != "cpu":
            return 1_000_000
        return (self.threads or usable_cores()) * 6_000_000 // max(tower.width, 128)

    def backend(self, tower: Tower, tokenizer: Tokenizer) -> Backend:
        from splade_os.encoding.checkpoint.weights import known_weights

        device = self.device or best_device()
        threads = self.threads or usable_cores()
        if device == "cpu" and tower.pooling == "max" and (weights := known_weights(tower)):
            from splade_os.encoding.onnx.backend import OnnxBackend

            return OnnxBackend(weights, tower, None if self.exact else tokenizer, threads)

        from splade_os.encoding.torch.backend import TorchBackend
        from splade_os.encoding.torch.model import load_masked_lm

        backend = TorchBackend(load_masked_lm(tower, self.trust_remote_code), tower, device, threads)
        if device != "cpu" and not self.exact:
            backend.try_half_precision(tokenizer)
        return backend


def best_device() -> str:
    # Importing torch takes seconds, so it is asked only where a GPU could be.
    if sys.platform == "linux" and not any(Path("/dev", name).exists() for name in ("nvidiactl", "kfd", "dxg")):
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def limit_libraries(threads: int | None) -> None:
    """Bounds the pools of the tokenizer and of BLAS, in this process if they have not started yet, and its children."""
    for name in ("RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, str(threads or usable_cores()))


def every_device() -> list[str]:
    if (best := best_device()) != "cuda":
        return [best]
    import torch

    return [f"cuda:{number}" for number in range(torch.cuda.device_count())]


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores this process may run on, within its container's quota (cgroup v2 or v1)."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores
