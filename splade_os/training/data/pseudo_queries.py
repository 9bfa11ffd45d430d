"""Pseudo-queries: a few words picked from a document, for training without real queries."""

import random
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from splade_os.index.sampling import word_span

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n+")
_SHORTEST, _LONGEST = 12, 250
# About one window: a query from further on would ask for text that training never reads.
_REACH = 1200
_MOST_OF_A_DOCUMENT = 3
_SPAN_WORDS = (3, 14)


class PseudoQuery(NamedTuple):
    """A query, and the id of the document that it came from. A query from a log has no `source`."""

    query: str
    source: str = ""
    # The document without the query's sentence. With it, matching the words alone would do.
    rest: str = ""


def draw_pseudo_queries(documents: Mapping[str, str], seed: int) -> Iterator[PseudoQuery]:
    """Yield distinct pseudo-queries, taking one from every document before a second from any."""
    rng, seen = random.Random(seed), set[str]()
    for key, text in [*documents.items()] * _MOST_OF_A_DOCUMENT:
        candidate = _draw(key, text, rng)
        if candidate and candidate.query not in seen:
            seen.add(candidate.query)
            yield candidate


def _draw(key: str, text: str, rng: random.Random) -> PseudoQuery | None:
    sentences = [each for each in _SENTENCE_END.split(text[:_REACH]) if len(each.strip()) >= _SHORTEST]
    if not sentences:
        return None
    sentence = rng.choice(sentences)
    query = word_span(sentence, rng, *_SPAN_WORDS)[:_LONGEST]
    return PseudoQuery(query, key, text.replace(sentence, "", 1).strip() or text)
