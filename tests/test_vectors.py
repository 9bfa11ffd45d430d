import pytest
from hypothesis import given
from hypothesis import strategies as st

from splade_os.errors import InputError
from splade_os.pruning import Pruning
from splade_os.vectors import escape, unescape, validate

tokens = st.text(min_size=1).filter(lambda token: "%2E" not in token) | st.text("._%2e#", min_size=1)
vectors = st.dictionaries(tokens, st.floats(0.001, 10), min_size=1)


@given(vectors)
def test_escaping_is_reversible_and_touches_only_dots(vector):
    escaped = escape(vector)
    assert unescape(escaped) == vector
    assert escape(escaped) == escaped
    assert not any("." in feature for feature in escaped)
    assert all(escaped[token] == weight for token, weight in vector.items() if "." not in token)


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ("top_k:2", "ab"),
        ("Top_K:9", "abcd"),
        ("max_ratio:0.5", "abc"),
        ("abs_value:3", "ab"),
        ("alpha_mass:0.71", "abc"),
    ],
)
def test_pruning(rule, kept):
    assert set(Pruning.parse(rule)({"d": 1.0, "a": 4.0, "c": 2.0, "b": 3.0})) == set(kept)


@given(vectors, st.sampled_from(["top_k:3", "max_ratio:0.3", "abs_value:2", "alpha_mass:0.6", "alpha_mass:1"]))
def test_pruning_drops_only_the_lightest(vector, rule):
    kept = Pruning.parse(rule)(vector)
    assert kept.items() <= vector.items()
    assert all(vector[token] <= min(kept.values(), default=2) for token in vector.keys() - kept.keys())


@pytest.mark.parametrize(
    "rule", ["top_k", "top_k:0", "top_k:1.5", "alpha_mass:2", "abs_value:nan", "most:1", "mass:0.5", "top-k:2"]
)
def test_bad_pruning_rules_list_the_good_ones(rule):
    with pytest.raises(InputError, match="max_ratio"):
        Pruning.parse(rule)


def test_validation_drops_weights_that_would_reject_the_document():
    assert validate({"a": 150, "b": 0, "c": -1.0, "d": 1e-40}, scale=100) == {"a": 1.5}


@pytest.mark.parametrize("vector", [{"a": "1"}, {"a": float("nan")}, {"a": 1e39}, {"a": True}, {"": 1}, {1: 1}])
def test_validation_refuses_what_is_no_vector(vector):
    with pytest.raises(InputError):
        validate(vector)
