"""What the mappings behind a name say about one vector field. It sends nothing and never changes."""

import dataclasses
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.errors import IndexStateError
from splade_os.index.mapping import catalog, schema
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.schema import VectorField
from splade_os.index.search.plans import Plan

# How long a search or a backfill may go on with what it last read of `_meta`.
REREAD_SECONDS = 5.0


@dataclass(frozen=True)
class OpenOptions:
    """What the caller asked for. With no field, the index's default is followed."""

    field: str | None
    model: Location | None = None
    runtime: dict[str, Any] | None = None


@dataclass(frozen=True)
class FieldSnapshot:
    name: str
    indexes: list[IndexMapping]
    field_encoder: FieldEncoder
    opening: OpenOptions
    # Another tool's field, which has no record and is only read.
    is_foreign: bool = False
    removed_from: list[IndexMapping] | None = None
    read_at: float = dataclasses.field(default_factory=time.monotonic)

    @classmethod
    def stored(cls, name: str, indexes: list[IndexMapping], opening: OpenOptions) -> "FieldSnapshot":
        wanted = opening.field or catalog.default_field_name(indexes)
        for index in indexes:
            if (kind := index.field_type(wanted)) not in (None, "rank_features"):
                raise IndexStateError(
                    f"{wanted!r} of {index.name} is of type {kind}, not rank_features. Check --field."
                )
        if record := catalog.stored_field(indexes, wanted):
            return cls(name, indexes, FieldEncoder.stored(record, opening.model, opening.runtime or {}), opening)
        if not opening.model or not any(index.field_type(wanted) for index in indexes):
            raise no_such_field(indexes, name, wanted)
        encoder = SpladeEncoder.from_pretrained(opening.model, **opening.runtime or {})
        field_encoder = FieldEncoder(VectorField(wanted, ["*"], encoder.config), lambda: encoder)
        return cls(name, indexes, field_encoder, opening, is_foreign=True)

    @property
    def is_old(self) -> bool:
        return self.record is not None and time.monotonic() - self.read_at > REREAD_SECONDS

    def updated(self, indexes: list[IndexMapping]) -> "FieldSnapshot":
        """Follows a switch of the default field and notices a removal. A `_meta` that was lost changes nothing."""
        wanted = self.opening.field or catalog.default_field_name(indexes, self.field.name)
        record, field_encoder = catalog.stored_field(indexes, wanted), self.field_encoder
        is_removed = catalog.is_removed(indexes, wanted)
        if record and record != self.record:
            is_same_model = record.config.model.weights == self.field.config.model.weights
            field_encoder = FieldEncoder.stored(
                record, self.opening.model if is_same_model else None, self.opening.runtime or {}
            )
        return FieldSnapshot(
            self.name,
            indexes if record else self.indexes,
            field_encoder,
            self.opening,
            removed_from=indexes if is_removed else None,
        )

    def touched(self) -> "FieldSnapshot":
        """Not old again for a while, so that others go on during a re-read, or after one that failed."""
        return dataclasses.replace(self, read_at=time.monotonic())

    def require_not_removed(self) -> None:
        if self.removed_from:
            raise no_such_field(self.removed_from, self.name, self.field.name)

    @property
    def field(self) -> VectorField:
        return self.field_encoder.field

    @cached_property
    def record(self) -> VectorField | None:
        return catalog.stored_field(self.indexes, self.field.name)

    @cached_property
    def plans(self) -> dict[str, Plan]:
        """By query mode. A plan holds only for the name it was measured on: another alias may filter."""
        plans = (plan for index in self.indexes for plan in index.meta.plans)
        return {plan.query_mode: plan for plan in plans if (plan.index, plan.field) == (self.name, self.field.name)}

    @cached_property
    def hidden_fields(self) -> set[str]:
        ours = {key for index in self.indexes for key in index.fields if schema.is_ours(key, index.mapping)}
        return ours | {self.field.name}

    @cached_property
    def lexical_fields(self) -> list[str]:
        copied = [
            {name for name, definition in index.fields.items() if schema.LEXICAL_FIELD in definition.get("copy_to", ())}
            for index in self.indexes
        ]
        is_combined = all(names == set(self.field.text_fields) for names in copied)
        return [schema.LEXICAL_FIELD] if is_combined else self.field.text_fields


def no_such_field(indexes: list[IndexMapping], name: str, field: str) -> IndexStateError:
    if known := sorted({key for index in indexes for key in index.meta.fields}):
        return IndexStateError(f"{name} has no vector field {field!r}. Give --field one of: {', '.join(known)}.")
    if any(index.field_type(field) and field not in index.meta.removed for index in indexes):
        return IndexStateError(
            f"The _meta of {name} does not say which model made {field!r}. If it was overwritten, run backfill "
            "with the original options, which encodes nothing again. For another tool's vectors, give --model."
        )
    return IndexStateError(f"{name} has no SPLADE vectors. Add them with `splade-os backfill {name}`.")
