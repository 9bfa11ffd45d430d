"""A team's own lexical query: checking it, filling in its text, and telling one application's query from another's."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from splade_os.encoding.checkpoint.files import digest
from splade_os.errors import InputError
from splade_os.index.queries import Clause, check_json

# Ours, Quepid's and the Search Relevance Workbench's.
_PLACEHOLDER = re.compile(r"\{\{\s*query\s*\}\}|#\$query##|%SearchText%")
_QUERY_SYNTAX = re.compile(r"""[-+=&|!(){}\[\]^"~*?:\\/]|\b(?=(?:AND|OR|NOT)\b)""")
_MATCHES = ("match", "match_phrase", "match_phrase_prefix", "match_bool_prefix")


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
    """The query that the team would have sent for another text, to measure how high its scores run.

    Its filters are left out, so that the measure is the same whoever searches first.
    """
    clause = without_filters(clause)
    if has_placeholder(clause):
        return filled(clause, other)

    def swap(value: str, keys: tuple[str, ...]) -> str:
        is_text = keys[-1] == "query" or (len(keys) > 1 and keys[-2] in _MATCHES) or value == text
        return _as_plain_words(other, keys) if is_text and "filter" not in keys else value

    return _map_strings(clause, swap)


def without_inner_hits(clause: Clause) -> Clause:
    """For a second copy of a clause in one request, where each name of inner hits may stand only once."""
    return _without(clause, ("inner_hits",))


def shape(clause: Clause) -> str:
    """A digest that is the same for every search that an application builds the same way."""

    def skeleton(part: Any, key: str = "") -> Any:
        if isinstance(part, Mapping):
            return {name: skeleton(each, name) for name, each in part.items() if name not in ("filter", "must_not")}
        if key in ("fields", "field", "type", "boost", "weight", "factor", "modifier", "boost_mode", "score_mode"):
            return part
        return sorted({digest(skeleton(each)) for each in part}) if isinstance(part, list) else None

    return digest(skeleton(clause))[:12]


def named_fields(clause: Clause) -> set[str]:
    """Every name or pattern that may be a field which the clause searches. Those of its filters are left out."""
    names: set[str] = set()

    def note(value: str, keys: tuple[str, ...]) -> str:
        names.update([value.partition("^")[0]] if keys[-1] in ("fields", "default_field") else keys)
        return value

    _map_strings(without_filters(clause), note)
    return names


def without_filters(clause: Clause) -> Clause:
    """The clause less the `filter` and `must_not` of each `bool` in it."""
    return _without(clause, ("filter", "must_not"), inside="bool")


def _as_plain_words(text: str, keys: tuple[str, ...]) -> str:
    if {"query_string", "simple_query_string"} & set(keys):
        # The two angle brackets cannot be escaped.
        return _QUERY_SYNTAX.sub(lambda match: f"\\{match[0]}", re.sub("[<>]", " ", text))
    return text


def _without(part: Any, keys: tuple[str, ...], inside: str | None = None, parent: str = "") -> Any:
    if isinstance(part, Mapping):
        dropped = keys if inside in (None, parent) else ()
        return {key: _without(value, keys, inside, key) for key, value in part.items() if key not in dropped}
    return [_without(each, keys, inside) for each in part] if isinstance(part, list | tuple) else part


def _map_strings(part: Any, change: Callable[[str, tuple[str, ...]], str], keys: tuple[str, ...] = ()) -> Any:
    if isinstance(part, Mapping):
        return {key: _map_strings(value, change, (*keys, key)) for key, value in part.items()}
    if isinstance(part, list | tuple):
        return [_map_strings(each, change, keys) for each in part]
    return change(part, keys) if isinstance(part, str) else part
