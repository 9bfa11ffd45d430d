"""Term-weight maps: validating, escaping and scoring."""

import math
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from operator import itemgetter
from typing import Annotated, Any, cast

import msgspec

from splade_os.errors import InputError

Vector = dict[str, float]
Query = str | Mapping[str, float]

# The cluster accepts a feature with a dot in its name and then never matches it.
ESCAPED_DOT = "%2E"

# A weight outside the normal float32 range makes the cluster reject the whole document.
MIN_WEIGHT = 1.2e-38
MAX_WEIGHT = 3.4e38
_CLEAN = dict[Annotated[str, msgspec.Meta(min_length=1)], Annotated[float, msgspec.Meta(ge=MIN_WEIGHT, le=MAX_WEIGHT)]]


def escape_token(token: str) -> str:
    """A token as a feature name: each dot becomes `%2E`."""
    return token.replace(".", ESCAPED_DOT)


def unescape_token(feature: str) -> str:
    """The token that a feature name stands for."""
    return feature.replace(ESCAPED_DOT, ".")


def escape(vector: Vector) -> Vector:
    """The vector as the cluster holds it. Escaping twice changes nothing."""
    if "." not in "".join(vector):
        return vector
    escaped = dict(vector)
    for token in [token for token in vector if "." in token]:
        feature = escape_token(token)
        escaped[feature] = max(escaped.pop(token), escaped.get(feature, 0.0))
    return escaped


def unescape(features: Mapping[str, float]) -> Vector:
    """A stored vector with its tokens restored."""
    return {unescape_token(feature): weight for feature, weight in features.items()}


def validate(vector: Mapping[Any, Any], scale: float = 1.0) -> Vector:
    """Check a vector that comes from outside.

    Args:
        vector: A map from token to number. Anything else raises `InputError`.
        scale: Every weight is divided by it.

    Returns:
        The vector without the weights that the cluster cannot hold: zero, negative and vanishingly small ones.
    """
    if scale == 1:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(vector, _CLEAN)
    if not isinstance(vector, Mapping):
        raise InputError(f"Expected a text or a term-weight map, not {type(vector).__name__}.")
    clean = {}
    for token, weight in vector.items():
        if not isinstance(token, str) or not token:
            raise InputError(f"A vector's keys must be tokens, but one is {token!r}.")
        if type(weight) is not float and (isinstance(weight, bool) or not isinstance(weight, Real)):
            raise InputError(f"The weight of {token!r} must be a number, but is {weight!r:.60}.")
        if not -MAX_WEIGHT <= cast(float, weight) <= MAX_WEIGHT:
            raise InputError(f"The weight of {token!r} must be finite, but is {weight!r:.60}.")
        if (scaled := float(weight) / scale) >= MIN_WEIGHT:
            clean[token] = scaled
    return clean


def dot(query: Mapping[str, float], document: Mapping[str, float]) -> float:
    """The score of a document for a query, as the cluster computes it but without its rounding."""
    return math.fsum(weight * document.get(token, 0.0) for token, weight in query.items())


def with_weighted_field(document: Vector, field: Vector, weight: float) -> Vector:
    """A document's vector, raised to that of one of its fields where the field's weight makes that higher.

    As in BM25F, the weight applies before the saturation: log(1 + x) becomes log(1 + weight * x).
    """
    raised = {token: round(math.log1p(weight * math.expm1(min(value, 700))), 4) for token, value in field.items()}
    return document | {token: value for token, value in raised.items() if value > document.get(token, 0)}


def heaviest(vector: Mapping[str, float], count: int | None = None) -> Vector:
    """The `count` heaviest terms, heaviest first."""
    return dict(sorted(vector.items(), key=itemgetter(1), reverse=True)[:count])
