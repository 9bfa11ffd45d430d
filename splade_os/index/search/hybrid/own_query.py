"""A team's own lexical query: filling in its text, and finding the filters that must bind SPLADE's hits too."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from splade_os.encoding.checkpoint.files import digest
from splade_os.errors import InputError
from splade_os.index.queries import Clause, any_of, check_json

# Ours, Quepid's and the Search Relevance Workbench's.
_PLACEHOLDER = re.compile(r"\{\{\s*query\s*\}\}|#\$query##|%SearchText%")
_QUERY_SYNTAX = re.compile(r"""[-+=&|!(){}\[\]^"~*?:\\/]|\b(?=(?:AND|OR|NOT)\b)""")
_MATCHES = ("match", "match_phrase", "match_phrase_prefix", "match_bool_prefix")
# Where a compound query keeps the query that its hits must match.
_WRAPPERS = {"function_score": "query", "script_score": "query", "boosting": "positive"}
_VALUE_TESTS = ("term", "terms", "range", "exists", "ids")


def own_clause(query: Clause) -> Clause:
    """The clause itself, which may have come inside a search body."""
    check_json(query, "The lexical query")
    clause = query.get("query", query) if isinstance(query, Mapping) else None
    if not isinstance(clause, Mapping) or len(clause) != 1 or (clause is not query and len(query) > 1):
        raise InputError('The lexical query must be one query clause, such as {"match": {"title": "{{query}}"}}.')
    return dict(clause)


def has_placeholder(clause: Clause) -> bool:
    """Whether the clause is a template, with a place for the query's text."""
    return bool(_PLACEHOLDER.search(str(clause)))


def filled(clause: Clause, text: str | None) -> Clause:
    """The clause with the text in place of each `{{query}}`. The text never becomes syntax."""

    def fill(value: str, keys: tuple[str, ...]) -> str:
        if not _PLACEHOLDER.search(value):
            return value
        if text is None:
            raise InputError("The lexical query has a place for the query's text, but the query is a vector.")
        if keys[-1] in ("source", "script") or {"regexp", "wildcard"} & set(keys):
            raise InputError(
                "{{query}} cannot stand in a script's source, a regexp or a wildcard. Use a script's params."
            )
        return _PLACEHOLDER.sub(lambda _: _as_plain_words(text, keys), value)

    return _map_strings(clause, fill)


def with_other_text(clause: Clause, text: str | None, other: str) -> Clause:
    """The query that the team would have sent for another text, to measure how high its scores run."""
    if has_placeholder(clause):
        return filled(clause, other)

    def swap(value: str, keys: tuple[str, ...]) -> str:
        is_text = keys[-1] == "query" or (len(keys) > 1 and keys[-2] in _MATCHES) or value == text
        return _as_plain_words(other, keys) if is_text and not {"filter", "must_not"} & set(keys) else value

    return _map_strings(clause, swap)


def shape(clause: Clause) -> str:
    """A digest that is the same for every search that an application builds the same way."""

    def skeleton(part: Any, key: str = "") -> Any:
        if isinstance(part, Mapping):
            return {name: skeleton(each, name) for name, each in part.items() if name not in ("filter", "must_not")}
        if key in ("fields", "field", "type", "boost", "weight", "factor", "modifier", "boost_mode", "score_mode"):
            return part
        return sorted({digest(skeleton(each)) for each in part}) if isinstance(part, list) else None

    return digest(skeleton(clause))[:12]


def restrictions(clause: Clause, text: str | None) -> list[Clause]:
    """Filters that every hit of the clause passes. Raises if the clause has a filter whose reach is unclear."""
    ((kind, body),) = clause.items() if isinstance(clause, Mapping) and len(clause) == 1 else (("", clause),)
    if not isinstance(body, Mapping) or not kind:
        raise InputError(f"The lexical query has a malformed clause: {clause!r:.80}.")
    if kind == "bool":
        return _bool_restrictions(body, text)
    if kind in _WRAPPERS:
        return restrictions(body[_WRAPPERS[kind]], text) if _WRAPPERS[kind] in body else []
    if kind == "constant_score":
        inner = _listed(body.get("filter"))
        # Around the text, it is a way of scoring. Around anything else, it is a filter.
        return [each for one in inner for each in (restrictions(one, text) if _has_text(one, text) else [one])]
    if kind == "dis_max":
        return _either([restrictions(each, text) for each in _listed(body.get("queries"))])
    if kind == "nested" and "query" in body:
        inner = restrictions(body["query"], text)
        return [{"nested": {"path": body.get("path"), "query": {"bool": {"filter": inner}}}}] if inner else []
    if kind == "wrapper" or (kind != "intervals" and _has_filter(body)):
        raise InputError(
            f"The lexical query's {kind} clause may hold a filter that SPLADE's hits would escape. "
            "Move that filter to the outermost bool, or to --filter."
        )
    return []


def _bool_restrictions(body: Mapping[str, Any], text: str | None) -> list[Clause]:
    must, should, found = _listed(body.get("must")), _listed(body.get("should")), _listed(body.get("filter"))
    least = str(body.get("minimum_should_match", 0 if must or found else 1))
    if excluded := _listed(body.get("must_not")):
        found.append({"bool": {"must_not": excluded}})
    for each in must:
        # Beside other clauses, a required value is a filter in all but name.
        is_value_test = len(must + should) > 1 and next(iter(each), "") in _VALUE_TESTS and not _has_text(each, text)
        found += [each] if is_value_test else restrictions(each, text)
    if should and least not in ("0", "0%"):
        found += _either([restrictions(each, text) for each in should])
    return found


def _either(branches: list[list[Clause]]) -> list[Clause]:
    """A hit needs only one branch, so a branch with no filter lifts them all."""
    return [any_of({"bool": {"filter": each}} for each in branches)] if branches and all(branches) else []


def _listed(clauses: Any) -> list[Clause]:
    return list(clauses) if isinstance(clauses, list | tuple) else [clauses] if clauses else []


def _has_filter(part: Any) -> bool:
    if isinstance(part, Mapping):
        return any(key in ("filter", "must_not") or _has_filter(value) for key, value in part.items())
    return isinstance(part, list | tuple) and any(map(_has_filter, part))


def _has_text(clause: Clause, text: str | None) -> bool:
    """Whether a full-text query in the clause searches for the user's text. A `term` may equal it by chance."""
    found: list[bool] = []

    def look(value: str, keys: tuple[str, ...]) -> str:
        found.append(value == text and not set(keys) & set(_VALUE_TESTS))
        return value

    _map_strings(clause, look)
    return any(found)


def _as_plain_words(text: str, keys: tuple[str, ...]) -> str:
    if {"query_string", "simple_query_string"} & set(keys):
        # The two angle brackets cannot be escaped.
        return _QUERY_SYNTAX.sub(lambda match: f"\\{match[0]}", re.sub("[<>]", " ", text))
    return text


def _map_strings(part: Any, change: Callable[[str, tuple[str, ...]], str], keys: tuple[str, ...] = ()) -> Any:
    if isinstance(part, Mapping):
        return {key: _map_strings(value, change, (*keys, key)) for key, value in part.items()}
    if isinstance(part, list | tuple):
        return [_map_strings(each, change, keys) for each in part]
    return change(part, keys) if isinstance(part, str) else part
