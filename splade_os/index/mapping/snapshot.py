"""What the mappings behind a name say about one vector field. It sends nothing and never changes."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import Source
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.errors import IndexStateError
from splade_os.index.mapping import catalog
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.foreign import ForeignField
from splade_os.index.mapping.unmapped import require_no_unmapped_vectors
from splade_os.index.mapping.vector_field import VectorField, vectors_in
from splade_os.index.queries import MAX_CLAUSES, Clause, kept_terms, passages_query, sparse_query
from splade_os.index.search.hybrid.lexical import LexicalFields
from splade_os.index.search.plans import Plan
from splade_os.vectors import Vector

# How long a search or a backfill may go on with what it last read of `_meta`.
REREAD_SECONDS = 5.0
_MOST_FOREIGN_TEXT_FIELDS = 30


@dataclass(frozen=True)
class OpenOptions:
    """How the caller opened the index. With no field, searches follow the index's default."""

    field: str | None
    model: Location | None = None
    runtime: Runtime = dataclasses.field(default_factory=Runtime)
    # A field can be fixed without being named, as by `SparseIndex.create`. A follower then follows the default.
    is_field_named: bool = False


@dataclass(frozen=True)
class FieldSnapshot:
    """One vector field of the indexes behind `name`, with its encoder."""

    name: str
    indexes: list[IndexMapping]
    field_encoder: FieldEncoder
    opening: OpenOptions
    # Set for another tool's field, which has no record.
    foreign: ForeignField | None = None

    @classmethod
    def read(cls, cluster: Cluster, name: str, opening: OpenOptions) -> FieldSnapshot:
        """The field as `_meta` records it, or another tool's field if `opening` names its model."""
        indexes = catalog.read_indexes(cluster, name)
        if opening.field:
            opening = dataclasses.replace(opening, field=catalog.stored_name(indexes, opening.field))
        wanted = opening.field or catalog.default_field_name(indexes)
        for index in indexes:
            if (kind := index.field_type(wanted)) not in (None, "rank_features"):
                require_no_unmapped_vectors(cluster, index, wanted)
                raise IndexStateError(
                    f"{wanted!r} of {index.name} is of type {kind}, not rank_features. Check --field."
                )
        if record := catalog.searched_field(indexes, wanted):
            return cls(name, indexes, FieldEncoder.stored(record, opening.model, opening.runtime), opening)
        mapped = [index for index in indexes if index.field_type(wanted)]
        if not opening.model or not mapped:
            for index in indexes:
                require_no_unmapped_vectors(cluster, index, wanted)
            raise no_such_field(indexes, name, wanted)
        encoder = SpladeEncoder.from_pretrained(opening.model, **dataclasses.asdict(opening.runtime))
        # Nothing records its text, so BM25 and highlighting take every text field.
        texts = [name for name, each in mapped[0].fields.items() if each.get("type") == "text"]
        field_encoder = FieldEncoder(
            VectorField(wanted, texts[:_MOST_FOREIGN_TEXT_FIELDS] or ["*"], encoder.config), lambda: encoder
        )
        return cls(name, indexes, field_encoder, opening, ForeignField.find(cluster, mapped[0], name, wanted))

    def updated(self, indexes: list[IndexMapping]) -> FieldSnapshot:
        """Follows a switch of the default field. Mappings that have no record of the field change nothing."""
        wanted = self.opening.field or catalog.default_field_name(indexes, self.field.name)
        record, field_encoder = catalog.searched_field(indexes, wanted), self.field_encoder
        if record is None:
            return self
        if record != self.record:
            is_same_model = record.config.model.weights == self.field.config.model.weights
            model = self.opening.model if is_same_model else None
            field_encoder = FieldEncoder.stored(record, model, self.opening.runtime)
        return FieldSnapshot(self.name, indexes, field_encoder, self.opening)

    def with_field(self, field: VectorField) -> FieldSnapshot:
        """The same snapshot, after more of its field has been decided."""
        return dataclasses.replace(self, field_encoder=self.field_encoder.for_field(field))

    def require_not_removed(self, indexes: list[IndexMapping]) -> None:
        """Raise if `remove` has taken the field out of these mappings since this snapshot was made."""
        if self.record and any(self.field.name in index.meta.removed for index in indexes):
            raise no_such_field(indexes, self.name, self.field.name)

    def sparse_query(self, vector: Vector, room: int = MAX_CLAUSES) -> Clause:
        """The dot product of `vector` with this field, in at most `room` clauses. The best passage counts."""
        if self.foreign:
            return self.foreign.query(vector, room)
        query, room = (passages_query, room // 2 - 1) if self.field.passages else (sparse_query, room)
        return query(kept_terms(vector, room) if len(vector) > room else vector, self.field.name)

    def stored_vectors(self, source: Source) -> Sequence[Vector]:
        """A document's vectors in this field: none or one, or one for each passage."""
        if self.foreign:
            return list(self.foreign.vectors(source))
        return vectors_in(self.field.encoded(source))

    @property
    def field(self) -> VectorField:
        """The vector field."""
        return self.field_encoder.field

    @cached_property
    def record(self) -> VectorField | None:
        """The field as `_meta` records it, or None before it is installed."""
        return catalog.searched_field(self.indexes, self.field.name)

    @cached_property
    def plans(self) -> dict[str, list[Plan]]:
        """By query mode, shallowest first. A plan holds only for the name it was measured on: an alias may filter."""
        plans = (plan for index in self.indexes for plan in index.meta.plans)
        by_mode: dict[str, list[Plan]] = {}
        for plan in sorted(plans, key=lambda plan: plan.depth):
            if (plan.index, plan.field) == (self.name, self.field.name):
                by_mode.setdefault(plan.query_mode, []).append(plan)
        return by_mode

    @cached_property
    def hidden_fields(self) -> set[str]:
        """The vectors, stamps and passages, which hits leave out."""
        return {self.field.name}.union(*(index.our_fields for index in self.indexes))

    @cached_property
    def lexical_fields(self) -> LexicalFields:
        """The fields that BM25 searches."""
        records = [(index, self.field_of(index.name)) for index in self.indexes]
        return LexicalFields.of([(index, field.text_weights, field.searched_as) for index, field in records])

    def field_of(self, index_name: str) -> VectorField:
        """The field as one index records it. Its text fields may be only some of this snapshot's."""
        return self._records.get(index_name, self.field)

    @cached_property
    def _records(self) -> dict[str, VectorField]:
        name = self.field.name
        return {index.name: index.meta.fields[name] for index in self.indexes if name in index.meta.fields}


def no_such_field(indexes: list[IndexMapping], name: str, field: str) -> IndexStateError:
    """The error for a vector field that is not there, with the likeliest remedy."""
    if known := sorted({key for index in indexes for key in index.meta.fields}):
        return IndexStateError(f"{name} has no vector field {field!r}. Give --field one of: {', '.join(known)}.")
    if any(index.field_type(field) and field not in index.meta.removed for index in indexes):
        return IndexStateError(
            f"The _meta of {name} does not say which model made {field!r}. If it was overwritten, run backfill "
            "with the original options, which encodes nothing again. For another tool's vectors, give --model."
        )
    return IndexStateError(f"{name} has no SPLADE vectors. Add them with `splade-os backfill {name}`.")
