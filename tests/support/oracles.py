"""Holding an encoder to sentence-transformers."""

import torch
from sentence_transformers import SparseEncoder
from sentence_transformers.sparse_encoder.modules import MLMTransformer, Router, SparseStaticEmbedding, SpladePooling

from splade_os import SpladeEncoder
from tests.support import toys

TEXTS = ["Cats and dogs", "heart", 'a "doctor"... in_the river.', "taxes " * 40, "Zebras of 2020", "old new"]
IDF = {token: 1 + i / 100 for i, token in enumerate(toys.VOCABULARY) if token != "dogs"}


def oracle_maps(oracle, embeddings, tokenizer=None):
    tokenizer = tokenizer or oracle.tokenizer
    return [
        {tokenizer.convert_ids_to_tokens(i): w for i, w in enumerate(row) if w and i not in tokenizer.all_special_ids}
        for row in embeddings.to_dense().tolist()
    ]


def assert_close(ours, theirs):
    assert all(theirs)
    for mine, other in zip(ours, theirs, strict=True):
        assert max(abs(mine.get(token, 0) - other.get(token, 0)) for token in mine | other) < 1e-4


def assert_agrees(folder, oracle, texts=TEXTS, **options):
    encoder = SpladeEncoder.from_pretrained(folder, exact=True, **options)
    assert_close(encoder.encode_documents(texts), oracle_maps(oracle, oracle.encode_document(texts)))
    assert_close(encoder.encode_queries(texts), oracle_maps(oracle, oracle.encode_query(texts)))
    assert SpladeEncoder.from_config(encoder.config, exact=True).encode_queries(texts) == encoder.encode_queries(texts)
    return encoder


def symmetric(folder, *pooling):
    return SparseEncoder(modules=[MLMTransformer(str(folder)), SpladePooling(*pooling)], device="cpu")


def routed(folder, activation):
    weight = torch.tensor([IDF.get(token, 0.0) for token in toys.VOCABULARY])
    router = Router.for_query_document(
        query_modules=[SparseStaticEmbedding(toys.bert_tokenizer(), weight)],
        document_modules=[MLMTransformer(str(folder)), SpladePooling("max", activation)],
    )
    return SparseEncoder(modules=[router], device="cpu")
