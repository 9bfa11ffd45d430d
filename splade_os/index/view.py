"""What the mappings behind a name say about one vector field. It sends nothing and never changes."""

import dataclasses
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.errors import IndexStateError
from splade_os.index import catalog, schema
from splade_os.index.catalog import Concrete
from splade_os.index.job import Vectorizer
from splade_os.index.plans import Plan
from splade_os.index.schema import Field

# How long a search or a backfill may go on with what it last read of `_meta`.
REREAD_SECONDS = 5.0


@dataclass(frozen=True)
class Choice:
    """What the caller asked for. With no field, the index's default is followed."""

    field: str | None
    model: Location | None = None
    runtime: dict[str, Any] | None = None


@dataclass(frozen=True)
class View:
    name: str
    indexes: list[Concrete]
    vectorizer: Vectorizer
    choice: Choice
    # Another tool's field, which has no record and is only read.
    is_foreign: bool = False
    removed_from: list[Concrete] | None = None
    read_at: float = dataclasses.field(default_factory=time.monotonic)

    @classmethod
    def stored(cls, name: str, indexes: list[Concrete], choice: Choice) -> "View":
        wanted = choice.field or catalog.default_field_name(indexes)
        for index in indexes:
            if (kind := index.field_type(wanted)) not in (None, "rank_features"):
                raise IndexStateError(
                    f"{wanted!r} of {index.name} is of type {kind}, not rank_features. Check --field."
                )
        if record := catalog.stored_field(indexes, wanted):
            return cls(name, indexes, Vectorizer.stored(record, choice.model, choice.runtime or {}), choice)
        if not choice.model or not any(index.field_type(wanted) for index in indexes):
            raise no_such_field(indexes, name, wanted)
        encoder = SpladeEncoder.from_pretrained(choice.model, **choice.runtime or {})
        vectorizer = Vectorizer(Field(wanted, ["*"], encoder.recipe), lambda: encoder)
        return cls(name, indexes, vectorizer, choice, is_foreign=True)

    @property
    def is_old(self) -> bool:
        return self.record is not None and time.monotonic() - self.read_at > REREAD_SECONDS

    def updated(self, indexes: list[Concrete]) -> "View":
        """Follows a switch of the default field and notices a removal. A `_meta` that was lost changes nothing."""
        wanted = self.choice.field or catalog.default_field_name(indexes, self.field.name)
        record, vectorizer = catalog.stored_field(indexes, wanted), self.vectorizer
        is_removed = catalog.is_removed(indexes, wanted)
        if record and record != self.record:
            is_same_model = record.recipe.model.weights == self.field.recipe.model.weights
            vectorizer = Vectorizer.stored(
                record, self.choice.model if is_same_model else None, self.choice.runtime or {}
            )
        return View(
            self.name,
            indexes if record else self.indexes,
            vectorizer,
            self.choice,
            removed_from=indexes if is_removed else None,
        )

    def touched(self) -> "View":
        """Not old again for a while, so that others go on during a re-read, or after one that failed."""
        return dataclasses.replace(self, read_at=time.monotonic())

    def require_not_removed(self) -> None:
        if self.removed_from:
            raise no_such_field(self.removed_from, self.name, self.field.name)

    @property
    def field(self) -> Field:
        return self.vectorizer.field

    @cached_property
    def record(self) -> Field | None:
        return catalog.stored_field(self.indexes, self.field.name)

    @cached_property
    def plans(self) -> dict[str, Plan]:
        """By query mode. A plan holds only for the name it was measured on: another alias may filter."""
        plans = (plan for index in self.indexes for plan in index.description.plans)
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


def no_such_field(indexes: list[Concrete], name: str, field: str) -> IndexStateError:
    if known := sorted({key for index in indexes for key in index.description.fields}):
        return IndexStateError(f"{name} has no vector field {field!r}. Give --field one of: {', '.join(known)}.")
    if any(index.field_type(field) and field not in index.description.removed for index in indexes):
        return IndexStateError(
            f"The _meta of {name} does not say which model made {field!r}. If it was overwritten, run backfill "
            "with the original options, which encodes nothing again. For another tool's vectors, give --model."
        )
    return IndexStateError(f"{name} has no SPLADE vectors. Add them with `splade-os backfill {name}`.")
