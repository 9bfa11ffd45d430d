"""Finding the numbers of a document that an ingest pipeline would change.

A pipeline reads each decimal as a double and writes it out again, so 1.10 becomes 1.1 and digits past the 17th go.
"""

import json
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from splade_os.cluster.responses import Source
from splade_os.errors import InputError
from splade_os.index.mapping.catalog import IndexMapping

_NUMERIC_TYPES = re.compile(
    "long|integer|short|byte|double|float|half_float|scaled_float|unsigned_long|rank_features?|geo_point|geo_shape"
    "|(long|integer|double|float)_range|(knn|dense|sparse)_vector"
)
_MAYBE_DECIMAL = re.compile(rb"\d[.eE]")
# Java writes a double without an exponent only in this range.
_PLAIN_DOUBLES = (1e-3, 1e7)

Path = tuple[str | int, ...]


class ExactNumber(NamedTuple):
    """A number that must be put back as it was written, and where in the document it stands."""

    path: Path
    digits: str


class _Digits(str):
    """A JSON number, as it was written."""


def survives_a_pipeline(source: Source, index: IndexMapping, passed_over: Collection[str]) -> bool:
    """Whether a pipeline leaves every value as the index reads it. `passed_over` names fields known to be safe."""
    for key, raw in source.items():
        if key not in passed_over and (value := bytes(raw))[:1] != b'"' and _MAYBE_DECIMAL.search(value):
            numbers = _numbers({key: json.loads(value, parse_float=_Digits)})
            if not all(_survives(number, index) for number in numbers):
                return False
    return True


def without_exact_numbers(source: Source, index: IndexMapping) -> tuple[bytes, list[ExactNumber]]:
    """The document with null for each number that a pipeline or its script would change, and those numbers."""
    text = msgspec.json.encode(source)
    # A script fails on an integer past 64 bits, so those travel as text too.
    written = json.loads(text, parse_float=_Digits, parse_int=lambda it: _Digits(it) if len(it) > 18 else int(it))
    exact = [number for number in _numbers(written) if not _survives(number, index)]
    document = json.loads(text)
    for path, digits in exact:
        if _reading(path, index) == "text" and str(Decimal(digits)) != digits:
            raise InputError(
                f"The index reads the number {digits:.40} in {_field(path)!r} as text, and no rewrite that keeps "
                "_version can keep its spelling. Store it as a string, or use --versioning internal."
            )
        parent = document
        for step in path[:-1]:
            parent = parent[step]
        parent[path[-1]] = None
    return json.dumps(document, separators=(",", ":")).encode(), exact


def _numbers(value: Any, path: Path = ()) -> Iterator[ExactNumber]:
    if isinstance(value, _Digits):
        yield ExactNumber(path, str(value))
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _numbers(child, (*path, key))


def _survives(number: ExactNumber, index: IndexMapping) -> bool:
    double = float(number.digits)
    if number.digits == repr(double) and (double == 0 or _PLAIN_DOUBLES[0] <= abs(double) < _PLAIN_DOUBLES[1]):
        return True
    is_same_value = abs(double) < 1e15 and (
        number.digits == repr(double) or Decimal(number.digits) == Decimal(repr(double))
    )
    return is_same_value and _reading(number.path, index) == "number"


def _field(path: Path) -> str:
    return ".".join(step for step in path if isinstance(step, str))


def _reading(path: Path, index: IndexMapping) -> str:
    """Whether the index reads a value as a `number`, as `text`, or not at all."""
    name = _field(path)
    while name and name not in index.fields:
        name = name.rpartition(".")[0]
    definition = index.fields.get(name, {})
    if definition.get("type", "object") in ("object", "nested"):
        return "unread"
    copies = [index.fields.get(target, {}) for target in definition.get("copy_to", ())]
    readers = [definition, *definition.get("fields", {}).values(), *copies]
    return "number" if all(_NUMERIC_TYPES.fullmatch(each.get("type", "")) for each in readers) else "text"
