"""Highlighting. A `rank_feature` match has no place in the text, so the words are looked for instead."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

from splade_os.index.mapping.top_terms import folded
from splade_os.index.queries import MAX_CLAUSES, any_of, bm25_query, first_words
from splade_os.vectors import Vector, heaviest

_EXPANSIONS = 20
_MOST_ACCENTED_WORDS, _LONGEST_ACCENTED_WORD = 10, 20


def highlighting(text: str, vector: Vector, shown: Mapping[str, str], finds_accents: bool = True) -> dict[str, Any]:
    """The `highlight` of a search body, for the query's words and its top expansions.

    `shown` has the fields to highlight, each with the field that is searched for it. The model ignores accents,
    and most analyzers do not. `finds_accents` bridges that with `regexp` queries.
    """
    fields = list(dict.fromkeys(shown.values()))
    expansions = [token.lstrip("Ġ▁") for token in heaviest(vector, _EXPANSIONS) if not token.startswith("##")]
    words = " ".join([*expansions, *dict.fromkeys([text, folded(text)] if not text.isascii() else [text])])
    clauses = [bm25_query(first_words(words, MAX_CLAUSES // (2 * len(fields))), fields)]
    if finds_accents:
        plain = [word for word in folded(text).split() if word.isascii() and word.isalpha()]
        chosen = [word for word in dict.fromkeys(plain) if 2 < len(word) <= _LONGEST_ACCENTED_WORD]
        patterns = map(_with_accents, chosen[:_MOST_ACCENTED_WORDS])
        clauses += [{"regexp": {name: pattern}} for pattern in patterns for name in fields if name != "*"]
    settings = {name: {} if name == searched else {"require_field_match": False} for name, searched in shown.items()}
    return {"fields": settings, "highlight_query": any_of(clauses), "encoder": "html"}


def _with_accents(word: str) -> str:
    """The word with at least one accent. A stemmer may have taken its last letter, or left a plural's."""
    letters = [f"[{letter}{_accented()[letter]}]" for letter in word]
    return f"({''.join(letters)}{'?' * (len(word) > 4)}s?)&(.*[^a-z].*)"


@cache
def _accented() -> dict[str, str]:
    """The forms of each letter in the alphabets of Europe."""
    forms: defaultdict[str, str] = defaultdict(str)
    for character in map(chr, range(0xE0, 0x180)):
        if character.islower() and (base := unicodedata.normalize("NFD", character)[0]) != character:
            forms[base] += character
    return forms
