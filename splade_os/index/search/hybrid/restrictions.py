"""Finding the filters inside a team's own lexical query. They may be access rules, so they must bind SPLADE too."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from splade_os.errors import InputError
from splade_os.index.queries import Clause, any_of
from splade_os.index.search.hybrid.own_query import has_placeholder

# Where a compound query keeps the query that its hits must match.
_WRAPPERS = {"function_score": "query", "script_score": "query", "boosting": "positive"}
_VALUE_TESTS = {"term", "terms", "range", "exists", "ids"}
_FULL_TEXT = re.compile(r"match(?!_all|_none).*|multi_match|combined_fields|(simple_)?query_string|intervals")
# A field that is required or excluded in the syntax of query_string.
_CONDITION = re.compile(r"(?=.*\w:)(?=.*(\bAND\b|\bNOT\b|&&|(^|[\s(])[-+!]\w))", re.DOTALL)


def restrictions(clause: Clause, text: str | None) -> list[Clause]:
    """Filters that every hit of the clause passes. Raises if the clause has a filter whose reach is unclear."""
    ((kind, body),) = _listed(clause)[0].items()
    if kind == "bool":
        return _of_bool(body, text)
    if kind in _WRAPPERS:
        return [each for inner in _listed(body.get(_WRAPPERS[kind])) for each in restrictions(inner, text)]
    if kind == "constant_score":
        # Around the text, it is a way of scoring. Around anything else, it is a filter.
        inner = _listed(body.get("filter"))
        return [each for one in inner for each in (restrictions(one, text) if _has_text(one, text) else [one])]
    if kind == "dis_max":
        return _of_alternatives(_listed(body.get("queries")), text)
    if kind == "nested":
        found = [each for one in _listed(body.get("query")) for each in restrictions(one, text)]
        return [{"nested": {"path": body.get("path"), "query": {"bool": {"filter": found}}}}] if found else []
    if kind == "wrapper" or (kind != "intervals" and _hides_a_filter(kind, body, text)):
        raise InputError(
            f"The lexical query's {kind} clause may hold a filter that SPLADE's hits would escape. "
            "Move that filter to the outermost bool, or to --filter."
        )
    return []


def _of_bool(body: Mapping[str, Any], text: str | None) -> list[Clause]:
    must, should, found = _listed(body.get("must")), _listed(body.get("should")), _listed(body.get("filter"))
    least = str(body.get("minimum_should_match", 0 if must or found else 1))
    if excluded := _listed(body.get("must_not")):
        found.append({"bool": {"must_not": excluded}})
    is_text_found = any(_has_text(each, text) for each in must + should)
    for each in must:
        # Beside the search for the text, any other requirement is a filter in all but name.
        is_filter = (
            not _has_text(each, text) if is_text_found else len(must + should) > 1 and each.keys() <= _VALUE_TESTS
        )
        found += [each] if is_filter else restrictions(each, text)
    return found + (_of_alternatives(should, text) if least not in ("0", "0%") else [])


def _of_alternatives(branches: list[Clause], text: str | None) -> list[Clause]:
    """A hit must pass the filters of one branch, or match a branch that has none."""
    filters = [restrictions(branch, text) for branch in branches]
    # A filter that searches no text only raises scores, unless every branch is like that.
    limits_the_text = any(each and _searches_text(branch) for branch, each in zip(branches, filters, strict=True))
    if not branches or not (limits_the_text or all(filters)):
        return []
    return [any_of({"bool": {"filter": each or [branch]}} for branch, each in zip(branches, filters, strict=True))]


def _listed(clauses: Any) -> list[Clause]:
    listed = list(clauses) if isinstance(clauses, list | tuple) else [clauses] if clauses else []
    for each in listed:
        if not isinstance(each, Mapping) or len(each) != 1 or not isinstance(next(iter(each.values())), Mapping):
            raise InputError(f"The lexical query has {each!r:.80} where a query clause belongs.")
    return listed


def _hides_a_filter(kind: str, body: Mapping[str, Any], text: str | None) -> bool:
    if kind == "query_string":
        return bool(_CONDITION.match(str(body.get("query")).replace(text or "", "", 1)))
    return any({"filter", "must_not"} & set(keys) for keys, _ in _leaves(body))


def _searches_text(clause: Clause) -> bool:
    return any(_FULL_TEXT.fullmatch(key) for keys, _ in _leaves(clause) for key in keys)


def _has_text(clause: Clause, text: str | None) -> bool:
    """Whether the clause searches for the user's text. A `term` may equal it by chance."""
    is_filled = (value == text and not _VALUE_TESTS & set(keys) for keys, value in _leaves(clause))
    return has_placeholder(clause) or any(is_filled)


def _leaves(part: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(part, Mapping):
        for key, value in part.items():
            yield from _leaves(value, (*keys, key))
    elif isinstance(part, list | tuple):
        for each in part:
            yield from _leaves(each, keys)
    else:
        yield keys, part
