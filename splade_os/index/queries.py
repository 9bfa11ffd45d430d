"""Pure functions that build search requests. They send nothing."""

import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from splade_os.errors import InputError
from splade_os.index.mapping.names import DEFAULT_FIELD, passages_name
from splade_os.index.search.options import Clause as Clause
from splade_os.index.search.options import Filter as Filter
from splade_os.index.search.plans import Plan
from splade_os.vectors import Vector, escape, heaviest, validate

log = logging.getLogger(__name__)

MAX_CLAUSES = 1024
NOTHING: Clause = {"match_none": {}}
# Servers take 20 to 30 nested bool queries, and each is three levels of JSON.
_MOST_LEVELS = 100
_NO_TOKEN = "no such token"
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


def sparse_query(vector: Mapping[str, float], field: str = DEFAULT_FIELD, filter: Filter = None) -> Clause:
    """Return a clause that scores the dot product of a term-weight map with a field.

    Args:
        vector: The query's map from term to weight, from any query mode.
        field: The `rank_features` field.
        filter: A clause, or a list of clauses, that every hit must match.
    """
    terms = _feature_clauses(kept_terms(vector, _room(filter)), field)
    # A bool with no clauses would match everything.
    return filtered({"bool": {"should": terms}}, filter) if terms else dict(NOTHING)


