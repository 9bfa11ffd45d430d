"""A text's terms, each with the words that produced it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from splade_os import pages
from splade_os.encoding.config import EncoderConfig
from splade_os.encoding.model import Model
from splade_os.vectors import Vector, heaviest

# A word is a source if it alone would give the term this share of the weight that the best word gives.
_SOURCE_SHARE = 0.8
_MOST_SOURCES = 5

Word = tuple[int, int]


@dataclass(frozen=True)
class Term:
    """One term of a vector, and where it comes from.

    Attributes:
        token: The token as the model spells it.
        label: The token as shown to a reader.
        weight: Its weight in the vector.
        literal: Whether the token is in the text. If not, it is an expansion.
        sources: The words that produced it. An expansion with none comes from the text as a whole.
        places: The character ranges of those words.
    """

    token: str
    label: str
    weight: float
    literal: bool
    sources: list[str]
    places: list[Word]


class Span(NamedTuple):
    """A piece of a text, the numbers of the terms that it produced, and how strongly to highlight it (0 to 1)."""

    text: str
    rows: Sequence[int] = ()
    share: float = 0.0


@dataclass(frozen=True)
class Expansion:
    """A text and its terms, heaviest first."""

    text: str
    terms: list[Term]

    def spans(self) -> list[Span]:
        """The text in pieces, for highlighting the words behind the terms."""
        return shade(self.text, [(term, term.weight) for term in self.terms])

    def _repr_html_(self) -> str:
        return pages.fragment("expansion", self)


def trace(model: Model, config: EncoderConfig, text: str, vector: Vector, expanded: bool = True) -> Expansion:
    """Find the words of a text that produced each term of its vector.

    Args:
        model: The model that made the vector. It runs only if some term is not in the text.
        config: The settings that made the vector.
        text: The text.
        vector: The terms to trace.
        expanded: If false, only terms that are in the text are traced, and the model never runs.
    """
    tokenizer = model.tokenizer
    ids, words = tokenizer.words(text)
    places: defaultdict[str, list[Word]] = defaultdict(list)
    for token_id, word in zip(ids, words, strict=True):
        places[tokenizer.tokens[token_id]].append(word)
    literal = set(places)
    if expanded and (
        others := [token for token in vector if token not in literal and tokenizer.id_of(token) is not None]
    ):
        read = ids[: tokenizer.room(config.max_length)] if config.truncate else ids
        weights = model.position_weights(read, [tokenizer.id_of(token) or 0 for token in others], config)
        for token, column in zip(others, weights.T, strict=True):
            best = (-column).argsort(kind="stable")[:_MOST_SOURCES]
            places[token] = [words[at] for at in best if column[at] > 0 and column[at] >= _SOURCE_SHARE * column.max()]
    terms = []
    for token, weight in heaviest(vector).items():
        found = list(dict.fromkeys(places[token]))
        sources = list(dict.fromkeys(text[start:end] for start, end in found))
        terms.append(Term(token, tokenizer.readable(token), weight, token in literal, sources, found))
    return Expansion(text, terms)


def shade(text: str, rows: list[tuple[Term, float]]) -> list[Span]:
    """Cut a text into pieces for highlighting.

    Args:
        text: The text.
        rows: Terms, each with the value to credit to its words.

    Returns:
        The pieces in order. A word's `share` is its total value divided by the highest total of any word.
    """
    behind: defaultdict[Word, list[int]] = defaultdict(list)
    for row, (term, _) in enumerate(rows):
        for word in term.places:
            behind[word].append(row)
    totals = {word: sum(rows[row][1] for row in numbers) for word, numbers in behind.items()}
    spans, at, highest = [], 0, max(totals.values(), default=0) or 1
    for start, end in sorted(behind):
        spans += [
            Span(text[at:start]),
            Span(text[max(at, start) : end], behind[start, end], totals[start, end] / highest),
        ]
        at = max(at, end)
    return [*spans, Span(text[at:])]
