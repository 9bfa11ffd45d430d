"""A document's passages: which values are cut, and which go with every passage as its context."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from splade_os.formats.documents import Positions
from splade_os.formats.text.boundaries import passage_ranges
from splade_os.formats.text.fields import TextValue, joined


class PassageSettings(msgspec.Struct, frozen=True):
    """How documents are cut, as stored with their vectors. Lengths are in characters."""

    shortest: int = 200
    longest: int = 800
    # A field with no more text than this, such as a title, is context.
    context: int = 300
    # An item of a list is taken for a chunk that its owner has cut, and stays whole up to this length.
    longest_chunk: int = 4000
    # Passages grow until a document has no more. A cluster takes 10,000 nested objects, the owner's included.
    most: int = 5000


class PassageText(NamedTuple):
    """Where a passage stands in its document, and the text that its vector is made from."""

    field: str
    positions: Positions
    start: int
    end: int
    text_with_context: str


def passages_of(
    values: Sequence[TextValue], weights: Mapping[str, float], settings: PassageSettings
) -> list[PassageText]:
    """Cut a document's text values into passages, in their order. `weights` has the weight of each field."""
    bodies = list(_with_context(values, settings.context))
    growth = 1
    while True:
        ranges = [list(_ranges(body, settings, growth)) for body, _ in bodies]
        if sum(map(len, ranges)) <= max(settings.most, len(bodies)):
            break
        growth *= 2
    return [
        PassageText(
            body.field,
            body.positions,
            *body.visible.source_range(start, end),
            joined([*context, (body.field, body.visible.text[start:end])], weights),
        )
        for (body, context), found in zip(bodies, ranges, strict=True)
        for start, end in found
    ]


def main_field(values: Sequence[TextValue]) -> str:
    """The field with the most text. A title is chosen only if there is no other."""
    lengths = _lengths(values)
    return max(lengths, key=lambda field: (field.rpartition(".")[2].lower() != "title", lengths[field]))


def _ranges(body: TextValue, settings: PassageSettings, growth: int) -> Iterator[tuple[int, int]]:
    text = body.visible.text
    is_chunk = body.positions and len(text) <= settings.longest_chunk
    return passage_ranges(text, growth * settings.shortest, len(text) if is_chunk else growth * settings.longest)


def _with_context(values: Sequence[TextValue], limit: int) -> Iterator[tuple[TextValue, list[tuple[str, str]]]]:
    """Short fields of the document are context for all of it, and short fields of a chunk for that chunk."""
    bodies, shared = _divided(values, limit)
    chunks: defaultdict[tuple[str, Positions], list[TextValue]] = defaultdict(list)
    for value in bodies:
        chunks[value.field.rpartition(".")[0], value.positions].append(value)
    for chunk in chunks.values():
        own_bodies, own = _divided(chunk, limit)
        yield from ((body, shared + own) for body in own_bodies)


def _divided(values: Sequence[TextValue], limit: int) -> tuple[list[TextValue], list[tuple[str, str]]]:
    lengths = _lengths(values)
    long = {field for field, length in lengths.items() if length > limit} or ({main_field(values)} if values else ())
    context = [(value.field, value.visible.text) for value in values if value.field not in long]
    return [value for value in values if value.field in long], context


def _lengths(values: Sequence[TextValue]) -> dict[str, int]:
    lengths: defaultdict[str, int] = defaultdict(int)
    for value in values:
        lengths[value.field] += len(value.visible.text)
    return lengths
