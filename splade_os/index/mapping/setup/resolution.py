"""Deciding how a job encodes, from its options, the index's record and a vector file's. They must all agree."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from msgspec.structs import replace

from splade_os.encoding.config import EncoderConfig
from splade_os.encoding.encoder import SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.errors import InputError
from splade_os.formats.documents import ENCODING_KEY, Record, field_names, require_text_fields, usual_text_fields
from splade_os.formats.text.fields import field_weights, normalised_fields
from splade_os.index.mapping import catalog
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.mapping.schema import Origin, origin_of
from splade_os.index.mapping.setup.choices import requested
from splade_os.index.mapping.setup.source_fields import in_source
from splade_os.index.mapping.vector_field import VectorField


def resolve_field(
    name: str,
    indexes: list[IndexMapping],
    *,
    field: str | None,
    text_fields: Sequence[str],
    choose_text_fields: Callable[[list[str]], list[str]],
    settings: Mapping[str, Any],
    runtime: Runtime,
    origin: Origin | None = None,
    source: VectorField | None = None,
) -> VectorField:
    """The vector field that a job is to write. What is recorded fills in the options that were left out.

    Args:
        name: The name of the index, alias or pattern.
        indexes: The mappings behind it; none if it is yet to be created.
        field: The vector field. By default, the index's default.
        text_fields: The text fields that the user named, if any.
        choose_text_fields: Gives the text fields of a field that nothing records yet, from those that were named.
        settings: What the user gave of `passages`, `strip_html` and the keywords of `SpladeEncoder.from_pretrained`.
        runtime: Where to load the model, if it has to be loaded.
        origin: What a vector file records, if the job reads one.
        source: The field that `--from` names. A new field is like it, but for the options that were given.
    """
    field = field or (source.name if source else None)
    field = catalog.stored_name(indexes, field) if field else catalog.default_field_name(indexes)
    stored = catalog.stored_field(indexes, field)
    in_file = origin.field(field) if origin else None
    if stored and in_file:
        stored.require_same_vectors(in_file, name)
    recorded = stored.settled_by(in_file or source) if stored else in_file or source
    settings = dict(settings)
    wishes = settings.pop("passages", None), settings.pop("strip_html", None)
    paths, searched_as = in_source(indexes, text_fields)
    if recorded is None:
        new = VectorField(field, choose_text_fields(paths), _config(settings, runtime), searched_as=searched_as)
        return requested(new, None, *wishes)
    config = recorded.config
    if settings:
        config = replace(_config(config.options(settings), runtime), windows=config.windows)
        before = recorded.config.prune
        if (
            before
            and config.prune
            and not f"{config.prune},".startswith(f"{before},")
            and (recorded is source or before.endswith(f",{config.prune}"))
        ):
            # Vectors that are taken from a pruned field have been through its rule first.
            config = replace(config, prune=f"{before},{config.prune}" if recorded is source else before)
    # A record keeps its fields, even where the mapping has since made one of them a copy of others.
    is_as_recorded = not text_fields or normalised_fields(text_fields) == recorded.weighted_fields
    resolved = replace(recorded, name=field, config=config, **{} if is_as_recorded else {"weighted_fields": paths})
    resolved = requested(resolved, recorded, *wishes)
    if recorded is source:
        return resolved if is_as_recorded else replace(resolved, searched_as=searched_as)
    recorded.require_same_vectors(resolved, name if stored else "the vector file")
    for option in sorted(settings.keys() & {"query_mode", "query_model", "idf"}) if stored else ():
        if getattr(recorded.config, option) != getattr(config, option):
            raise InputError(
                f"The index has another --{option.replace('_', '-')}. Leave the option out; to change how queries "
                "are encoded, give it to `splade-os switch`."
            )
    return resolved


def resolve_field_of_records(
    records: Sequence[Record],
    name: str,
    indexes: list[IndexMapping],
    *,
    field: str | None,
    id_field: str | None,
    text_fields: Sequence[str],
    settings: Mapping[str, Any],
    runtime: Runtime,
    source: VectorField | None = None,
) -> VectorField:
    """`resolve_field` for a job that starts with these `records`. They must have the text fields and `id_field`."""
    found, has_vectors = field_names(records), isinstance(records[0].get("vector"), dict)
    if "model" not in settings and any(isinstance(r.get("vector"), dict) and ENCODING_KEY not in r for r in records):
        raise InputError("These vectors do not name their model, and queries must use the same one. Give --model.")

    def choose_text_fields(named: list[str]) -> list[str]:
        if has_vectors and found <= {"id", "_id", "vector"}:
            return named or ["title", "text"]
        # A mapping may copy from fields that these records lack.
        is_resolved = named != list(text_fields) and found & field_weights(named).keys()
        return named if is_resolved else text_fields_among(found, named)

    resolved = resolve_field(
        name,
        indexes,
        field=field,
        text_fields=text_fields,
        choose_text_fields=choose_text_fields,
        settings=settings,
        runtime=runtime,
        origin=origin_of(records) if ENCODING_KEY in records[0] else None,
        source=source,
    )
    if not has_vectors and not found & set(resolved.text_fields):
        require_text_fields(resolved.text_fields, found)
    require_id_field(id_field, found)
    return resolved


def text_fields_among(found: set[str], named: Sequence[str]) -> list[str]:
    """The text fields that the user `named`, or else the usual ones, among the fields `found` in the records."""
    require_text_fields(list(field_weights(named)), found)
    return list(named) or usual_text_fields(found)


def require_id_field(id_field: str | None, found: set[str]) -> None:
    """Raise if `id_field` is not among the fields `found` in the records."""
    if id_field and id_field not in found:
        raise InputError(f"No record has the id field {id_field!r}. Fields found: {', '.join(sorted(found))}.")


def _config(settings: Mapping[str, Any], runtime: Runtime) -> EncoderConfig:
    return SpladeEncoder.from_pretrained(**settings, **asdict(runtime)).config
