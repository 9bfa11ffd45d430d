"""Checking that a faster path gives nearly the same vectors as fp32."""

from pathlib import Path
from typing import Literal

import numpy as np

from splade_os.encoding.checkpoint.files import read_json
from splade_os.encoding.checkpoint.layout import Tower
from splade_os.encoding.config import Windows
from splade_os.encoding.formula import Array, Terms, score
from splade_os.encoding.tokenizer import Tokenizer

# Stricter than the promised 0.995 and 0.98, as the sample is small.
_MEAN_COSINE = 0.998
_LOWEST_COSINE = 0.992
_MOST_EXPECTED_LOSS = 0.004
_RANDOM_WINDOWS, _RANDOM_TOKENS = 4, 126


def sample_texts(purpose: str) -> list[str]:
    """The built-in texts for `calibration`, or those for `checks`."""
    return read_json(Path(__file__).with_name("calibration.json"))[purpose]


def sample_windows(purpose: Literal["calibration", "checks"], tokenizer: Tokenizer, tower: Tower) -> list[list[int]]:
    """Windows of built-in texts. The user's are never used, so the cache holds nothing of theirs."""
    texts = tokenizer.ids(sample_texts(purpose))
    if purpose == "calibration":
        texts += (
            np.random.default_rng(0).integers(len(tokenizer.tokens), size=(_RANDOM_WINDOWS, _RANDOM_TOKENS)).tolist()
        )
    else:
        texts.append([token for ids in texts for token in ids])
    return [
        window
        for ids in texts
        for window in tokenizer.windows(ids, min(tower.longest_input, 512), Windows().overlap_share)
    ]


def is_faithful(fast: list[Terms], exact: list[Terms]) -> bool:
    """Whether the fast vectors are close enough to the fp32 ones, by their mean and lowest cosine."""
    cosines = [_cosine(*pair) for pair in zip(fast, exact, strict=True)]
    return bool(cosines and np.mean(cosines) >= _MEAN_COSINE and min(cosines) >= _LOWEST_COSINE)


def noise(fast: list[Terms], exact: list[Terms]) -> float:
    """The typical error of one weight."""
    errors = [np.subtract(*_aligned(*pair)) for pair in zip(fast, exact, strict=True)]
    return float(np.sqrt(np.mean([np.mean(error**2) for error in errors if error.size] or [0])))


def is_faint(terms: Terms, noise: float) -> bool:
    """Whether the weights are so small that this much noise could change the vector's direction."""
    return bool(noise**2 * (len(terms.ids) + 1) / 2 > _MOST_EXPECTED_LOSS * (terms.weights @ terms.weights))


def _aligned(first: Terms, second: Terms) -> tuple[Array, Array]:
    ids = np.union1d(first.ids, second.ids)
    dense = np.zeros((2, len(ids)))
    for row, terms in zip(dense, (first, second), strict=True):
        row[np.searchsorted(ids, terms.ids)] = terms.weights
    return dense[0], dense[1]


def _cosine(first: Terms, second: Terms) -> float:
    norms = (score(first, first) * score(second, second)) ** 0.5
    return score(first, second) / norms if norms else float(first.ids.size == second.ids.size == 0)
