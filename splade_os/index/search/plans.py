"""Two-phase search: a query's most telling terms find candidates, and the others complete their scores."""

from functools import cached_property

import msgspec

from splade_os.vectors import Vector

# What plans are measured for: how many hits, and the least share of the documents that a filter may pass.
DEPTH = 10
CASES = ((DEPTH, 1.0), (25, 0.3), (100, 0.3))
# In place of a query mode, for a plan that was tuned on term-weight maps.
READY_VECTORS = "vectors"


# Within the share that a plan allows, a term is deferred only if that saves enough postings for what it says.
_PRICE_OF_POSTINGS = 2


class Plan(msgspec.Struct, frozen=True, dict=True):
    """How to divide a query between the two phases, as `tune` stores it in `_meta`."""

    index: str
    field: str
    query_mode: str
    # The share of a query's squared weight that may wait for the second phase.
    deferred: float
    window: int
    # Tokens that many documents have, each with the share of documents that do, and the share for all others.
    common_terms: list[tuple[str, float]]
    rare_share: float
    depth: int = DEPTH
    least_share: float = 1.0
    # How many the index had.
    documents: int = 0

    def __str__(self) -> str:
        return f"defer {self.deferred:.0%}, rescore {self.window}"

    def covers(self, depth: int, filter_share: float) -> bool:
        """Whether it was measured for so many hits, under a filter that passes this share of the documents."""
        return depth <= self.depth and filter_share >= self.least_share

    @property
    def purpose(self) -> tuple[str, str, str, int]:
        """What it was tuned for. A new plan replaces one of the same purpose."""
        return self.index, self.field, self.query_mode, self.depth

    def split(self, vector: Vector) -> tuple[Vector, Vector]:
        """Terms are deferred in order of how little they say for each posting read."""
        total = sum(weight * weight for weight in vector.values())
        value = {token: weight * weight / total for token, weight in vector.items()}
        worth = {token: value[token] / self._shares.get(token, self.rare_share) for token in vector}
        budget, second = self.deferred, {}
        for token in sorted(vector, key=worth.__getitem__):
            if value[token] <= budget and worth[token] < _PRICE_OF_POSTINGS * self.deferred:
                budget -= value[token]
                second[token] = vector[token]
        return {token: weight for token, weight in vector.items() if token not in second}, second

    def fills_the_page(self, vector: Vector) -> bool:
        """Whether the first phase is known to find enough documents."""
        shares = [self._shares[token] for token in self.split(vector)[0] if token in self._shares]
        # A term is listed only if twice `DEPTH` documents have it.
        return any(self.depth == DEPTH or each * self.documents * self.least_share >= 4 * self.depth for each in shares)

    @cached_property
    def _shares(self) -> dict[str, float]:
        return dict(self.common_terms)
