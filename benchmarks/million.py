"""Any number of realistic vectors: splade-tiny's of half-passages, paired at random and max-pooled."""

import numpy as np
from scipy import sparse

from benchmarks.common import TINY, WORK, texts
from splade_os import SpladeEncoder

_BLOCK = 10_000


def _halves():
    split = [text.split() for text in texts("passages")]
    return [" ".join(half) for words in split for half in (words[: len(words) // 2], words[len(words) // 2 :])]


def _matrix(halves, encoder):
    path = WORK / "half-passages.npz"
    if not path.exists():
        column = {token: i for i, token in enumerate(encoder.document_model.tokenizer.tokens)}
        rows = [
            (np.array([column[token] for token in vector], np.int32), np.array(list(vector.values()), np.float32))
            for _, vector in encoder.stream_documents(halves, str)
        ]
        ids, weights = map(np.concatenate, zip(*rows, strict=True))
        ends = np.cumsum([0, *(len(row[0]) for row in rows)])
        sparse.save_npz(path, sparse.csr_array((weights, ids, ends), (len(rows), len(column))), compressed=False)
    return sparse.load_npz(path)


def documents(count):
    encoder, halves = SpladeEncoder.from_pretrained(TINY), _halves()
    matrix, tokens = _matrix(halves, encoder), np.array(encoder.document_model.tokenizer.tokens, object)
    pairs = np.random.default_rng(0).integers(len(halves), size=(count, 2))
    for start in range(0, count, _BLOCK):
        block = pairs[start : start + _BLOCK]
        pooled = matrix[block[:, 0]].maximum(matrix[block[:, 1]])
        names, weights = tokens[pooled.indices].tolist(), pooled.data.astype(float).round(4).tolist()
        for row, (first, second) in enumerate(block):
            span = slice(*pooled.indptr[row : row + 2])
            vector = dict(zip(names[span], weights[span], strict=True))
            yield {"id": str(start + row), "text": f"{halves[first]} {halves[second]}", "vector": vector}
