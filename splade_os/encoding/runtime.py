"""Choosing the device and the back end. None of it changes what a vector means."""

import logging
import math
import os
import platform
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from splade_os.encoding.checkpoint.layout import Tower
from splade_os.encoding.tokenizer import Tokenizer
from splade_os.extras import has_extra, how_to_install, require_extra

if TYPE_CHECKING:
    from splade_os.encoding.formula import Array, Terms

log = logging.getLogger(__name__)


class Backend(Protocol):
    """Runs a masked language model on windows of token ids."""

    def encode(self, windows: list[list[int]], alone: bool = False) -> list[Terms]:
        """The terms of each window. `alone` says that no other call runs beside this one, so it may use all threads."""

    def logits(self, window: list[int], columns: list[int]) -> Array:
        """The fp32 logits of the token ids in `columns`, shaped (position, token)."""

    def prepare(self) -> None:
        """Do any one-off work that makes encoding faster."""


@dataclass(frozen=True)
class Runtime:
    """How and where a model runs. None of it changes what a vector means.

    Attributes:
        exact: Compute in fp32 throughout. The default is faster, and is checked against fp32.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default a GPU if there is one and the `torch` extra is installed,
            else the CPU.
        threads: How many CPU threads to use. By default, all that this process may use.
        trust_remote_code: Allow a checkpoint to run code of its own.
    """

    exact: bool = False
    device: str | None = None
    threads: int | None = None
    trust_remote_code: bool = False

    def check_device(self) -> None:
        """Refuse a named GPU if torch is not installed."""
        if self.device and {name.strip() for name in self.device.split(",")} != {"cpu"}:
            require_extra("torch", f"The device {self.device}")

    def warn_of_unused_gpu(self) -> None:
        """Say, once in a process, that the machine has a GPU which cannot be used. Naming a device silences it."""
        if not self.device:
            _warn_of_unused_gpu()

    def chunk_characters(self, tower: Tower) -> int:
        """How much text keeps the hardware busy for about a second."""
        if (self.device or best_device()) != "cpu":
            return 1_000_000
        return (self.threads or usable_cores()) * 6_000_000 // max(tower.width, 128)

    def backend(self, tower: Tower, tokenizer: Tokenizer) -> Backend:
        """Load a model: into ONNX Runtime on the CPU where that is possible, else into torch."""
        from splade_os.encoding.checkpoint.weights import known_weights

        device = self.device or best_device()
        threads = self.threads or usable_cores()
        if device == "cpu" and tower.pooling == "max" and (weights := known_weights(tower)):
            from splade_os.encoding.onnx.backend import OnnxBackend

            return OnnxBackend(weights, tower, None if self.exact else tokenizer, threads)

        require_torch_to_run(tower)
        from splade_os.encoding.torch.backend import TorchBackend
        from splade_os.encoding.torch.model import load_masked_lm

        backend = TorchBackend(load_masked_lm(tower, self.trust_remote_code), tower, device, threads)
        if device != "cpu" and not self.exact:
            backend.try_half_precision(tokenizer)
        return backend


def require_torch_to_run(tower: Tower) -> None:
    """For a model that ONNX Runtime cannot run here: say why it needs torch, unless that is installed."""
    if tower.pooling == "sum":
        require_extra("torch", "Sum pooling")
    require_extra(
        "torch",
        f"{tower.files.name} is not a standard BERT, DistilBERT, RoBERTa or XLM-R masked language model in one "
        "weights file, so it",
    )


def best_device() -> str:
    """`cuda` or `mps` if torch is installed and can use it, else `cpu`."""
    # Importing torch takes seconds, so it is asked only where a GPU could be.
    if sys.platform == "linux" and not any(Path("/dev", name).exists() for name in ("nvidiactl", "kfd", "dxg")):
        return "cpu"
    if not has_extra("torch"):
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def _has_gpu() -> bool:
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if any(Path("/dev", name).exists() for name in ("nvidiactl", "kfd")):
        return True
    # Windows and WSL have no device file of NVIDIA's.
    return (sys.platform == "win32" or Path("/dev/dxg").exists()) and shutil.which("nvidia-smi") is not None


@cache
def _warn_of_unused_gpu() -> None:
    if not _has_gpu() or best_device() != "cpu":
        return
    if has_extra("torch"):
        remedy = "the installed torch cannot use it. Install a build of torch for this GPU and its driver."
    else:
        remedy = f"a GPU needs the torch extra. {how_to_install('torch')}"
    log.warning("This machine has a GPU, but the job runs on the CPU: %s", remedy)


def limit_libraries(threads: int | None) -> None:
    """Limit the thread pools of the tokenizer and of BLAS, here and in child processes. Call it before they start."""
    for name in ("RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, str(threads or usable_cores()))


def every_device() -> list[str]:
    """One name for each usable GPU, or else just `cpu`."""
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
