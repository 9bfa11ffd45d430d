"""Hybrid search as a teacher. It ranks better than either of its halves, and needs no labels."""

import math
import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from splade_os.encoding.encoder import SpladeEncoder

_QUERIES_A_TEXT = 3
_QUERY_WORDS = (1, 1, 2, 2, 3, 4, 5, 7, 9, 12)
# About one window, which is all that the student sees.
_WORDS_SEEN = 170
# A word's first letters stand for its stem, whatever the language.
_STEM_LETTERS = 6
_K1, _B = 1.2, 0.75
_TEXTS_A_GROUP, _NEIGHBOURS, _NEIGHBOURS_IN_A_SCORE = 4, 12, 5
_NEIGHBOURS_SHARE = 0.6
_MIDDLING_IDF = 5
# An untrained model would fill the memory with thousands of terms a text.
_PRUNING = "top_k:600"
_TEXTS_AT_ONCE = 256
_WORD = re.compile(r"\w+")


class _Postings:
    """Term weights of the collection's texts, as a sparse (text, term) matrix."""

    def __init__(self, vectors: Sequence[Mapping[str, float]]):
        self._columns: dict[str, int] = {}
        columns = [self._columns.setdefault(term, len(self._columns)) for vector in vectors for term in vector]
        rows = np.repeat(np.arange(len(vectors)), [len(vector) for vector in vectors])
        weights = torch.tensor([weight for vector in vectors for weight in vector.values()])
        places, shape = torch.from_numpy(np.stack([rows, columns])).long(), (len(vectors), len(self._columns))
        self._matrix = torch.sparse_coo_tensor(places, weights, shape, check_invariants=False).coalesce()

    def scores(self, queries: Sequence[Mapping[str, float]]) -> Tensor:
        """Return the dot products, as a (text, query) tensor."""
        dense = np.zeros((len(self._columns), len(queries)), np.float32)
        for at, query in enumerate(queries):
            known = [term for term in query if term in self._columns]
            dense[[self._columns[term] for term in known], at] = [query[term] for term in known]
        return self._matrix @ torch.from_numpy(dense)


class HybridGuide:
    """Makes up queries for groups of like texts, and scores them by SPLADE, by BM25 and by each text's neighbours.

    Args:
        encoder: The SPLADE model.
        texts: The collection.
    """

    def __init__(self, encoder: SpladeEncoder, texts: Sequence[str]):
        self._encoder, self._texts = encoder, texts
        vectors, self._bm25 = encoder.with_pruning(_PRUNING).encode_documents(texts), _bm25_weights(texts)
        self._holders = Counter(term for vector in vectors for term in vector)
        scales = {term: self.rarity(term) for term in self._holders}
        for vector in vectors:
            vector.update({term: scales[term] * weight for term, weight in vector.items()})
        self._sparse = _Postings(vectors)
        self._lexical = _Postings(self._bm25)
        self._neighbours = self._nearest()

    def rarity(self, term: str) -> float:
        """Return the root of a term's IDF among the texts' vectors. It is 1 for a term of middling rarity.

        A term such as "patients" is rare on the web, but says little in a medical collection.
        """
        return math.sqrt(_idf(self._holders[term], len(self._texts)) / _MIDDLING_IDF)

    def lesson(self, size: int, seed: str) -> tuple[list[str], list[str], Tensor]:
        """Return queries, at most `size` texts, and the (query, text) scores to imitate."""
        rng, chosen = random.Random(seed), list[int]()
        for first in rng.choices(range(len(self._texts)), k=math.ceil(size / _TEXTS_A_GROUP)):
            near = self._neighbours[first].tolist()
            chosen += [first, *rng.sample(near, min(len(near), _TEXTS_A_GROUP - 1))]
        chosen = list(dict.fromkeys(chosen))[:size]
        queries = list(dict.fromkeys(query for at in chosen for query in self._queries(at, rng)))
        return queries, [self._texts[at] for at in chosen], self._scores(queries, chosen)

    def _queries(self, at: int, rng: random.Random) -> list[str]:
        """A few words each, mostly around the text's most telling ones."""
        words, weights = self._texts[at].split()[:_WORDS_SEEN] or [""], self._bm25[at]
        odds = [max((weights[stem] for stem in _stems(word) if stem.isalpha()), default=0) ** 3 for word in words]
        queries = []
        for place in rng.choices(range(len(words)), [each + 1e-9 for each in odds], k=_QUERIES_A_TEXT):
            length = rng.choice(_QUERY_WORDS)
            start = max(0, place - rng.randrange(length))
            queries.append(" ".join(words[start : start + length]).strip(".,;:()"))
        return queries

    def _scores(self, queries: list[str], chosen: list[int]) -> Tensor:
        sparse = self._sparse.scores(self._encoder.encode_queries(queries))
        lexical = self._lexical.scores([Counter(_stems(query)) for query in queries])
        hybrid = sparse + _on_scale_of(sparse, lexical)
        # Texts that are alike answer the same queries.
        around = hybrid[self._neighbours[chosen, :_NEIGHBOURS_IN_A_SCORE]].sum(1) / _NEIGHBOURS_IN_A_SCORE
        smoothed = hybrid[chosen] + _NEIGHBOURS_SHARE * around
        # On the model's own scale, so that it learns only the order.
        return _on_scale_of(sparse[chosen], smoothed).T

    def _nearest(self) -> Tensor:
        """For each text, the others in falling order of the cosine of their BM25 weights."""
        lengths, parts = torch.tensor([[math.hypot(*each.values()) or 1] for each in self._bm25]), []
        for start in range(0, len(lengths), _TEXTS_AT_ONCE):
            likeness = self._lexical.scores(self._bm25[start : start + _TEXTS_AT_ONCE]) / lengths
            likeness.diagonal(-start).fill_(-1)
            parts.append(likeness.T.topk(min(_NEIGHBOURS, len(lengths) - 1)).indices)
        return torch.cat(parts)


def _on_scale_of(reference: Tensor, scores: Tensor) -> Tensor:
    """Scale (text, query) scores so that the queries' best ones add up to the reference's."""
    return scores * reference.amax(0).sum() / scores.amax(0).sum().clamp(min=1e-6)


def _idf(holders: int, texts: int) -> float:
    return math.log((texts + 1) / (holders + 0.5))


def _bm25_weights(texts: Sequence[str]) -> list[dict[str, float]]:
    counts = [Counter(_stems(text)) for text in texts]
    idf = {stem: _idf(holders, len(texts)) for stem, holders in Counter(s for each in counts for s in each).items()}
    mean_length = sum(each.total() for each in counts) / len(texts) or 1
    dampings = (_K1 * (1 - _B + _B * each.total() / mean_length) for each in counts)
    return [
        {stem: idf[stem] * count / (count + damping) for stem, count in each.items()}
        for each, damping in zip(counts, dampings, strict=True)
    ]


def _stems(text: str) -> list[str]:
    return [word[:_STEM_LETTERS] for word in _WORD.findall(text.casefold())]
