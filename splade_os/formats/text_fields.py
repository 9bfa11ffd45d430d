"""Text fields that count for more than others, written as `title^3`."""

import re
from collections.abc import Iterable, Mapping

from splade_os.errors import InputError
from splade_os.formats.documents import Record, text_of

_WEIGHT = re.compile(r"(.+)\^\s*(\d+(?:\.\d*)?|\.\d+)\s*")
_HEAVIEST = 100


class WeightedText(str):
    """A document's whole text. `parts` has the text of each heavier field, with its weight against the lightest."""

    parts: list[tuple[str, float]]


def field_weights(fields: Iterable[str]) -> dict[str, float]:
    """The weight of each field, by dotted path. It is 1 where none is written."""
    weights = {}
    for field in fields:
        match = _WEIGHT.fullmatch(field)
        path, weight = (match[1].strip(), float(match[2])) if match else (field, 1.0)
        if not 1 / _HEAVIEST <= weight <= _HEAVIEST:
            raise InputError(f"The weight in {field!r} must be from {1 / _HEAVIEST} to {_HEAVIEST}.")
        weights[path] = weight
    return weights


def normalised_fields(fields: Iterable[str]) -> list[str]:
    """Each field in one spelling, so that `title^1` is `title` and `title^3.0` is `title^3`."""
    pairs = (pair for field in fields for pair in field_weights([field]).items())
    return [path if weight == 1 else f"{path}^{weight:g}" for path, weight in pairs]


def weighted_text(source: Record, weights: Mapping[str, float]) -> str:
    """The text of the fields, joined. It is a `WeightedText` if a field with some text outweighs another."""
    text, lightest = text_of(source, list(weights)), min(weights.values(), default=1)
    heavier = ((text_of(source, [path]), weight / lightest) for path, weight in weights.items() if weight > lightest)
    if not (parts := [part for part in heavier if part[0]]):
        return text
    weighted = WeightedText(text)
    weighted.parts = parts
    return weighted
