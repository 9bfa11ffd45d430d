"""Rules that drop a vector's light terms."""

import hashlib
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from statistics import fmean

import msgspec

from splade_os.errors import InputError
from splade_os.vectors import MAX_WEIGHT, Vector, heaviest, unescape

FREQUENT = "frequent"
# How many vectors `Thresholds.of` should be given.
THRESHOLD_SAMPLE = 1000

_KINDS = ("top_k", "max_ratio", "abs_value", "alpha_mass", FREQUENT)
_STRONGEST_FREQUENT = 4
# A vector's scale is the mean of its heaviest weights. They do not change when faint ones are pruned.
_WEIGHTS_OF_SCALE = 5
_THRESHOLD_OF_EVERYWHERE = 0.9
# Thresholds are rounded to this, so that a small table can list the terms.
_STEP = 0.025
# A term that so few of the sample have says nothing of the collection.
_FEWEST_HOLDERS, _RARE_SHARE = 5, 0.01
_UNLISTED_THRESHOLD = 0.12
# The cluster keeps 9 bits of a weight. More digits would only swell `_source`.
_DECIMALS_OF_SCALE = 3


class Thresholds(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """The share of its vector's scale that each term's weight must exceed under `frequent:1`.

    With p the share of vectors that have the term, it is `0.9 * cbrt(p)`.
    """

    # Of the whole table. Most lines of a vector file have only this.
    digest: str
    # For every term that no level lists.
    unlisted: float | None = None
    levels: list[tuple[float, list[str]]] = []

    @classmethod
    def of(cls, sample: Sequence[Vector]) -> Thresholds:
        """Measure them on a random sample of unpruned vectors."""
        vectors = [unescape(vector) for vector in sample if vector]
        levels: defaultdict[float, list[str]] = defaultdict(list)
        for token, count in sorted(Counter(token for vector in vectors for token in vector).items()):
            if count >= max(_FEWEST_HOLDERS, _RARE_SHARE * len(vectors)):
                threshold = _THRESHOLD_OF_EVERYWHERE * math.cbrt(count / len(vectors))
                levels[round(_STEP * round(threshold / _STEP), 3)].append(token)
        table = _UNLISTED_THRESHOLD, sorted(levels.items())
        return cls(hashlib.sha256(msgspec.json.encode(table)).hexdigest()[:12], *table)

    @cached_property
    def by_token(self) -> dict[str, float]:
        """The threshold of each listed term."""
        return {token: threshold for threshold, tokens in self.levels for token in tokens}


@dataclass(frozen=True)
class Pruning:
    """A rule that drops a vector's light terms. Call it with the vector."""

    kind: str
    value: float
    thresholds: Thresholds | None = None

    @classmethod
    def parse(cls, text: str, thresholds: Thresholds | None = None) -> Pruning:
        """Read `top_k:N`, `max_ratio:X`, `abs_value:X`, `alpha_mass:X` or `frequent:X`, in any letter case."""
        name, _, number = text.partition(":")
        kind = name.strip().lower()
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        limit = {"max_ratio": 1, "alpha_mass": 1, FREQUENT: _STRONGEST_FREQUENT}.get(kind, MAX_WEIGHT)
        if kind not in _KINDS or not 0 < value <= limit or (kind == "top_k" and not value.is_integer()):
            raise InputError(
                f"Cannot prune by {text!r}. Use frequent:X (1 is recommended, at most {_STRONGEST_FREQUENT}), top_k:N "
                "(a whole number), abs_value:X (above 0), max_ratio:X or alpha_mass:X (above 0, at most 1)."
            )
        return cls(kind, value, thresholds)

    def __str__(self) -> str:
        return f"{self.kind}:{self.value:.12g}"

    def __call__(self, vector: Vector) -> Vector:
        if not vector:
            return vector
        if self.kind == FREQUENT:
            return self._by_frequency(vector)
        if self.kind == "top_k":
            return heaviest(vector, int(self.value))
        if self.kind == "alpha_mass":
            mass = list(accumulate(sorted(vector.values(), reverse=True)))
            return heaviest(vector, bisect_left(mass, self.value * mass[-1]) + 1)
        floor = self.value * (max(vector.values()) if self.kind == "max_ratio" else 1)
        return {token: weight for token, weight in vector.items() if weight >= floor}

    def _by_frequency(self, vector: Vector) -> Vector:
        """A weight that stays is lowered by its threshold, so that a common term matters less either way."""
        if self.thresholds is None or self.thresholds.unlisted is None:
            raise InputError(
                f"{self} needs thresholds from a sample of the documents. An index measures them at its first write; "
                "for a bare encoder, pass `sample` to with_pruning."
            )
        listed, unlisted, strength = self.thresholds.by_token.get, self.thresholds.unlisted, self.value
        scale = fmean(sorted(vector.values())[-_WEIGHTS_OF_SCALE:])
        decimals = _DECIMALS_OF_SCALE - math.floor(math.log10(scale))
        kept = {
            token: round(weight * (1 - threshold), decimals)
            for token, weight in vector.items()
            if weight > scale * (threshold := strength * listed(token, unlisted))
        }
        # A document must not become impossible to find.
        return {token: weight for token, weight in kept.items() if weight > 0} or heaviest(vector, 1)


def rules_in(text: str | None, thresholds: Thresholds | None = None) -> list[Pruning]:
    """The rules that are joined with commas in `text`, in the order that they apply."""
    rules = [Pruning.parse(each, thresholds) for each in text.split(",")] if text else []
    if any(rule.kind == FREQUENT for rule in rules[:-1]):
        raise InputError(f"Cannot prune by {text!r}: frequent must be the last rule.")
    return rules


def pruned(vector: Vector, rules: Sequence[Pruning]) -> Vector:
    """The vector after each of the rules."""
    for rule in rules:
        vector = rule(vector)
    return vector
