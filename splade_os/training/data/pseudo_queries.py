"""Queries drawn from the documents themselves."""

import random
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n+")
_SHORTEST, _LONGEST = 12, 250
# About one window: a query from further on would ask for text that training never reads.
_REACH = 1200
_MOST_OF_A_DOCUMENT = 3
_SPAN_WORDS = (3, 10)


class PseudoQuery(NamedTuple):
    query: str
    source: str
    # The document without the query's sentence. With it, matching the words alone would do.
    rest: str


def draw_pseudo_queries(documents: Mapping[str, str], seed: int) -> Iterator[PseudoQuery]:
    """Distinct runs of a few words: one from each document, and then the next."""
    rng, seen = random.Random(seed), set[str]()
    for key, text in [*documents.items()] * _MOST_OF_A_DOCUMENT:
        drawn = _draw(key, text, rng)
        if drawn and drawn.query not in seen:
            seen.add(drawn.query)
            yield drawn


def _draw(key: str, text: str, rng: random.Random) -> PseudoQuery | None:
    sentences = [each for each in _SENTENCE_END.split(text[:_REACH]) if len(each.strip()) >= _SHORTEST]
    if not sentences:
        return None
    sentence = rng.choice(sentences)
    words, length = sentence.split(), rng.randint(*_SPAN_WORDS)
    query = " ".join(words[rng.randint(0, max(0, len(words) - length)) :][:length])[:_LONGEST]
    return PseudoQuery(query, key, text.replace(sentence, "", 1).strip() or text)
