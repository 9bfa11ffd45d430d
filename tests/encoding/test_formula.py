from math import log

import numpy as np
import pytest

from splade_os.encoding.formula import Terms, pool_positions, score, terms_of_highest_logits

# One window: two positions and one of padding, over three tokens.
LOGITS = np.array([[[1.0, -2.0, 0.0], [3.0, -1.0, 1.0], [9.0, 9.0, 9.0]]])
MASK = np.array([[True, True, False]])


@pytest.mark.parametrize(("pooling", "expected"), [("max", [log(4), 0, log(2)]), ("sum", [log(8), 0, log(2)])])
def test_pooling_ignores_padding_and_negative_logits(pooling, expected):
    assert pool_positions(LOGITS, MASK, pooling, "relu")[0] == pytest.approx(expected)


@pytest.mark.parametrize("activation", ["relu", "log1p_relu"])
def test_the_maximum_can_be_taken_first(activation):
    terms = terms_of_highest_logits(np.arange(3), LOGITS[MASK].max(0), activation)
    assert terms.ids.tolist() == [0, 2]
    assert terms.weights == pytest.approx(pool_positions(LOGITS, MASK, "max", activation)[0, [0, 2]])


def test_only_shared_terms_score():
    assert score(Terms(np.array([1, 5]), np.array([2.0, 3.0])), Terms(np.array([5, 7]), np.array([4.0, 9.0]))) == 12
