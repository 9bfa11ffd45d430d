"""Data, models and reporting that the benchmarks share."""

import os
import platform
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}

from safetensors.numpy import load_file, save_file

from splade_os.cache import cache_folder
from splade_os.cluster.local import LocalNode
from splade_os.encoding.checkpoint.files import ModelFiles
from splade_os.encoding.runtime import usable_cores
from splade_os.formats.documents import text_of
from splade_os.formats.readers.records import RecordReader

DATA = Path(os.environ.get("SPLADE_OS_TEST_DATA") or Path(__file__).parents[2] / "shared")
TINY = DATA / "models/splade-tiny"
WORK = cache_folder() / "benchmarks"
WORK.mkdir(parents=True, exist_ok=True)
CLI = [sys.executable, "-m", "splade_os"]


def stand_in():
    """DistilBERT with a lower output bias: the cost and sparsity of a real checkpoint, but not its ranking."""
    folder = WORK / "stand-in"
    if not (folder / "model.safetensors").exists():
        files = ModelFiles("distilbert/distilbert-base-uncased")
        tensors = load_file(files.weights("")[0])
        shutil.copytree(files.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
        tensors["vocab_projector.bias"] = tensors["vocab_projector.bias"] - 9.775
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def texts(collection, count=None, start=0):
    records = islice(RecordReader([DATA / "data" / collection]), start, count and start + count)
    return [text_of(record, ["title", "text"]) for record in records]


def marco_queries():
    return [line.partition("\t")[2] for line in (DATA / "data/msmarco/queries.tsv").read_text().splitlines()]


@contextmanager
def fresh_node(version=None, port=9290):
    node = LocalNode(port)
    try:
        node.start(version)
        yield node.url
    finally:
        node.stop(delete_data=True)


def run(*command):
    """A whole process's seconds, and its peak memory in MiB."""
    started = time.perf_counter()
    # A child starts with its parent's peak, so a small process stands in between.
    measure = "import subprocess as s, sys, resource as r; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL);"
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    result = subprocess.run([sys.executable, "-S", "-c", measure, *map(str, command)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - started, int(result.stdout) / 1024


def hardware():
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{usable_cores()} cores of {names[0] if names else platform.machine()}, Python {platform.python_version()}"


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)


def over_seeds(values, digits):
    """The mean, with the range if the values differ."""
    mean, lowest, highest = (f"{each:.{digits}f}" for each in (sum(values) / len(values), min(values), max(values)))
    return mean if lowest == highest else f"{mean} ({lowest} to {highest})"
