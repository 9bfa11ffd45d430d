"""An encoder goes on working in a forked child, as under gunicorn's --preload."""

import gc
import os
import subprocess
import sys
import weakref

import pytest

from splade_os import SpladeEncoder, forks
from splade_os.errors import ModelError, SpladeError
from splade_os.streams import overlapped
from tests.support.shared import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("scenario", ["one query", "two queries", "documents", "loading", "preparing", "torch"])
def test_children_give_the_same_vectors_and_exit(toy, tmp_path, scenario):
    # An explicit TOKENIZERS_PARALLELISM turns off that library's own care for forks.
    environment = os.environ | {"TOKENIZERS_PARALLELISM": "true", "SPLADE_OS_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "tests.encoding.forking", str(toy), scenario]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout.split()) == (0, ["same", "same"]), result.stderr


def test_a_model_on_a_gpu_is_refused_in_a_child(toy):
    encoder = SpladeEncoder.from_pretrained(toy, pooling="sum", device="cpu")
    backend = encoder.document_model.backend
    backend._device = "cuda"
    backend._reset_after_fork()
    with pytest.raises(ModelError, match="after the fork"):
        encoder.encode_queries(["cats"])


def test_a_stream_begun_in_the_parent_is_refused_in_a_child(monkeypatch):
    stream = overlapped(str, range(9), 2)
    assert next(stream) == "0"
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", os.getppid)
        with pytest.raises(SpladeError, match="forked child"):
            next(stream)


def test_registering_does_not_keep_an_object_alive():
    class Owner:
        def reset(self): ...

    owner = Owner()
    forks.after_fork(owner, Owner.reset)
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None
