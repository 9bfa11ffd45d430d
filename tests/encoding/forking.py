"""A program that uses an encoder, forks, and goes on in both processes. Usage: forking.py MODEL SCENARIO."""

import json
import os
import signal
import sys
import threading
import time

from pytest import approx

from splade_os import SpladeEncoder
from splade_os.encoding.onnx import backend, runner

QUERIES = ["cats and dogs", "the heart attack of a doctor"]
DOCUMENTS = ["river bank " * 200, "zebra", *QUERIES] * 8


def vectors(encoder):
    encoder.expand_document(QUERIES[1])
    return [
        *encoder.encode_queries(QUERIES[:1]),
        *encoder.encode_queries(QUERIES),
        *encoder.encode_documents(DOCUMENTS),
    ]


def in_the_middle_of(module, name, action):
    """Start `action` on a thread, and return once that has reached `module.name`."""
    reached, original = threading.Event(), getattr(module, name)

    def slowly(*arguments):
        reached.set()
        time.sleep(0.5)
        return original(*arguments)

    setattr(module, name, slowly)
    threading.Thread(target=action).start()
    reached.wait()
    setattr(module, name, original)


def fork_and_compare(encoder, load, generations):
    """Each child ends through the interpreter's normal shutdown, or by the alarm if it hangs."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        signal.alarm(20)
    found = vectors(encoder) + vectors(load())
    if not child:
        with os.fdopen(writing, "w") as pipe:
            json.dump(found, pipe)
        if generations > 1:
            fork_and_compare(encoder, load, generations - 1)
        return
    os.close(writing)
    with os.fdopen(reading) as pipe:
        in_child = json.load(pipe)
    assert os.waitpid(child, 0)[1] == 0, "the child did not end cleanly"
    for ours, theirs in zip(found, in_child, strict=True):
        assert ours and theirs == approx(ours, abs=2e-4)
    print("same")


def main(model, scenario):
    def load():
        return SpladeEncoder.from_pretrained(
            model,
            threads=2,
            device="cpu",
            pooling="sum" if scenario == "torch" else None,
            exact=scenario != "preparing",
        )

    encoder = load()
    if scenario == "one query":
        encoder.encode_queries(QUERIES[:1])
    elif scenario == "two queries":
        encoder.encode_queries(QUERIES)
    elif scenario == "loading":
        in_the_middle_of(runner, "_open", lambda: vectors(encoder))
    elif scenario == "preparing":
        in_the_middle_of(backend, "prepared_program", encoder.prepare)
    else:
        vectors(encoder)
    fork_and_compare(encoder, load, generations=2)


if __name__ == "__main__":
    main(*sys.argv[1:])
