"""Running one graph with ONNX Runtime."""

import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from splade_os.encoding.checkpoint.weights import Weights
from splade_os.encoding.formula import Array, Terms, terms_of_highest_logits
from splade_os.encoding.onnx.graph import GRAPH, Program
from splade_os.encoding.onnx.screen import screen_margin
from splade_os.forks import abandon, after_fork


class Runner:
    """Runs one graph. A session has a fixed number of threads, so one is opened for each number that is used."""

    def __init__(self, program: Callable[[], Program], weights: Weights, activation: str = "relu"):
        self._program = program
        self._weights = weights
        self._activation = activation
        self._sessions: dict[int, tuple[Any, set[str]]] = {}
        self._opening = threading.Lock()
        after_fork(self, Runner._reset_after_fork)

    def terms(self, window: list[int], threads: int) -> Terms:
        """The terms of one window."""
        ids, peaks, *_ = self.outputs(window, threads)
        return terms_of_highest_logits(ids, peaks, self._activation)

    def outputs(self, window: list[int], threads: int, second_from: int | None = None) -> list[Array]:
        """The graph's raw outputs for one window. `second_from` is as for `Weights.embed`."""
        session, input_names = self._session(threads)
        inputs = {"embeddings": self._weights.embed(window, second_from)}
        if "decoder" in input_names:
            inputs["decoder"] = self._weights.decoder_matrix
        if "margin" in input_names:
            inputs |= {"ids": np.array(window), "margin": np.array(screen_margin(len(window)), np.float32)}
        return session.run(None, inputs)

    def _reset_after_fork(self) -> None:
        """A session with one thread has no pool, so the child keeps it and shares its memory."""
        self._opening = threading.Lock()
        for threads in self._sessions.keys() - {1}:
            abandon(self._sessions.pop(threads))

    def _session(self, threads: int) -> tuple[Any, set[str]]:
        with self._opening:
            if threads not in self._sessions:
                session = _open(self._program(), threads)
                self._sessions[threads] = session, {each.name for each in session.get_inputs()}
            return self._sessions[threads]


def stacked(parts: tuple[Array, ...]) -> Array:
    """What one layer read in several windows, as one row a position."""
    return np.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])


def _open(program: Program, threads: int) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.enable_mem_pattern = False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Threads wait actively within a call, and never between calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    names = [name for name in program if name != GRAPH]
    values = [ort.OrtValue.ortvalue_from_numpy(program[name]) for name in names]
    options.add_external_initializers(names, values)
    return ort.InferenceSession(program[GRAPH].tobytes(), options, providers=["CPUExecutionProvider"])
