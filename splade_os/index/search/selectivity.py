"""Knowing what share of an index a filter passes, with hardly any requests of its own.

A filter inside the query takes the cluster off its fast path for many terms. Applied to the query's hits instead, it
costs nothing, but then it saves nothing either. So a broad filter goes after the query, and a narrow one inside it.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from splade_os.cluster.cluster import Cluster
from splade_os.errors import SpladeError
from splade_os.formats.documents import to_json
from splade_os.index.queries import Clause

# The two shapes are level at 5 to 16%, depending on the processor. This errs towards the plain one.
BROAD_SHARE = 0.2
# In a smaller index, neither shape takes long.
_FEWEST_DOCUMENTS = 5000
_FRESH_SECONDS = 600
_MOST_KEPT, _SHARES_OF_A_FORM = 10_000, 6
# After the first few, at most one search in twenty counts a filter.
_FIRST_COUNTS, _COUNTS_A_SEARCH = 20, 0.05


class _Count(NamedTuple):
    documents: int
    at: float


class Selectivity:
    """What one open index has learnt of its filters. Threads share it without a lock: a race costs only a count."""

    def __init__(self) -> None:
        self._counts: OrderedDict[int, _Count] = OrderedDict()
        self._shares_by_form: OrderedDict[int, deque[float]] = OrderedDict()
        self._allowance = float(_FIRST_COUNTS)

    def share(self, cluster: Cluster, index: str, filters: list[Clause]) -> float:
        """The share of documents that pass. 0 where that is not known, or does not matter.

        A filter that was never counted, such as one user's, is judged by the narrowest of the last ones of its form.
        """
        self._allowance = min(_FIRST_COUNTS, self._allowance + _COUNTS_A_SEARCH)
        total = self._count(cluster, index, [])
        if total is None or total.documents < _FEWEST_DOCUMENTS:
            return 0
        started, passing = time.monotonic(), self._count(cluster, index, filters)
        shares = _kept(self._shares_by_form, hash(str(_form(filters))), deque(maxlen=_SHARES_OF_A_FORM))
        if passing is None:
            return min(tuple(shares), default=0)
        if passing.at >= started:
            shares.append(passing.documents / total.documents)
        return passing.documents / total.documents

    def _count(self, cluster: Cluster, index: str, filters: list[Clause]) -> _Count | None:
        key = hash(to_json(filters))
        known = self._counts.get(key)
        if self._allowance < 1 or (known and time.monotonic() - known.at < _FRESH_SECONDS):
            return known
        self._allowance -= 1
        try:
            count = _Count(cluster.count(index, {"bool": {"filter": filters}}), time.monotonic())
        except SpladeError:
            # The search itself will say what is wrong.
            return known
        self._counts.pop(key, None)
        return _kept(self._counts, key, count)


def _kept(cache: OrderedDict[int, Any], key: int, default: Any) -> Any:
    value = cache.setdefault(key, default)
    if len(cache) > _MOST_KEPT:
        cache.popitem(last=False)
    return value


def _form(part: Any) -> Any:
    """A filter without its values."""
    if isinstance(part, Mapping):
        return {key: _form(value) for key, value in part.items()}
    return [_form(each) for each in part if isinstance(each, Mapping)] if isinstance(part, list | tuple) else None
