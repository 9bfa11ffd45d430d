"""A task that a toy model can learn in seconds: four query words, each answered by another word."""

import random

from splade_os import SpladeEncoder
from splade_os.vectors import dot
from tests.support import toys

TOPICS = {"cats": "garden", "taxes": "money", "heart": "doctor", "river": "storm"}


def triples(count=240, **extra):
    """No query shares a word with its positive, so only training can link them."""
    rng, filler = random.Random(0), toys.WORDS[17:]
    for _ in range(count):
        topic, other = rng.sample(sorted(TOPICS), 2)
        texts = [" ".join([word, *rng.sample(filler, 2)]) for word in (topic, TOPICS[topic], TOPICS[other])]
        yield dict(zip(["query", "positive", "negative"], texts, strict=True)) | extra


def ranks_each_topic(model):
    encoder = SpladeEncoder.from_pretrained(model)
    documents = encoder.encode_documents(f"{word} red blue" for word in TOPICS.values())
    firsts = [max(range(4), key=lambda at: dot(query, documents[at])) for query in encoder.encode_queries(TOPICS)]
    return firsts == [0, 1, 2, 3]
