"""SPLADE with torch: on a GPU, with sum pooling, and for any architecture."""

import copy
import logging
import threading
from typing import Any

import numpy as np
import torch

from splade_os.encoding.checkpoint.layout import Tower
from splade_os.encoding.fidelity import is_faithful, sample_windows
from splade_os.encoding.formula import Array, Terms
from splade_os.encoding.tokenizer import Tokenizer
from splade_os.encoding.torch.head import pooled_logits, term_weights
from splade_os.encoding.torch.model import attention_for_any_shape, ends_in_projection, hidden_states, pad
from splade_os.encoding.torch.threads import avoid_inherited_threads
from splade_os.errors import InputError, ModelError
from splade_os.forks import abandon, after_fork

log = logging.getLogger(__name__)

_GPU_AFTER_FORK = (
    "A forked process cannot use the GPU that its parent used. Load the encoder after the fork (in gunicorn, "
    "without --preload), start processes with the spawn method, or use the device cpu."
)


class TorchBackend:
    """Runs a transformers model on batches of windows of similar length."""

    def __init__(self, model: Any, tower: Tower, device: str, threads: int):
        torch.set_num_threads(threads)
        avoid_inherited_threads()
        try:
            self._model = model.to(device)
        except (AssertionError, RuntimeError) as error:
            if "forked subprocess" in str(error):
                raise ModelError(_GPU_AFTER_FORK) from error
            raise InputError(f"Cannot use the device {device!r} ({error}). Try --device cpu.") from error
        self._tower = tower
        self._half_model: Any = None
        self._splits = ends_in_projection(self._model)
        on_cpu = device == "cpu"
        # A model that cannot be split gives all its logits at once, so it gets one window at a time.
        self._batch_tokens = (1024 if on_cpu else 65_536) if self._splits else 1
        self._device = device
        self._device_lock = threading.Lock()
        self._lost_device = False
        after_fork(self, TorchBackend._reset_after_fork)

    def prepare(self) -> None:
        """Nothing is left to do once the model is on its device."""

    def try_half_precision(self, tokenizer: Tokenizer) -> None:
        """Switch to fp16 if that stays close to fp32. bf16 is no faster, and too coarse for the logits."""
        windows = sample_windows("checks", tokenizer, self._tower)
        exact = self.encode(windows)
        self._half_model = copy.deepcopy(self._model).half()
        if not is_faithful(self.encode(windows), exact):
            log.info("This model is not accurate enough in fp16, so it runs in fp32.")
            self._half_model = None

    def encode(self, windows: list[list[int]], alone: bool = False) -> list[Terms]:
        """The terms of each window. The batch is halved whenever the GPU runs out of memory."""
        order = sorted(range(len(windows)), key=lambda position: -len(windows[position]))
        terms: list[Terms] = []
        while len(terms) < len(order):
            longest = len(windows[order[len(terms)]])
            batch = order[len(terms) : len(terms) + max(1, self._batch_tokens // longest)]
            try:
                terms += self._run([windows[position] for position in batch])
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    raise ModelError(
                        "The GPU has no room for a single window. Free it, lower --max-length or use --device cpu."
                    ) from error
                self._batch_tokens = len(batch) * longest // 2
        return [terms[rank] for rank in np.argsort(order)]

    @torch.inference_mode()
    def logits(self, window: list[int], columns: list[int]) -> Array:
        """The fp32 logits of the token ids in `columns`, shaped (position, token)."""
        ids, mask = self._inputs([window])
        with self._device_lock:
            return self._model(input_ids=ids, attention_mask=mask.long()).logits[0, :, columns].cpu().numpy()

    @torch.inference_mode()
    def _run(self, windows: list[list[int]]) -> list[Terms]:
        ids, mask = self._inputs(windows)
        with self._device_lock:
            weights = self._weights(self._half_model or self._model, ids, mask)
            if self._half_model and not weights.isfinite().all():
                weights = self._weights(self._model, ids, mask)
        rows, columns = weights.nonzero(as_tuple=True)
        values = weights[rows, columns].cpu().numpy()
        ends = np.searchsorted(rows.cpu().numpy(), np.arange(1, len(windows)))
        return list(map(Terms, np.split(columns.cpu().numpy(), ends), np.split(values, ends), strict=True))

    def _inputs(self, windows: list[list[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        if self._lost_device:
            raise ModelError(_GPU_AFTER_FORK)
        avoid_inherited_threads()
        return pad(windows, self._model.config.pad_token_id or 0, self._model.device)

    def _reset_after_fork(self) -> None:
        self._device_lock = threading.Lock()
        if self._device != "cpu":
            self._lost_device = True
            # Freeing GPU memory would call the driver too.
            abandon(self)

    def _weights(self, model: Any, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        head = self._tower.pooling, self._tower.activation
        if not self._splits:
            with attention_for_any_shape():
                return pooled_logits(model(input_ids=ids, attention_mask=mask.long()).logits, mask, *head)
        return term_weights(hidden_states(model, ids, mask.long()), mask, model.get_output_embeddings(), *head)
