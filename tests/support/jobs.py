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


def corpus(size):
    rng = random.Random(size)
    return {str(i): {"text": sentence(rng), "n": i} for i in range(size)}


def records(documents):
    return [{"id": key, **source} for key, source in documents.items()]


def assert_holds_exactly(client, name, documents, encoder):
    stored = sources(client, name)
    assert {key: own_fields(source) for key, source in stored.items()} == documents
    for source, vector in zip(
        stored.values(), encoder.encode_documents(s["text"] for s in stored.values()), strict=True
    ):
        held = {token.replace("%2E", "."): weight for token, weight in source["splade"].items()}
        assert max(abs(held.get(token, 0) - vector.get(token, 0)) for token in held | vector) < 0.1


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
