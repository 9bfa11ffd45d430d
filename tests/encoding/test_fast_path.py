"""The default path stays true to fp32, whatever happens to its cache or its device."""

import shutil
import statistics
import subprocess
import sys
import threading
from itertools import islice

import pytest
import torch
from safetensors.numpy import load_file, save_file

from splade_os import SpladeEncoder
from splade_os.encoding.checkpoint.files import ModelFiles
from splade_os.encoding.checkpoint.layout import read_checkpoint
from splade_os.encoding.checkpoint.weights import known_weights
from splade_os.encoding.fidelity import sample_windows
from splade_os.encoding.onnx import backend as onnx_backend
from splade_os.encoding.onnx import int8, preparation
from splade_os.encoding.onnx.fast_graph import FastGraph, Shortcuts
from splade_os.encoding.onnx.runner import Runner
from splade_os.encoding.runtime import usable_cores
from splade_os.encoding.tokenizer import Tokenizer
from splade_os.encoding.torch.backend import TorchBackend
from splade_os.encoding.torch.model import load_masked_lm
from splade_os.errors import ModelError
from splade_os.formats.readers.records import RecordReader
from splade_os.vectors import dot
from tests.support import toys
from tests.support.indexes import eventually, jsonl, read_jsonl, spawn
from tests.support.shared import ROOT, shared

pytestmark = pytest.mark.slow

TEXTS = ["cats and dogs", "the heart attack of a doctor", "river bank " * 30, "zebra"]
UNFAMILIAR = {
    "medical": ["Bilateral pleural effusions with subsegmental atelectasis; start furosemide 40 mg IV b.i.d."],
    "code": [
        (ROOT / "LICENSE").read_text()[:300],
        "fn main() { let v: Vec<u8> = vec![0xff; 8]; }",
        "<a href='#'>x</a>",
    ],
    "numbers": ["1 2 3 5 8 13 21 34", "0x7fff3a 0xdeadbeef " * 10, "-0.00042"],
    "languages": ["東京は日本の首都です。", "Η Αθήνα είναι πόλη.", "Pysähtyykö juna Tampereella?", "مرحبا بالعالم"],
    "one word": [
        "cat",
        "the",
        "aspirin",
        "Paris",
        "7",
        "quantum",
        ".",
        "love",
        "xylophone",
        "are",
        "of",
        "Mitochondria",
    ],
    "512 tokens": [(ROOT / "LICENSE").read_text()[:3000], "the " * 600],
}


def cosines(first, second):
    pairs = zip(first, second, strict=True)
    return [dot(a, b) / (dot(a, a) * dot(b, b)) ** 0.5 if a and b else float(a == b) for a, b in pairs]


def is_fast(encoder):
    return encoder.document_model.backend._fast is not None


def prepared(model, **options):
    encoder = SpladeEncoder.from_pretrained(model, **options)
    encoder.prepare()
    return encoder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLADE_OS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/encoders"


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """DistilBERT, made as sparse as a trained SPLADE: by default, and in fp32."""
    files, folder = ModelFiles("distilbert/distilbert-base-uncased"), tmp_path_factory.mktemp("stand-in")
    tensors = load_file(files.weights("")[0])
    shutil.copytree(files.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    save_file(tensors | {"vocab_projector.bias": tensors["vocab_projector.bias"] - 9.775}, folder / "model.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPLADE_OS_CACHE", str(folder / "cache"))
        return prepared(folder, max_length=512), prepared(folder, max_length=512, exact=True)


@pytest.mark.parametrize("kind", [*UNFAMILIAR, "passages", "nfcorpus"])
def test_the_default_path_is_true_to_fp32(stand_in, kind):
    texts = UNFAMILIAR.get(kind) or [r["text"] for r in islice(RecordReader([shared(f"data/{kind}")]), 12)]
    fast, exact = stand_in
    assert is_fast(fast)
    assert not is_fast(exact)
    found = cosines(fast.encode_documents(texts), exact.encode_documents(texts))
    assert statistics.mean(found) >= 0.995
    assert min(found) >= 0.98


def test_a_vector_does_not_depend_on_its_neighbours(stand_in):
    assert stand_in[0].encode_documents(TEXTS)[1] == stand_in[0].encode_documents([TEXTS[1], "other"])[0]


def test_a_shortcut_that_fails_its_check_is_not_used(toy, cache, monkeypatch):
    signed = int8.signed
    monkeypatch.setattr(int8, "signed", lambda weight: signed(0 * weight))
    exact = prepared(toy, exact=True).encode_documents(TEXTS)
    assert min(cosines(prepared(toy).encode_documents(TEXTS), exact)) > 0.999
    shutil.rmtree(cache)
    monkeypatch.setattr(preparation.fidelity, "is_faithful", lambda *_: False)
    assert not is_fast(prepared(toy))
    assert prepared(toy).encode_documents(TEXTS) == exact


@pytest.mark.parametrize("rough_rank", [None, 20])
@pytest.mark.parametrize("offset", [0, -100], ids=["some terms", "none"])
def test_the_screens_keep_every_positive_logit(tmp_path, rough_rank, offset):
    model = toys.masked_lm()
    model.get_output_embeddings().bias.data += offset
    tower = read_checkpoint(toys.save(tmp_path / "model", model)).documents
    weights, tokenizer = known_weights(tower), Tokenizer(tower)
    windows = [tokenizer.framed(ids) for ids in tokenizer.ids(TEXTS)]
    activations, exact = preparation._in_fp32(
        weights, tower, sample_windows("calibration", tokenizer, tower), windows, 1
    )
    graph = FastGraph(weights, activations, Shortcuts(int8_layers=False, screen=True, rough_rank=rough_rank))
    runner = Runner(graph.build().copy, weights)
    assert [runner.terms(window, 1).ids.tolist() for window in windows] == [each.ids.tolist() for each in exact]
    assert any(each.ids.size for each in exact) == (offset == 0)


def test_only_a_large_job_prepares(toy, cache):
    encoder = SpladeEncoder.from_pretrained(toy, threads=1)
    encoder.encode_documents(TEXTS)
    assert not cache.exists()
    encoder.encode_documents(TEXTS * 1200)
    assert is_fast(encoder)
    assert is_fast(SpladeEncoder.from_pretrained(toy))


def test_many_small_calls_prepare_in_the_background(toy, cache, monkeypatch):
    monkeypatch.setattr(onnx_backend, "_TOKENS_WORTH_PREPARING", 100)
    encoder = SpladeEncoder.from_pretrained(toy)
    for _ in range(10):
        encoder.encode_queries(["cats"])
    eventually(lambda: is_fast(encoder))


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:-9] + b"x" * 9, lambda _: b""])
def test_a_damaged_cache_is_made_again(toy, cache, damage):
    expected = prepared(toy).encode_documents(TEXTS)
    (file,) = cache.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert not is_fast(SpladeEncoder.from_pretrained(toy))
    assert prepared(toy).encode_documents(TEXTS) == expected
    assert is_fast(SpladeEncoder.from_pretrained(toy))


