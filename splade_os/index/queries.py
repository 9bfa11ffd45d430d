"""Pure functions that build search requests. They send nothing."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from splade_os.errors import InputError
from splade_os.index.mapping.schema import DEFAULT_FIELD
from splade_os.index.search.plans import Plan
from splade_os.vectors import Vector, escape, heaviest, validate

log = logging.getLogger(__name__)

Clause = dict[str, Any]
Filter = Clause | Sequence[Clause] | None

MAX_CLAUSES = 1024
# Servers take 20 to 30 nested bool queries, and each is three levels of JSON.
_MOST_LEVELS = 100
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


def sparse_query(vector: Mapping[str, float], field: str = DEFAULT_FIELD, filter: Filter = None) -> Clause:
    """The dot product of a term-weight map with the field. The map may come from any query mode."""
    terms = [
        {"rank_feature": {"field": f"{field}.{feature}", "linear": {}, "boost": weight}}
        for feature, weight in kept_terms(vector, filter).items()
    ]
    # A bool with no clauses would match everything.
    return filtered({"bool": {"should": terms}}, filter) if terms else {"match_none": {}}


def kept_terms(vector: Mapping[str, float], filter: Filter = None, reserved: int = 0) -> Vector:
    """The features that fit in one query beside the filter and `reserved` other clauses, heaviest first."""
    weights, room = escape(validate(vector)), max(1, _room(filter) - reserved)
    if len(weights) > room:
        log.warning("The query has %d terms; its %d heaviest fit the clause limit and are kept.", len(weights), room)
    return heaviest(weights, room)


def bm25_query(text: str, fields: Sequence[str], filter: Filter = None) -> Clause:
    """BM25 over the text fields, for documents that pass the filter."""
    room = _room(filter) // len(fields)
    if surplus := next(islice(_WORD.finditer(text), room, None), None):
        log.warning("The query is past the clause limit; BM25 uses its first %d words.", room)
        text = text[: surplus.start()]
    match = {"query": text, "fields": list(fields), "tie_breaker": 0.5, "lenient": True}
    return filtered({"multi_match": match}, filter)


def filtered(query: Clause, filter: Filter) -> Clause:
    """Beside `should` clauses, a filter would bring its own hits with a score of 0; beside `must` it cannot."""
    filters = _as_list(filter)
    return {"bool": {"must": [query], "filter": filters}} if filters else query


def search_request(query: Clause, k: int = 10, offset: int = 0) -> dict[str, Any]:
    """A search body for `k` hits of a clause, after skipping `offset`."""
    if k < 1 or offset < 0:
        raise InputError(f"k must be at least 1 and the offset at least 0, not {k} and {offset}.")
    # Counting all hits would stop the cluster from skipping documents that cannot reach the top.
    return {"query": query, "size": k, "track_total_hits": False} | ({"from": offset} if offset else {})


def planned_request(plan: Plan, vector: Vector, k: int = 10, offset: int = 0) -> dict[str, Any] | None:
    """The two phases' scores are added, so each hit has its full dot product. None if nothing is deferred."""
    first, second = plan.split(vector)
    if not second or len(vector) > MAX_CLAUSES:
        return None
    rescore = {"window_size": plan.window, "query": {"rescore_query": sparse_query(second, plan.field)}}
    return search_request(sparse_query(first, plan.field), k, offset) | {"rescore": rescore}


def highlighting(words: str, fields: Sequence[str]) -> dict[str, Any]:
    """A rank_feature match has no place in the text, so the words are looked for instead."""
    return {
        "fields": {name: {} for name in fields},
        "highlight_query": bm25_query(words, fields),
        "encoder": "html",
    }


def _as_list(filter: Filter) -> list[Clause]:
    filters: list[Any] = list(filter) if isinstance(filter, list | tuple) else [filter] if filter else []
    if not all(isinstance(clause, Mapping) for clause in filters):
        raise InputError('A filter must be a query clause, such as {"term": {"year": 2020}}, or a list of them.')
    if _is_too_deep(filters):
        raise InputError(f"The filter is nested more than {_MOST_LEVELS} levels deep. Flatten it.")
    try:
        json.dumps(filters, allow_nan=False, ensure_ascii=False, default=str).encode()
    except (TypeError, ValueError):
        raise InputError("The filter holds NaN, an infinity or half a surrogate pair. Correct that value.") from None
    return filters


def _is_too_deep(part: Any, levels: int = _MOST_LEVELS) -> bool:
    children = part.values() if isinstance(part, Mapping) else part if isinstance(part, list | tuple) else ()
    return levels < 0 or any(_is_too_deep(child, levels - 1) for child in children)


def _room(filter: Filter) -> int:
    return max(1, MAX_CLAUSES - _clauses_at_most(_as_list(filter)))


def _clauses_at_most(part: Any) -> int:
    if isinstance(part, Mapping):
        return sum(2 if key in ("terms", "ids") else _clauses_at_most(value) for key, value in part.items())
    if isinstance(part, list | tuple):
        return sum(map(_clauses_at_most, part))
    return 1 + len(_WORD.findall(part)) if isinstance(part, str) else 2
