"""Making sure that every index behind a name can take a field's vectors, before any is written."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from splade_os.cluster.cluster import Cluster
from splade_os.errors import IndexStateError, InputError
from splade_os.formats.documents import Record, require_text_fields
from splade_os.index.mapping import catalog, schema
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.names import check_field_name, hidden_name
from splade_os.index.mapping.setup import choices
from splade_os.index.mapping.setup.source_fields import source_fields
from splade_os.index.mapping.snapshot import FieldSnapshot, OpenOptions
from splade_os.index.mapping.unmapped import require_no_unmapped_vectors
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.sampling import sample


def new_snapshot(
    cluster: Cluster, name: str, field_encoder: FieldEncoder, opening: OpenOptions | None = None
) -> FieldSnapshot:
    """A snapshot of a field that may not exist yet. Nothing is changed."""
    field = field_encoder.field
    check_field_name(field.name)
    if not field.text_fields or field.name in field.text_fields:
        raise InputError("Name at least one text field, and give the vector field another name.")
    if odd := [path for path in field.text_fields if "^" in path]:
        raise InputError(f"{odd[0]!r} has no proper weight. Write a positive number, as in title^3.")
    cluster.require_supported()
    indexes = catalog.read_indexes(cluster, name, missing_ok=True)
    field = msgspec.structs.replace(field, name=_safe_name(cluster, indexes, field.name))
    field = field.settled_by(catalog.stored_field(indexes, field.name))
    if field.undecided and any(field.name in index.vector_fields for index in indexes):
        stamped = sample(cluster, name, 20, schema.has_stamp(field.name), source=[field.name, field.stamp_name])
        field = choices.as_stamped(field, [hit.source for hit in stamped])
    opening = replace(opening or OpenOptions(None), field=field.name)
    return FieldSnapshot(name, indexes, field_encoder.for_field(field), opening)


def decided(
    cluster: Cluster, snapshot: FieldSnapshot, records: Sequence[Record] = (), is_final: bool = False
) -> FieldSnapshot:
    """The snapshot with its field's open choices made, from `records` or else the index. Nothing is changed.

    With no text to judge by they stay open, unless `is_final` says that more records are about to be written.
    """
    if not snapshot.field.is_open:
        return snapshot
    field = choices.decided_in_cluster(cluster, snapshot.name, snapshot.field, records)
    return snapshot.with_field(msgspec.structs.replace(field, undecided=[]) if is_final else field)


def with_thresholds(cluster: Cluster, snapshot: FieldSnapshot, measure: Callable[[], VectorField]) -> FieldSnapshot:
    """The snapshot with the thresholds that its field lacks: those in the index, else what `measure` gives."""

    def as_stored(field: VectorField) -> VectorField:
        indexes = catalog.read_indexes(cluster, snapshot.name, missing_ok=True)
        return field.settled_by(catalog.stored_field(indexes, field.name))

    if not snapshot.field.config.lacks_thresholds:
        return snapshot
    if (field := as_stored(snapshot.field)).config.lacks_thresholds:
        measured = measure()
        # Measuring takes a while, in which another slice of the job may have stored its own.
        field = as_stored(field).settled_by(measured)
    return snapshot.with_field(field)


def _safe_name(cluster: Cluster, indexes: list[IndexMapping], name: str) -> str:
    """From Elasticsearch 8.7, the owner's queries over all fields would match the vector's tokens."""
    is_new = not any(index.field_type(name) for index in indexes)
    server = cluster.server
    if is_new and server and server.product == "Elasticsearch" and server.is_at_least(8, 7):
        return hidden_name(name)
    return catalog.stored_name(indexes, name)


def check(cluster: Cluster, snapshot: FieldSnapshot, indexes: list[IndexMapping]) -> None:
    """Raise unless each of these indexes can take the field's vectors."""
    field = snapshot.field
    if snapshot.foreign:
        raise IndexStateError(f"{field.name!r} has no record in _meta, so it is only read. Use a new --field.")
    snapshot.require_not_removed(indexes)
    if field.config.thresholds and field.config.thresholds.unlisted is None:
        raise InputError("These lines of a vector file lack its table of thresholds. Index the file's start first.")
    catalog.stored_field(indexes, field.name)
    for index in indexes:
        require_no_unmapped_vectors(cluster, index, field.name, bool(field.passages))
        catalog.check_can_hold(cluster, index, field)
        if field.passages and not index.maps(field):
            details = catalog.read_details(cluster, index.name, snapshot.name)
            if obstacle := choices.obstacle_to_passages(cluster.server, index, details):
                raise IndexStateError(f"{obstacle} Or use --no-passages.")


def install(cluster: Cluster, snapshot: FieldSnapshot, settings: dict[str, Any] | None = None) -> FieldSnapshot:
    """Map the field in every index behind the name. If there is none, create one with these settings."""
    indexes = catalog.read_indexes(cluster, snapshot.name, missing_ok=True)
    if not indexes:
        check(cluster, snapshot, [])
        catalog.create_index(cluster, snapshot.name, snapshot.field, settings)
        indexes = catalog.read_indexes(cluster, snapshot.name)
    return install_in(cluster, snapshot, indexes)


def install_in(
    cluster: Cluster, snapshot: FieldSnapshot, indexes: list[IndexMapping], passed_over: Collection[str] = ()
) -> FieldSnapshot:
    """Map the field in these indexes, but for those `passed_over`. Unmapped, each token would become a field."""
    writable = [index for index in indexes if index.name not in passed_over]
    check(cluster, snapshot, writable)
    default = catalog.default_field_name(indexes, snapshot.field.name)
    changed = [catalog.register(cluster, index, snapshot.field, default) for index in writable]
    return replace(snapshot, indexes=catalog.read_indexes(cluster, snapshot.name) if any(changed) else indexes)


def check_text_fields(cluster: Cluster, snapshot: FieldSnapshot, indexes: list[IndexMapping]) -> None:
    """A misspelt name would leave every document without a vector."""
    if snapshot.record is None and cluster.count(snapshot.name):
        require_text_fields(snapshot.field.text_fields, source_fields(cluster, snapshot.name, indexes))
