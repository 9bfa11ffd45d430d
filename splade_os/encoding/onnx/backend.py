"""Max-pooled SPLADE on the CPU: one window a call, and one call a core."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from splade_os.encoding.checkpoint.layout import Tower
from splade_os.encoding.checkpoint.weights import Weights
from splade_os.encoding.fidelity import is_faint
from splade_os.encoding.formula import Array, Terms
from splade_os.encoding.onnx.graph import Graph, Program
from splade_os.encoding.onnx.preparation import NOISE, cached_program, prepared_program
from splade_os.encoding.onnx.runner import Runner
from splade_os.encoding.tokenizer import Tokenizer
from splade_os.forks import after_fork, delay_forks

_MOST_THREADS_A_WINDOW = 8
# Once small calls have cost this much, preparing the fast path would have paid for itself.
_TOKENS_WORTH_PREPARING = 25_000
_CALL_COST_IN_TOKENS = 20


class OnnxBackend:
    """Runs a model in fp32 until its fast path is prepared. With no tokenizer to calibrate with, it stays in fp32."""

    def __init__(self, weights: Weights, tower: Tower, tokenizer: Tokenizer | None, threads: int):
        self._weights = weights
        self._tower = tower
        self._tokenizer = tokenizer
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads)
        self._exact = self._exact_runner()
        self._fast: tuple[Runner, float] | None = None
        self._preparing = threading.Lock()
        self._tokens_encoded = 0
        after_fork(self, OnnxBackend._reset_after_fork)
        if tokenizer and (program := cached_program(tower)) is not None:
            self._adopt(program)

    def prepare(self) -> None:
        """Build and check the fast path, unless that is done."""
        with delay_forks(), self._preparing:
            if self._tokenizer:
                self._adopt(prepared_program(self._weights, self._tower, self._tokenizer, self._threads))

    def encode(self, windows: list[list[int]], alone: bool = False) -> list[Terms]:
        """The terms of each window. A single window that is encoded `alone` gets several threads."""
        self._prepare_once_it_pays(windows)
        if alone and len(windows) == 1:
            return [self._terms(windows[0], min(self._threads, _MOST_THREADS_A_WINDOW))]
        # Longest first, so that the threads finish together.
        order = sorted(range(len(windows)), key=lambda position: -len(windows[position]))
        try:
            running = {position: self._pool.submit(self._terms, windows[position], 1) for position in order}
        except KeyboardInterrupt:
            # A pool that is interrupted while it starts a thread forgets it, and the process would never end.
            interrupted, self._pool = self._pool, ThreadPoolExecutor(self._threads)
            interrupted.shutdown(wait=False)
            raise
        return [running[position].result() for position in range(len(windows))]

    def logits(self, window: list[int], columns: list[int]) -> Array:
        """The fp32 logits of the token ids in `columns`, shaped (position, token)."""
        (hidden,) = self._hidden_states.outputs(window, min(self._threads, _MOST_THREADS_A_WINDOW))
        weight, bias = self._weights["decoder"]
        return hidden @ weight[columns].T + bias[columns]

    def _reset_after_fork(self) -> None:
        self._pool = ThreadPoolExecutor(self._threads)
        self._preparing = threading.Lock()

    @cached_property
    def _hidden_states(self) -> Runner:
        def program() -> Program:
            graph = Graph(self._weights)
            return graph.program(graph.hidden_states())

        return Runner(program, self._weights, self._tower.activation)

    def _terms(self, window: list[int], threads: int) -> Terms:
        if self._fast:
            runner, noise = self._fast
            if not is_faint(terms := runner.terms(window, threads), noise):
                return terms
            # Rare, so not worth the memory of a second fp32 session.
            threads = 1
        return self._exact.terms(window, threads)

    def _exact_runner(self) -> Runner:
        return Runner(lambda: Graph(self._weights).build(), self._weights, self._tower.activation)

    def _adopt(self, program: Program) -> None:
        self._tokenizer = None
        if NOISE in program:
            noise = float(program.pop(NOISE)[0])
            self._fast = Runner(program.copy, self._weights, self._tower.activation), noise
            self._exact = self._exact_runner()

    def _prepare_once_it_pays(self, windows: list[list[int]]) -> None:
        if self._tokenizer and not self._preparing.locked():
            if self._tokens_encoded > _TOKENS_WORTH_PREPARING:
                self._tokens_encoded = 0
                # In the background, as the caller may be serving queries.
                threading.Thread(target=self.prepare).start()
            self._tokens_encoded += sum(len(window) + _CALL_COST_IN_TOKENS for window in windows)
