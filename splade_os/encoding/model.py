"""One loaded model: token ids in, sparse vectors out."""

import threading
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from splade_os.encoding.checkpoint.layout import Tower
from splade_os.encoding.config import EncoderConfig, ModelId
from splade_os.encoding.runtime import Backend, Runtime, require_torch_to_run
from splade_os.encoding.tokenizer import Tokenizer
from splade_os.errors import ModelError
from splade_os.forks import after_fork, delay_forks
from splade_os.vectors import Vector

if TYPE_CHECKING:
    from splade_os.encoding.formula import Array, Terms

# Finer than the 9 significant bits that the cluster keeps of any weight that matters.
_DECIMALS = 4


class Model:
    """A tower with its tokenizer and back end. The back end is loaded on first use.

    `expected` is the model that made some stored vectors. Any other is refused.
    """

    def __init__(self, tower: Tower, runtime: Runtime, expected: ModelId | None = None):
        runtime.check_device()
        self.tower = tower
        self.tokenizer = Tokenizer(tower, runtime.trust_remote_code)
        self.runtime = runtime
        self._expected = expected
        self._backend: Backend | None = None
        self._loading = threading.Lock()
        after_fork(self, Model._reset_after_fork)
        if expected and expected.vocabulary != self.tokenizer.fingerprint:
            raise self._mismatch(expected, "vocabulary")

    def identify(self) -> ModelId:
        """The name, revision and fingerprints to store with this model's vectors."""
        files = self.tower.files
        return ModelId(files.name, files.revision, self.tower.fingerprint, self.tokenizer.fingerprint)

    @delay_forks()
    def verify(self) -> None:
        """Refuse weights that differ from the expected model's."""
        if self._expected and self._expected.weights != self.tower.fingerprint:
            raise self._mismatch(self._expected, "weights")

    def check(self) -> None:
        """Refuse a checkpoint that cannot run, loading no more than it takes to tell."""
        from splade_os.encoding.checkpoint.weights import known_weights

        if self.tower.pooling == "sum":
            require_torch_to_run(self.tower)
        if known_weights(self.tower) is None:
            _ = self.backend

    @cached_property
    def chunk_characters(self) -> int:
        """How much text to encode in one call."""
        return self.runtime.chunk_characters(self.tower)

    @property
    def backend(self) -> Backend:
        """What runs the model: ONNX Runtime or torch."""
        with delay_forks(), self._loading:
            if self._backend is None:
                self.verify()
                self._backend = self.runtime.backend(self.tower, self.tokenizer)
            return self._backend

    def expand(self, texts: list[list[int]], config: EncoderConfig, alone: bool) -> list[Vector]:
        """Encode tokenised texts: cut each into windows, run the model, and pool the windows.

        Args:
            texts: The token ids of each text.
            config: Has the length of a window, its overlap and its discounts.
            alone: No other call runs beside this one, so it may use all threads.
        """
        from splade_os.encoding.formula import pool_windows

        max_length, discounts = config.max_length, (config.windows.later_window_share, config.windows.length_exponent)
        windows = [self.tokenizer.windows(ids, max_length, config.windows.overlap_share) for ids in texts]
        flat = [window for group in windows for window in group]
        terms = iter(self.backend.encode(flat, alone) if flat else [])
        return [
            self._vector(pool_windows(list(islice(terms, len(group))), sum(map(len, group)) / max_length, *discounts))
            if group
            else {}
            for group in windows
        ]

    @delay_forks()
    def position_weights(self, ids: list[int], columns: list[int], config: EncoderConfig) -> Array:
        """The weight that each position of a text gives each token id in `columns`, shaped (position, token)."""
        import numpy as np

        from splade_os.encoding.formula import saturate

        logits = np.zeros((len(ids), len(columns)), np.float32)
        for span in (
            self.tokenizer.window_spans(len(ids), config.max_length, config.windows.overlap_share) if ids else ()
        ):
            window = self.backend.logits(self.tokenizer.framed(ids[span]), columns)[len(self.tokenizer.prefix) :]
            logits[span] = np.maximum(logits[span], window[: len(ids[span])])
        return saturate(logits, self.tower.activation)

    def _reset_after_fork(self) -> None:
        self._loading = threading.Lock()

    def _vector(self, terms: Terms) -> Vector:
        weights = terms.weights.astype(float).round(_DECIMALS)
        tokens = self._features.take(terms.ids, mode="clip")
        kept = (weights > 0) & tokens.astype(bool)
        return dict(zip(tokens[kept].tolist(), weights[kept].tolist(), strict=True))

    @cached_property
    def _features(self) -> Array:
        """The token of each output column: empty for special tokens and columns past the vocabulary."""
        import numpy as np

        features = np.array([*self.tokenizer.tokens, ""], dtype=object)
        features[list(self.tokenizer.special_ids)] = ""
        return features

    def _mismatch(self, expected: ModelId, part: str) -> ModelError:
        return ModelError(
            f"{self.tower.files.name} is a different model from the one that made these vectors "
            f"({expected.name}): its {part} fingerprint differs. Give --model the original, or use a new --field."
        )
