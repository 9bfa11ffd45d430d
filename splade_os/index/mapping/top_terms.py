"""A document's heaviest whole words, in a form that Dashboards can aggregate.

No tokenizer is needed, so ready vectors are labelled on a machine that has no model.
"""

import re
import unicodedata
from typing import Any

from splade_os.vectors import Vector

_SEPARATORS = re.compile(r"[\W_]")
_ASCII_SEPARATORS = {code: " " for code in range(128) if not chr(code).isalnum()}
_ACCENTS = re.compile("[\u0300-\u036f]")
# In step with the vector, so that the terms add under a tenth to the index.
_TERMS_FOR_EACH_LISTED = 30
_FEWEST, _MOST = 3, 10


def top_terms(text: str, vector: Vector) -> dict[str, Any]:
    """A token that is only part of one of the text's words is neither literal nor an expansion."""
    wanted = min(_MOST, max(_FEWEST, len(vector) // _TERMS_FOR_EACH_LISTED))
    spaced = f" {text.lower().translate(_ASCII_SEPARATORS) if text.isascii() else _SEPARATORS.sub(' ', folded(text))} "
    literal: list[str] = []
    expansions: list[str] = []
    for word in _whole_words(sorted(vector, key=vector.__getitem__, reverse=True)[: 6 * wanted]):
        listed = expansions if word not in spaced else literal if f" {word} " in spaced else None
        if listed is not None and len(listed) < wanted and word not in listed:
            listed.append(word)
            if len(literal) == len(expansions) == wanted:
                break
    return {"literal": literal, "expansions": expansions, "term_count": len(vector)}


def _whole_words(tokens: list[str]) -> list[str]:
    joined = "".join(tokens)
    if "▁" in joined or "Ġ" in joined:
        # These mark the start of a word. Byte-level tokens are readable only where they are ASCII.
        tokens = [token[1:] for token in tokens if token[0] == "▁" or (token[0] == "Ġ" and token[1:].isascii())]
    words = [token for token in tokens if token.isalnum() and len(token) > 1]
    return words if joined.isascii() and joined.islower() else list(map(folded, words))


def folded(text: str) -> str:
    """The text in lower case and without accents, as an uncased model reads it."""
    return _ACCENTS.sub("", unicodedata.normalize("NFD", text.lower()))
