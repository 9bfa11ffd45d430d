"""Max-pooled SPLADE on the CPU, with ONNX Runtime."""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from splade_os.encoding.head import Terms, saturate
from splade_os.encoding.onnx_graph import GRAPH, Graph, Program
from splade_os.encoding.weights import Weights
from splade_os.streams import chunks

_BATCH_TOKENS = 256


class OnnxBackend:
    def __init__(self, weights: Weights, activation: str, threads: int):
        self._activation = activation
        self._session = open_session(Graph(weights).build(), threads)
        self._words = weights.word_embeddings()
        self._positions = weights.position_embeddings()
        self._pool = ThreadPoolExecutor(threads)

    def encode(self, windows: list[list[int]]) -> list[Terms]:
        batches = _equal_length_batches(windows)
        inputs = [[windows[i] for i in batch] for batch in batches]
        results = self._pool.map(self._run, inputs) if len(inputs) > 1 else map(self._run, inputs)
        by_position = {
            i: t for batch, rows in zip(batches, results, strict=True) for i, t in zip(batch, rows, strict=True)
        }
        return [by_position[i] for i in range(len(windows))]

    def _run(self, windows: list[list[int]]) -> list[Terms]:
        embeddings = self._words[np.array(windows)] + self._positions[: len(windows[0])]
        (peaks,) = self._session.run(None, {"embeddings": embeddings})
        active = [np.flatnonzero(row > 0) for row in peaks]
        return [Terms(ids, saturate(row[ids], self._activation)) for ids, row in zip(active, peaks, strict=True)]


def _equal_length_batches(windows: list[list[int]]) -> list[list[int]]:
    """Longest first, so that the threads finish together."""
    by_length = defaultdict(list)
    for position, window in enumerate(windows):
        by_length[len(window)].append(position)
    return [
        batch
        for length in sorted(by_length, reverse=True)
        for batch in chunks(by_length[length], max(1, _BATCH_TOKENS // length))
    ]


def open_session(program: Program, threads: int) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.enable_mem_pattern = False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    names = [name for name in program if name != GRAPH]
    values = [ort.OrtValue.ortvalue_from_numpy(program[name]) for name in names]
    options.add_external_initializers(names, values)
    return ort.InferenceSession(program[GRAPH].tobytes(), options, providers=["CPUExecutionProvider"])
