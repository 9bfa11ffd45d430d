"""Passing a vector field on to the next index: its record, its tuned plans and its hybrid scales."""

from typing import Any

import msgspec
from msgspec.structs import replace

from splade_os.cluster.cluster import Cluster
from splade_os.errors import IndexStateError
from splade_os.index.mapping import catalog, schema
from splade_os.index.mapping.schema import Meta
from splade_os.index.mapping.snapshot import FieldSnapshot, OpenOptions
from splade_os.index.mapping.vector_field import VectorField


def open_source(cluster: Cluster, name: str, field: str | None) -> FieldSnapshot:
    """The field that `--from` means: the one of this name if the index has it, else its default."""
    indexes = catalog.read_indexes(cluster, name)
    has_it = field and catalog.searched_field(indexes, catalog.stored_name(indexes, field))
    return FieldSnapshot.read(cluster, name, OpenOptions(field if has_it else None))


def require_reusable(source: FieldSnapshot, field: VectorField) -> None:
    """Raise unless a text's vector in `source` is, after any pruning, what `field` would store."""
    theirs, rules = source.field.config, list(map(str, field.config.rules))
    if rules[: len(theirs.rules)] == list(map(str, theirs.rules)):
        theirs = replace(theirs, prune=field.config.prune)
    if source.foreign or (differences := theirs.differences(field.config)):
        reason = "no record says how they were made" if source.foreign else f"their {'; '.join(differences)}"
        raise IndexStateError(
            f"The vectors of {source.name} cannot serve in {field.name!r}: {reason}. Leave out the conflicting "
            "options, or leave out --from."
        )


def inherit(cluster: Cluster, heir: FieldSnapshot, source: FieldSnapshot) -> None:
    """Give the indexes of `heir` what was measured on `source`, unless they have their own or other vectors."""
    if heir.field.signature != source.field.signature:
        return
    inherited = _meta_for(heir.field, source, {heir.name, *(index.name for index in heir.indexes)})

    def add(meta: Meta) -> None:
        meta.plans += [plan for plan in inherited.plans if plan.purpose not in {own.purpose for own in meta.plans}]
        meta.scales += [each for each in inherited.scales if each.purpose not in {own.purpose for own in meta.scales}]

    for index in heir.indexes:
        if heir.field.name in index.meta.fields:
            catalog.update_meta(cluster, index.name, add)


def component_template(snapshot: FieldSnapshot) -> dict[str, Any]:
    """The body of a component template that gives each new index this field, ready to be written and searched."""
    field = catalog.stored_field(snapshot.indexes, snapshot.field.name)
    if field is None:
        raise IndexStateError(f"{snapshot.name} has no record of {snapshot.field.name!r}. Backfill it first.")
    meta = msgspec.to_builtins(_meta_for(field, snapshot, set()).to_store())
    return {"template": {"mappings": {"_meta": {schema.META_KEY: meta}, "properties": schema.properties_of(field)}}}


def _meta_for(field: VectorField, source: FieldSnapshot, new_names: set[str]) -> Meta:
    """A plan holds for one name. Those of aliases stay as they are, and that of the source passes to the new names."""
    concrete = {index.name for index in source.indexes}
    plans = [plan for index in source.indexes for plan in index.meta.plans if plan.field == source.field.name]
    renamed = [
        replace(plan, index=name) for plan in plans if plan.index in {source.name, *concrete} for name in new_names
    ]
    kept = {plan.purpose: replace(plan, field=field.name) for plan in [*renamed, *plans] if plan.index not in concrete}
    scales = {
        scale.purpose: replace(scale, field=field.label)
        for index in source.indexes
        for scale in index.meta.scales
        if scale.field == source.field.label
    }
    return Meta(default=field.name, fields={field.name: field}, plans=[*kept.values()], scales=[*scales.values()])
