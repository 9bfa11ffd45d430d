"""Triples for queries that nobody has judged. Search proposes them, and the teacher's margins settle them."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence

from splade_os.formats.triples import Triple
from splade_os.training.data.corpus import Corpus
from splade_os.training.data.pseudo_queries import PseudoQuery

_DEPTH = 15
# A made-up query must find its own document this high. Hits this high may well be relevant, so they are no negatives.
_TOP = 3
_NEGATIVES_OF_LOGGED = 3


def proposed(corpus: Corpus, texts: Mapping[str, str], queries: Sequence[PseudoQuery], seed: int) -> Iterator[Triple]:
    """Yield each query's triples. `corpus` holds the documents of `texts`.

    A logged query's positive is its first hit. A made-up query has two: its own document, and BM25's best other one.
    With the first alone, a model learns only to match a text's own words.
    """
    rng, plain = random.Random(seed), [each.query for each in queries]
    rankings = zip(corpus.search(plain, _DEPTH, "hybrid"), corpus.search(plain, 2, "bm25"), strict=True)
    for (query, source, rest), (hits, lexical) in zip(queries, rankings, strict=True):
        if not source:
            for key in rng.sample(hits[1:], min(len(hits[1:]), _NEGATIVES_OF_LOGGED)):
                yield Triple(query, texts[hits[0]], texts[key])
        elif source in hits[:_TOP] and (others := [key for key in hits[_TOP:] if key not in lexical]):
            negative = texts[rng.choice(others)]
            yield Triple(query, rest or texts[source], negative)
            yield from [Triple(query, texts[key], negative) for key in lexical if key != source][:1]


def confirmed(labelled: Iterable[Triple], logged: set[str]) -> Iterator[Triple]:
    """Yield the proposed triples that the teacher bears out.

    Where it prefers the negative, a logged query's documents change places. A made-up query loses that triple, and
    both of them if the positive was its own document.
    """
    is_borne_out: dict[str, bool] = {}
    for each in labelled:
        margin = each.margin or 0
        if each.query not in logged and not is_borne_out.setdefault(each.query, margin > 0):
            continue
        if margin > 0:
            yield each
        elif margin and each.query in logged:
            yield Triple(each.query, each.negative, each.positive, -margin)
