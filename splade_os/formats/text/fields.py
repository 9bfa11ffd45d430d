"""The values of a document's text fields, and the weights of fields that count for more, written as `title^3`."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from splade_os.errors import InputError
from splade_os.formats.documents import Positions, Record, texts_at
from splade_os.formats.text.markup import VisibleText

_WEIGHT = re.compile(r"(.+)\^\s*(\d+(?:\.\d*)?|\.\d+)\s*")
_HEAVIEST = 100


class WeightedText(str):
    """A document's whole text. `parts` has the text of each heavier field, with its weight against the lightest."""

    parts: list[tuple[str, float]]


class TextValue(NamedTuple):
    """One value of a text field, as it is `written` in the document and as a reader sees it."""

    field: str
    positions: Positions
    written: str
    visible: VisibleText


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


def text_values(source: Record, paths: Sequence[str], html: Collection[str] = ()) -> list[TextValue]:
    """The values at these paths that show some text. `html` names the fields that are read as HTML."""
    values = (TextValue(path, at, text, VisibleText(text, path in html)) for path, at, text in texts_at(source, paths))
    return [value for value in values if value.visible.text and not value.visible.text.isspace()]


def joined(texts: Sequence[tuple[str, str]], weights: Mapping[str, float]) -> str:
    """Join texts, each given with its field. The result is a `WeightedText` if a field with text outweighs another."""
    text, lightest = " ".join(text for _, text in texts), min(weights.values(), default=1)
    heavier = (
        (" ".join(text for field, text in texts if field == path), weight / lightest)
        for path, weight in weights.items()
        if weight > lightest
    )
    if not (parts := [part for part in heavier if part[0]]):
        return text
    weighted = WeightedText(text)
    weighted.parts = parts
    return weighted
