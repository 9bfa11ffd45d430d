"""Running write jobs, and stepping in between their reads and their writes."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from splade_os import SparseIndex
from tests.support import toys
from tests.support.indexes import own_fields, sources

PETS = {"1": {"text": "cats"}, "2": {"text": "dogs"}, "3": {"text": "zebra"}}


def sentence(rng):
    return " ".join(rng.choices(toys.WORDS, k=4))


def paragraph(rng):
    """Of a length that makes it one passage."""
    return " ".join(rng.choices(rng.sample(toys.WORDS, 5), k=130))[:520].rpartition(" ")[0] + "."


def now_and_then_long(rng):
    return "\n\n".join(paragraph(rng) for _ in range(3)) if rng.random() < 0.1 else sentence(rng)


def corpus(size, text=sentence):
    rng = random.Random(size)
    return {str(i): {"text": text(rng), "n": i} for i in range(size)}


def assert_close(features, vector):
    held = {token.replace("%2E", "."): weight for token, weight in features.items()}
    assert max(abs(held.get(token, 0) - vector.get(token, 0)) for token in held | vector) < 0.1


def assert_has_vectors(stored, encoder, field="splade", has_passages=False):
    """Each source has the vector of its text, or one for each of its paragraphs."""
    pairs = [(source[field], source["text"]) for source in stored]
    if has_passages:
        pairs = []
        for source in stored:
            passages = source[f"{field}_passages"]
            texts = [source["text"][each["start"] : each["end"]] for each in passages]
            assert texts == source["text"].split("\n\n")
            pairs += zip([each["vector"] for each in passages], texts, strict=True)
    for (features, _), vector in zip(pairs, encoder.encode_documents(text for _, text in pairs), strict=True):
        assert_close(features, vector)


def records(documents):
    return [{"id": key, **source} for key, source in documents.items()]


def assert_holds_exactly(client, name, documents, encoder, has_passages=False):
    stored = sources(client, name)
    assert {key: own_fields(source) for key, source in stored.items()} == documents
    assert_has_vectors(stored.values(), encoder, has_passages=has_passages)


def backfilled(client, name, encoder, text_fields=("text",), **options):
    index = SparseIndex.prepare(client, name, encoder, text_fields)
    return index, index.backfill(**options)


@contextmanager
def following(index, **options):
    """Yields the follower's future. An error in the follower fails the test."""
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        follower = pool.submit(index.backfill, follow=True, stop=stop, **options)
        try:
            yield follower
        finally:
            stop.set()
            follower.result()


def is_write(request):
    """A bulk request with vectors, and not one that tests the guards."""
    return "_bulk" in request.path and b'"term_count"' in request.body


def before_write(act, number=1):
    """A proxy's `intercept` that calls `act` once, just before that many writes have reached the cluster."""
    seen = []

    def intercept(request):
        if is_write(request):
            seen.append(request)
            if len(seen) == number:
                act()
        return request.forward()

    return intercept