def test_a_cache_that_cannot_be_written(toy, cache):
    cache.parent.write_text("a file stops root too")
    assert is_fast(prepared(toy))


def test_two_processes_starting_together(toy, cache, tmp_path):
    source = jsonl(tmp_path / "in.jsonl", [{"id": i, "text": "river bank " * 50} for i in range(800)])
    jobs = [spawn("encode", source, "-o", f"{n}.jsonl", "--model", toy, "--threads", 1) for n in (0, 1)]
    assert [job.communicate() and job.returncode for job in jobs] == [0, 0]
    assert read_jsonl(tmp_path / "0.jsonl") == read_jsonl(tmp_path / "1.jsonl")
    assert len(list(cache.iterdir())) == 1


def test_an_interrupt_while_a_thread_starts_does_not_hang_the_exit(toy):
    program = f"""if True:
        import contextlib, threading
        from splade_os import SpladeEncoder
        encoder, start = SpladeEncoder.from_pretrained({str(toy)!r}), threading.Thread.start
        def interrupted(thread):
            start(thread)
            raise KeyboardInterrupt
        threading.Thread.start = interrupted
        with contextlib.suppress(KeyboardInterrupt):
            encoder.encode_documents(["cats", "dogs"])
        threading.Thread.start = start
        print(len(encoder.encode_documents(["cats"])))
        threading.Event().wait(0.5)
    """
    assert subprocess.check_output([sys.executable, "-c", program], timeout=20) == b"1\n"


def test_the_number_of_threads_is_respected(toy, monkeypatch):
    callers, original = set(), onnx_backend.Runner.terms

    def spy(self, window, threads):
        callers.add((threading.get_ident(), threads))
        return original(self, window, threads)

    monkeypatch.setattr(onnx_backend.Runner, "terms", spy)
    SpladeEncoder.from_pretrained(toy, threads=1, exact=True).encode_documents(TEXTS * 50)
    assert [threads for _, threads in callers] == [1]


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "50000 100000"}, True),
        ({"cpu.max": "max 100000"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_container_limits(tmp_path, files, limited):
    unlimited = usable_cores(tmp_path)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert usable_cores(tmp_path) == (1 if limited else unlimited)


@pytest.fixture
def on_torch(toy):
    """The back end that a GPU runs, and windows for it."""
    tower = read_checkpoint(toy).documents
    tokenizer = Tokenizer(tower)
    backend = TorchBackend(load_masked_lm(tower, False), tower, "cuda" if torch.cuda.is_available() else "cpu", 2)
    windows = [tokenizer.windows(ids, 256)[0] for ids in tokenizer.ids(TEXTS * 4)]
    return backend, tokenizer, lambda: [dict(zip(*terms, strict=True)) for terms in backend.encode(windows)]


def test_running_out_of_gpu_memory_shrinks_the_batch(on_torch, monkeypatch):
    backend, _, encode = on_torch
    expected, original, room = encode(), backend._weights, 70

    def cramped(model, ids, mask):
        if ids.numel() > room:
            raise torch.OutOfMemoryError
        return original(model, ids, mask)

    monkeypatch.setattr(backend, "_weights", cramped)
    assert min(cosines(encode(), expected)) > 0.99999
    room = 1
    with pytest.raises(ModelError, match="--device cpu"):
        encode()


def test_half_precision_is_checked_and_survives_an_overflow(on_torch, monkeypatch):
    backend, tokenizer, encode = on_torch
    expected = encode()
    backend.try_half_precision(tokenizer)
    assert encode() != expected
    assert min(cosines(encode(), expected)) > 0.999
    backend._half_model.get_output_embeddings().bias.data.fill_(float("inf"))
    assert encode() == expected
    monkeypatch.setattr("splade_os.encoding.torch.backend.is_faithful", lambda *_: False)
    backend.try_half_precision(tokenizer)
    assert backend._half_model is None


def test_a_graph_is_serialised_once_and_again_if_its_cache_is_damaged(toy, cache, monkeypatch):
    def encode():
        return SpladeEncoder.from_pretrained(toy, exact=True).encode_documents(["cats and dogs"])

    expected = encode()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "onnx", None)
        assert encode() == expected
    (file,) = (cache.parent / "graphs").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert encode() == expected
