"""Calibrating, checking and caching a model's fast path on the CPU."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy

from splade_os.cache import cache_folder, load_checked, save_checked
from splade_os.encoding import fidelity
from splade_os.encoding.checkpoint.files import digest
from splade_os.encoding.checkpoint.layout import Tower
from splade_os.encoding.checkpoint.weights import Weights
from splade_os.encoding.formula import Array, Terms
from splade_os.encoding.onnx.fast_graph import FastGraph, Shortcuts
from splade_os.encoding.onnx.graph import Graph, Program
from splade_os.encoding.onnx.runner import Runner, stacked
from splade_os.encoding.tokenizer import Tokenizer

log = logging.getLogger(__name__)

# The typical error of a weight, kept beside the graph. A program without it says that no shortcut passed.
NOISE = "noise"
# Raise this with any change to the graphs or the calibration.
_VERSION = 2
_NARROWEST_TO_REDUCE = 384
_MOST_ACTIVE_SHARE = 0.05


def cached_program(tower: Tower) -> Program | None:
    """The model's fast path from the cache, or None if it is absent or damaged."""
    content = load_checked(_cache_file(tower))
    return None if content is None else safetensors.numpy.load(content)


def prepared_program(weights: Weights, tower: Tower, tokenizer: Tokenizer, threads: int) -> Program:
    """Build and cache the fastest graph that is close enough to fp32. It is empty if none is."""
    log.info("Preparing the fast encoder for %s, once: calibrating...", tower.files.name)
    program = _fastest_faithful(weights, tower, tokenizer, threads)
    save_checked(_cache_file(tower), safetensors.numpy.save(program))
    return program


def _cache_file(tower: Tower) -> Path:
    return cache_folder() / "encoders" / digest([_VERSION, tower.fingerprint, tower.config, tower.activation])


def _in_fp32(
    weights: Weights, tower: Tower, calibration: list[list[int]], checks: list[list[int]], threads: int
) -> tuple[dict[str, Array], list[Terms]]:
    """What each layer reads on the calibration windows, and the true terms of the others."""
    graph = Graph(weights)
    hidden = graph.hidden_states()
    watched = graph.linear_inputs | {"decoder": hidden}
    recorder = Runner(lambda: graph.program(*graph.peak_logits(hidden), *watched.values()), weights, tower.activation)
    rows = [recorder.outputs(window, threads)[2:] for window in calibration]
    activations = {role: stacked(parts) for role, parts in zip(watched, zip(*rows, strict=True), strict=True)}
    return activations, [recorder.terms(window, threads) for window in checks]


def _fastest_faithful(weights: Weights, tower: Tower, tokenizer: Tokenizer, threads: int) -> Program:
    checks = fidelity.sample_windows("checks", tokenizer, tower)
    activations, exact = _in_fp32(
        weights, tower, fidelity.sample_windows("calibration", tokenizer, tower), checks, threads
    )
    active_share = np.mean([len(terms.ids) for terms in exact]) / len(weights.decoder_matrix)
    for shortcuts in _from_fastest(weights, screen=bool(active_share < _MOST_ACTIVE_SHARE)):
        log.info("Checking %s against fp32...", shortcuts)
        program = FastGraph(weights, activations, shortcuts).build()
        runner = Runner(program.copy, weights, tower.activation)
        fast = [runner.terms(window, threads) for window in checks]
        noise = fidelity.noise(fast, exact)
        used = [
            reference if fidelity.is_faint(terms, noise) else terms
            for terms, reference in zip(fast, exact, strict=True)
        ]
        redone = sum(terms is reference for terms, reference in zip(used, exact, strict=True))
        if redone <= len(checks) // 3 and fidelity.is_faithful(used, exact):
            return program | {NOISE: np.array([noise])}
    log.info("No shortcut is accurate enough for this model, so it runs in fp32.")
    return {}


def _from_fastest(weights: Weights, screen: bool) -> Iterator[Shortcuts]:
    """A screen is no use where most tokens are active, nor int8 layers where the head is nearly all the work."""
    width = weights.width
    if 12 * weights.layers * width > len(weights.decoder_matrix) / 4:
        if screen and width >= _NARROWEST_TO_REDUCE:
            for transform in (True, False):
                yield Shortcuts(int8_layers=True, int8_transform=transform, screen=True, rough_rank=width // 3 - 1)
        yield Shortcuts(int8_layers=True, screen=screen)
    if screen:
        yield Shortcuts(int8_layers=False, screen=True)
