"""The command line, with DF-FLOPS (Porco et al., arXiv 2505.15070) as the documents' penalty.

`benchmarks.fine_tuning train --df-flops` runs it. The package leaves it out, as pruning by frequency does better.
"""

import math
import runpy
from unittest import mock

import torch

from splade_os.training.engine import objective

# A term in this share of the documents bears half the weight, and the curve is this steep.
HALF_AT, STEEPNESS = 0.1, 10
STEPS_AN_ESTIMATE = 5
plain_loss, plain_tokens = objective.SpladeObjective.loss, objective._tokens_to_weigh


def loss(self, batch, step, wrapper=None):
    if step % STEPS_AN_ESTIMATE == 0:
        with torch.no_grad():
            shares = (self._student.documents(objective._documents(batch)) > 0).float().mean(0)
        self.shares = getattr(self, "shares", shares).lerp(shares, 0.3)
    weights = 1 / (1 + (self.shares.clamp(1e-4, 1) ** math.log(2, HALF_AT) - 1) ** STEEPNESS)

    def weighted_tokens(queries, sample_size):
        tokens, stands_for = plain_tokens(queries, sample_size)
        return tokens, stands_for * weights[tokens].square()

    with mock.patch.object(objective, "_tokens_to_weigh", weighted_tokens):
        return plain_loss(self, batch, step, wrapper)


if __name__ == "__main__":
    with mock.patch.object(objective.SpladeObjective, "loss", loss):
        runpy.run_module("splade_os", run_name="__main__")
