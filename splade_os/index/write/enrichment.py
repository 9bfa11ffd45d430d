"""Documents with their vectors, for a program that writes them itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from splade_os.errors import InputError
from splade_os.formats.documents import Record, to_json
from splade_os.index.mapping.field_encoder import FieldEncoder, PendingText


def enriched(records: Sequence[Record], field_encoder: FieldEncoder) -> list[dict[str, Any]]:
    """Copies of the records with current vectors. What a record already holds is not encoded again."""
    field = field_encoder.field

    def pending(record: Record) -> PendingText:
        if not isinstance(record, Mapping):
            raise InputError(f"A document must be an object with named fields, not {type(record).__name__}.")
        held = {key: msgspec.Raw(to_json(record[key])) for key in field.keys if key in record}
        return PendingText(field.text_of_record(record), field.known_vectors(held))

    return [
        field.without(record) | (field.values(item.text_to_encode, encoded) if item.text_to_encode else {})
        for record, (item, encoded) in zip(records, field_encoder.stream(map(pending, records)), strict=True)
    ]
