"""A cross-encoder on the CPU, with the encoder's own graph: int8 layers, and a last layer for one position only."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from splade_os.encoding.checkpoint.weights import Weights
from splade_os.encoding.fidelity import sample_texts
from splade_os.encoding.onnx.fast_graph import FastGraph, Shortcuts
from splade_os.encoding.onnx.graph import Graph, Program
from splade_os.encoding.onnx.runner import Runner, stacked

log = logging.getLogger(__name__)

# The typical error of a score, as a share of the scores' spread. It must be far below a margin that matters.
_MOST_ERROR = 0.03
# Narrower layers gain nothing from int8.
_NARROWEST_FOR_INT8 = 256
_QUERY_WORDS = 7


class Pair(NamedTuple):
    """The token ids of a query with a document, and where those of the second token type start."""

    ids: list[int]
    second_from: int


class CrossEncoder:
    """Scores pairs, one a core.

    Args:
        weights: A model with a scoring head.
        tokenise: Turns pairs of texts into pairs of token ids.
        threads: How many cores to use.
        exact: Stay in fp32. Otherwise int8 is used if it gives nearly the same scores on built-in texts.
    """

    def __init__(
        self, weights: Weights, tokenise: Callable[[Sequence[tuple[str, str]]], list[Pair]], threads: int, exact: bool
    ):
        self._weights, self._tokenise, self._threads = weights, tokenise, threads
        self._runner = Runner(lambda: _program(Graph(weights)), weights)
        if not exact and weights.width >= _NARROWEST_FOR_INT8:
            self._try_int8()

    def scores(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """The score of each query with its document."""
        return [float(outputs[0].item()) for outputs in self._run(self._runner, pairs)]

    def _run(self, runner: Runner, pairs: Sequence[tuple[str, str]]) -> list[list[np.ndarray]]:
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(lambda pair: runner.outputs(pair.ids, 1, pair.second_from), self._tokenise(pairs)))

    def _try_int8(self) -> None:
        graph = Graph(self._weights)
        score = graph.score()
        recorder = Runner(lambda: graph.program(score, *graph.linear_inputs.values()), self._weights)
        rows = (outputs[1:] for outputs in self._run(recorder, _sample_pairs("calibration")))
        activations = dict(zip(graph.linear_inputs, map(stacked, zip(*rows, strict=True)), strict=True))
        program = _program(FastGraph(self._weights, activations, Shortcuts(int8_layers=True)))
        checks, in_fp32 = _sample_pairs("checks"), self._runner
        exact, self._runner = np.array(self.scores(checks)), Runner(partial(dict, program), self._weights)
        if np.sqrt(np.mean((self.scores(checks) - exact) ** 2)) > _MOST_ERROR * exact.std():
            log.info("int8 is not accurate enough for this teacher, so it runs in fp32.")
            self._runner = in_fp32


def _program(graph: Graph) -> Program:
    return graph.program(graph.score())


def _sample_pairs(purpose: str) -> list[tuple[str, str]]:
    """Each built-in text with its own first words, and with those of the one before."""
    texts = sample_texts(purpose)
    queries = [" ".join(text.split()[:_QUERY_WORDS]) for text in texts]
    return [(queries[at - back], text) for at, text in enumerate(texts) for back in (0, 1)]
