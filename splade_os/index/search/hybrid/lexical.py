"""The built-in BM25 query, made from what the mapping can search."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from splade_os.errors import InputError
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.mapping.names import LEXICAL_FIELD
from splade_os.index.queries import Clause, any_of, bm25_query, first_words, within
from splade_os.index.search.cutoff import codes_in

_TEXT_TYPES = ("text", "match_only_text", "search_as_you_type", "annotated_text", "semantic")
_MOST_CODE_FIELDS = 12


@dataclass(frozen=True)
class LexicalFields:
    """Where BM25 looks for the text that the vectors were made from.

    Attributes:
        weights: The analyzed fields and their weights, by the `nested` field around them or else by "".
        unsearchable: The text fields that have no analyzed form, such as a `keyword` or one with `index: false`.
        searchable: Every indexed text and keyword field of the index, with its `nested` field or "".
        shown: The fields to highlight, each with the field that is searched for it.
    """

    weights: dict[str, dict[str, float]]
    unsearchable: list[str]
    searchable: dict[str, str]
    shown: dict[str, str]

    @classmethod
    def of(cls, indexes: Sequence[tuple[IndexMapping, Mapping[str, float], Mapping[str, str]]]) -> LexicalFields:
        """Resolve the text fields of each index, which comes with their weights and with `VectorField.searched_as`."""
        weights: defaultdict[str, dict[str, float]] = defaultdict(dict)
        searchable = {name: index.nested_path(name) for index, _, _ in indexes for name in _searchable_fields(index)}
        unsearchable: dict[str, None] = {}
        shown: dict[str, str] = {}
        # BM25 ranks a document best as a whole, where its fields were copied into one and none has a weight.
        is_combined = all(dict.fromkeys(_copied(index), 1) == fields for index, fields, _ in indexes)
        for index, text_fields, searched_as in indexes:
            for path, weight in text_fields.items():
                if (analyzed := _analyzed(index, path, searched_as.get(path))) is None:
                    unsearchable[path] = None
                    continue
                # A copy is in no source, so its original is highlighted.
                shown[analyzed if analyzed.startswith(f"{path}.") else path] = analyzed
                weights[index.nested_path(analyzed)][LEXICAL_FIELD if is_combined else analyzed] = weight
        return cls(dict(weights), list(unsearchable), searchable, shown)

    def require_all(self) -> None:
        """Raise if BM25 cannot search some of the text."""
        if self.unsearchable:
            raise InputError(
                f"BM25 cannot search {', '.join(self.unsearchable)}: the index has no analyzed text field for "
                "that text. Map one, give your own --lexical-query, or use --mode sparse."
            )

    def query(self, text: str, room: int) -> Clause:
        """BM25 over these fields, in at most `room` clauses. Nested text scores as its best chunk."""
        if not self.weights:
            self.require_all()
        # A keyword among the text fields, such as a SKU, can match only whole.
        keywords = [name for name in self.unsearchable if name in self.searchable]
        exact = [self._phrase(name, code) for name in keywords for code in _spellings(codes_in(text))]
        text = first_words(text, (room - len(exact)) // sum(map(len, self.weights.values())))
        sides = (
            within(nested, bm25_query(text, [name if w == 1 else f"{name}^{w:g}" for name, w in fields.items()]))
            for nested, fields in self.weights.items()
        )
        return any_of([*sides, *exact])

    def exact_match(self, codes: Sequence[str], patterns: Collection[str]) -> Clause:
        """Documents that hold one of the codes in a text field, or in a field that one of the `patterns` names.

        No other field is looked at, as a search must not reveal the values of a field that nobody made searchable.
        """
        patterns = {*patterns, *self.unsearchable, *self.shown.values()}
        names = [name for name in self.searchable if any(fnmatchcase(name, pattern) for pattern in patterns)]
        return any_of(self._phrase(name, code) for name in names[:_MOST_CODE_FIELDS] for code in _spellings(codes))

    def _phrase(self, name: str, code: str) -> Clause:
        return within(self.searchable[name], {"match_phrase": {name: code}})


def _spellings(codes: Sequence[str]) -> list[str]:
    """A keyword matches in its own letter case only, and codes are mostly stored in capitals."""
    return list(dict.fromkeys(spelling for code in codes for spelling in (code, code.upper())))


def _copied(index: IndexMapping) -> set[str]:
    return {name for name, definition in index.fields.items() if LEXICAL_FIELD in definition.get("copy_to", ())}


def _analyzed(index: IndexMapping, path: str, preferred: str | None) -> str | None:
    """The field that the user named, else the field itself, a multi-field of it, or a field that it is copied to."""
    if path not in index.fields:
        # Dynamic mapping will make it a text field with its first value.
        return path if path == "*" or not _is_left_unmapped(index, path) else None
    definition = index.fields[path]
    candidates = {path: definition} | {f"{path}.{key}": each for key, each in definition.get("fields", {}).items()}
    candidates |= {target: index.fields.get(target, {}) for target in definition.get("copy_to", ())}
    for target in definition.get("copy_to", ()):
        candidates |= {f"{target}.{key}": each for key, each in candidates[target].get("fields", {}).items()}
    analyzed = [name for name, each in candidates.items() if each.get("type") in _TEXT_TYPES and _is_indexed(each)]
    preferred = index.fields.get(preferred or "", {}).get("path", preferred)
    return preferred if preferred in analyzed else next(iter(analyzed), None)


def _is_left_unmapped(index: IndexMapping, path: str) -> bool:
    parents = [index.mapping, *(each for name, each in index.fields.items() if path.startswith(f"{name}."))]
    dynamic = next((str(each["dynamic"]).lower() for each in reversed(parents) if "dynamic" in each), "true")
    is_opaque = any(
        each.get("enabled") is False or each.get("type", "object") not in ("object", "nested") for each in parents
    )
    return is_opaque or dynamic in ("false", "runtime")


def _searchable_fields(index: IndexMapping) -> Iterator[str]:
    for name, definition in index.fields.items():
        if name.partition(".")[0] not in index.our_fields:
            forms = {name: definition} | {f"{name}.{key}": each for key, each in definition.get("fields", {}).items()}
            yield from (
                key
                for key, each in forms.items()
                if each.get("type") in (*_TEXT_TYPES, "keyword") and _is_indexed(each)
            )


def _is_indexed(definition: dict[str, Any]) -> bool:
    return definition.get("index") is not False