def passages_query(vector: Mapping[str, float], field: str = DEFAULT_FIELD, filter: Filter = None) -> Clause:
    """Return a clause that scores each document as its best passage, for a field that has passages.

    Args:
        vector: The query's map from term to weight, from any query mode.
        field: The vector field.
        filter: A clause, or a list of clauses, that every hit must match.
    """
    path = passages_name(field)

    def best_passage(weights: Vector) -> Clause:
        # Unless each term is seen to match passages only, the cluster filters their sum, in twice the time.
        is_passage = {"term": {f"{path}.is_passage": True}}
        terms = _feature_clauses(weights, f"{path}.vector")
        return within(path, {"bool": {"should": [{"bool": {"must": term, "filter": is_passage}} for term in terms]}})

    if not (weights := kept_terms(vector, _room(filter) // 2 - 1)):
        return dict(NOTHING)
    # The cluster skips no documents under a nested query that stands alone, so it gets a partner that never matches.
    return filtered({"bool": {"should": [best_passage(weights), best_passage({_NO_TOKEN: 1.0})]}}, filter)


def bm25_query(text: str, fields: Sequence[str], filter: Filter = None) -> Clause:
    """Return a BM25 clause.

    Args:
        text: The query.
        fields: The text fields to search. Each may have a boost, as in `title^3`.
        filter: A clause, or a list of clauses, that every hit must match.
    """
    text = first_words(text, _room(filter) // len(fields))
    match = {"query": text, "fields": list(fields), "tie_breaker": 0.5, "lenient": True}
    return filtered({"multi_match": match}, filter)


def filtered(query: Clause, filter: Filter) -> Clause:
    """Beside `should` clauses, a filter would bring its own hits with a score of 0; beside `must` it cannot."""
    filters = as_filters(filter)
    return {"bool": {"must": [query], "filter": filters}} if filters else query


def any_of(queries: Iterable[Clause]) -> Clause:
    """A clause that matches what any of the queries does, and adds their scores."""
    clauses = [query for query in queries if query != NOTHING]
    return {"bool": {"should": clauses}} if len(clauses) > 1 else clauses[0] if clauses else dict(NOTHING)


def within(nested_path: str, query: Clause) -> Clause:
    """The query inside a `nested` field, if one is named. A document scores as its best chunk."""
    nested = {"path": nested_path, "query": query, "score_mode": "max", "ignore_unmapped": True}
    return {"nested": nested} if nested_path else query


def after_the_query(filters: Sequence[Clause], inner_hits: Clause | None = None) -> dict[str, Any]:
    """The part of a search body that filters its hits, and not its aggregations. It may also carry inner hits."""
    if not filters and not inner_hits:
        return {}
    # Beside a filter and with no scores, a `should` is never run. Only its inner hits are.
    clause = {"filter": list(filters) or [{"match_all": {}}]} | ({"should": [inner_hits]} if inner_hits else {})
    # OpenSearch 3.5 loses most hits under a bare `range` there.
    return {"post_filter": {"constant_score": {"filter": {"bool": clause}}}}


def boosted(query: Clause, factor: float) -> Clause:
    """The query with its scores multiplied."""
    return query if factor == 1 else {"bool": {"must": [query], "boost": factor}}


def search_request(query: Clause, k: int = 10, offset: int = 0) -> dict[str, Any]:
    """A search body for `k` hits of a clause, after skipping `offset`."""
    if k < 0 or offset < 0:
        raise InputError(f"k and the offset cannot be negative, as {k} and {offset} are.")
    # Counting all hits would stop the cluster from skipping documents that cannot reach the top.
    return {"query": query, "size": k, "track_total_hits": False} | ({"from": offset} if offset else {})


def planned_request(
    plan: Plan, vector: Vector, k: int = 10, offset: int = 0, has_passages: bool = False
) -> dict[str, Any] | None:
    """A search in two phases, after which each hit has its full dot product. None if nothing is deferred."""
    first, second = plan.split(vector)
    if not second or len(vector) > MAX_CLAUSES // (1 + has_passages) - has_passages:
        return None
    query = passages_query if has_passages else sparse_query
    # Another passage may be the best once all terms count, so there the second score replaces the first.
    replacing = {"rescore_query": query(vector, plan.field), "query_weight": 0} if has_passages else None
    rescore = {"window_size": plan.window, "query": replacing or {"rescore_query": query(second, plan.field)}}
    return search_request(query(first, plan.field), k, offset) | {"rescore": rescore}


def kept_terms(vector: Mapping[str, float], room: int = MAX_CLAUSES) -> Vector:
    """The features that fit in `room` clauses, heaviest first."""
    weights, room = escape(validate(vector)), max(1, room)
    if len(weights) > room:
        log.warning("The query has %d terms; its %d heaviest fit the clause limit and are kept.", len(weights), room)
    return heaviest(weights, room)


def first_words(text: str, room: int) -> str:
    """As much of the text as fits in `room` clauses."""
    if surplus := next(islice(_WORD.finditer(text), max(1, room), None), None):
        log.warning("The query is past the clause limit; BM25 uses its first %d words.", max(1, room))
        return text[: surplus.start()]
    return text


def clause_count(part: Any) -> int:
    """At least as many clauses as the cluster will make of a query, or a list of them."""
    if isinstance(part, Mapping):
        if isinstance(part.get("query"), str) and isinstance(part.get("fields"), list):
            return (1 + len(_WORD.findall(part["query"]))) * max(1, len(part["fields"]))
        return sum(2 if key in ("terms", "ids") else clause_count(value) for key, value in part.items())
    if isinstance(part, list | tuple):
        return sum(map(clause_count, part))
    return 1 + len(_WORD.findall(part)) if isinstance(part, str) else 2


def as_filters(filter: Filter) -> list[Clause]:
    """A clause, a list of clauses or None, as a checked list."""
    filters: list[Any] = list(filter) if isinstance(filter, list | tuple) else [filter] if filter else []
    if not all(isinstance(clause, Mapping) for clause in filters):
        raise InputError('A filter must be a query clause, such as {"term": {"year": 2020}}, or a list of them.')
    if filters:
        check_json(filters, "The filter")
    return filters


def check_json(value: Any, subject: str) -> None:
    """Raise unless a part of a request can be sent. `subject` names it in the message."""
    if _is_too_deep(value):
        raise InputError(f"{subject} is nested more than {_MOST_LEVELS} levels deep. Flatten it.")
    try:
        json.dumps(value, allow_nan=False, ensure_ascii=False, default=str).encode()
    except TypeError, ValueError:
        raise InputError(f"{subject} holds NaN, an infinity or half a surrogate pair. Correct that value.") from None


def _feature_clauses(weights: Vector, field: str) -> list[Clause]:
    return [
        {"rank_feature": {"field": f"{field}.{feature}", "linear": {}, "boost": weight}}
        for feature, weight in weights.items()
    ]


def _is_too_deep(part: Any, levels: int = _MOST_LEVELS) -> bool:
    children = part.values() if isinstance(part, Mapping) else part if isinstance(part, list | tuple) else ()
    return levels < 0 or any(_is_too_deep(child, levels - 1) for child in children)


def _room(filter: Filter) -> int:
    return MAX_CLAUSES - clause_count(as_filters(filter))
