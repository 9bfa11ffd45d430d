"""The concrete indexes behind a name, and careful changes to their mappings."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.errors import ClusterError, IndexStateError
from splade_os.index.mapping import schema
from splade_os.index.mapping.names import DEFAULT_FIELD, hidden_name, passages_name, stamp_name, terms_name
from splade_os.index.mapping.schema import Meta
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.sampling import sample

_META_TRIES = 10


@dataclass(frozen=True)
class IndexMapping:
    """The mapping of one concrete index."""

    name: str
    mapping: dict[str, Any]

    @cached_property
    def meta(self) -> Meta:
        """Our part of its `_meta`."""
        return schema.read_meta(self.mapping, self.name)

    @cached_property
    def fields(self) -> dict[str, dict[str, Any]]:
        """The definition of each field, by dotted path."""
        return dict(schema.mapped_fields(self.mapping))

    @cached_property
    def vector_fields(self) -> set[str]:
        """The vector fields that this package mapped, whether or not `_meta` still lists them."""
        names = self.mapping.get("properties", {})
        return {name for name in names if self.field_type(name) == "rank_features" and stamp_name(name) in names}

    @cached_property
    def our_fields(self) -> set[str]:
        """Those fields, their stamps and their passages."""
        return {key for name in self.vector_fields for key in self.keys_of(name)}

    def keys_of(self, field: str) -> list[str]:
        """The fields of a document that belong to one of the `vector_fields`."""
        has_passages = self.field_type(f"{passages_name(field)}.is_passage") is not None
        return [field, stamp_name(field), *[passages_name(field)] * has_passages]

    def maps(self, field: VectorField) -> bool:
        """Whether the field's vectors would be searchable here."""
        return self.field_type(field.name) == self.field_type(field.scored_name) == "rank_features"

    def has_installed(self, field: VectorField) -> bool:
        """Whether the field is mapped, and recorded with every choice that `field` has made."""
        stored = self.meta.fields.get(field.name)
        is_recorded = stored is not None and stored.settled_by(field) == stored
        return is_recorded and field.name in self.vector_fields and self.maps(field)

    def nested_path(self, name: str) -> str:
        """The innermost `nested` field around the field at this dotted path, or an empty string."""
        around = (path for path in self.fields if name.startswith(f"{path}.") and self.field_type(path) == "nested")
        return max(around, key=len, default="")

    def field_type(self, name: str) -> str | None:
        """The type of the field at this dotted path, or None if it is not mapped."""
        return self.fields[name].get("type", "object") if name in self.fields else None


def read_indexes(cluster: Cluster, name: str, missing_ok: bool = False) -> list[IndexMapping]:
    """The mapping of every index behind a name. With `missing_ok`, a name that does not exist has none."""
    try:
        response = cluster.request("GET", path(name, "_mapping"))
    except ClusterError as error:
        if missing_ok and error.kind == "index_not_found_exception":
            return []
        raise
    return indexes_in(response, name)


def indexes_in(response: dict[str, Any], name: str) -> list[IndexMapping]:
    """The mappings in an answer of `GET name/_mapping`, in order of their names."""
    if not response:
        raise IndexStateError(f"No index matches {name!r}. Check the name.")
    return [IndexMapping(index, response[index]["mappings"]) for index in sorted(response)]


class IndexDetails(NamedTuple):
    """An index's flat settings with their defaults, and the definition of the alias that it was reached by."""

    settings: dict[str, Any]
    alias: dict[str, Any]
    is_in_data_stream: bool

    @property
    def uuid(self) -> str:
        """Tells this index from a later one of the same name."""
        return self.settings["index.uuid"]

    @property
    def alias_filters(self) -> list[dict[str, Any]]:
        """The alias's filter, as a list of none or one."""
        return [self.alias["filter"]] if self.alias.get("filter") else []

    @property
    def is_closed(self) -> bool:
        """Whether the index is closed."""
        return self.is_on("verified_before_close")

    @property
    def hides_vectors(self) -> bool:
        """Whether Elasticsearch keeps dense vectors out of `_source`, and rebuilds them only when asked."""
        return self.is_on("mapping.exclude_source_vectors")

    def is_on(self, setting: str) -> bool:
        """Whether a setting, named without `index.`, is true."""
        return self.settings.get(f"index.{setting}") == "true"

    @property
    def has_pipeline(self) -> bool:
        """Whether an ingest pipeline of the owner's runs on new documents."""
        return any(self.settings.get(f"index.{kind}_pipeline", "_none") != "_none" for kind in ("default", "final"))


def read_details(cluster: Cluster, index: str, alias: str) -> IndexDetails:
    """Read one concrete index, as it is reached through the name `alias`."""
    (found,) = cluster.request(
        "GET", path(index), params={"flat_settings": "true", "include_defaults": "true"}
    ).values()
    settings = found.get("defaults", {}) | found["settings"]
    return IndexDetails(settings, found.get("aliases", {}).get(alias, {}), bool(found.get("data_stream")))


def default_field_name(indexes: list[IndexMapping], otherwise: str = DEFAULT_FIELD) -> str:
    """The vector field that serves searches which name none."""
    return next(filter(None, (index.meta.default for index in indexes)), None) or stored_name(indexes, otherwise)


def stored_name(indexes: list[IndexMapping], name: str) -> str:
    """The name under which a vector field is mapped. Users may leave out the underscore of a hidden one."""
    hidden = hidden_name(name)
    return hidden if any(index.field_type(hidden) == "rank_features" for index in indexes) else name


def stored_field(indexes: list[IndexMapping], name: str) -> VectorField | None:
    """The field's record, for a job that writes. It must be the same on every index that has one."""
    found = _records(indexes, name)
    for index, record in found[1:]:
        if differences := found[0][1].differences(record):
            raise IndexStateError(
                f"{found[0][0]} and {index} make the vectors of {name!r} from different text: {differences[0]}. "
                "They can be searched together, but run a job on each by its own name."
            )
    return found[0][1] if found else None


def searched_field(indexes: list[IndexMapping], name: str) -> VectorField | None:
    """The field's record, for searches. Its text fields are those of all the indexes."""
    found = [record for _, record in _records(indexes, name)]
    return reduce(VectorField.joined_with, found) if found else None


def _records(indexes: list[IndexMapping], name: str) -> list[tuple[str, VectorField]]:
    """Those with the fewest open choices come first. Raises unless their scores can be compared."""
    found = [(index.name, index.meta.fields[name]) for index in indexes if name in index.meta.fields]
    found.sort(key=lambda pair: (len(pair[1].undecided), pair[1].is_open))
    for index, record in found[1:]:
        first = found[0][1]
        if first.config.differences(record.config) or bool(first.passages) != bool(record.settled_by(first).passages):
            raise IndexStateError(
                f"{found[0][0]} and {index} hold vectors of different models or settings in {name!r}, so their "
                "scores cannot be compared. Name one index, or backfill a new --field on all of them."
            )
    return found


def check_can_hold(cluster: Cluster, index: IndexMapping, field: VectorField) -> None:
    """Refuse unless the field is free, or already holds vectors made the same way."""
    kind = index.field_type(field.name)
    problem = None
    if kind not in (None, "rank_features") or index.fields.get(field.name, {}).get("positive_score_impact") is False:
        problem = f"is of type {kind}, not plain rank_features"
    elif field.nested_path in index.fields.keys() - index.keys_of(field.name):
        problem = f"needs the name {field.nested_path!r}, which is taken"
    elif stored := index.meta.fields.get(field.name):
        stored.require_same_vectors(field, index.name)
    elif field.name in index.vector_fields:
        stamped = sample(cluster, index.name, 100, schema.has_stamp(field.name), source=[f"{field.stamp_name}.hash"])
        if any(not field.stored_hash(hit.source).startswith(field.signature) for hit in stamped):
            problem = "has lost its record in _meta, and its vectors were made with another model or other options"
    elif taken := index.fields.keys() & {field.stamp_name, terms_name(field.name)}:
        problem = f"needs the name {min(taken)!r}, which is taken"
    elif kind and cluster.count(index.name):
        problem = "holds values from another tool, which would be overwritten"
    elif any(hit.source for hit in sample(cluster, index.name, 200, source=sorted({*field.keys} - {field.stamp_name}))):
        # Another slice may have mapped the field and written to it since `index` was read.
        if field.name in (latest := read_indexes(cluster, index.name)[0]).meta.fields:
            check_can_hold(cluster, latest, field)
        else:
            problem = "is not mapped, but documents hold values of their own under that name"
    if problem:
        raise IndexStateError(f"The field {field.name!r} of {index.name} {problem}. Choose a new --field.")


def create_index(cluster: Cluster, name: str, field: VectorField, settings: dict[str, Any] | None) -> None:
    """Create an index with the vector field and its text fields. Another job may have just done the same."""
    mappings = {
        "_meta": {schema.META_KEY: Meta(default=field.name, fields={field.name: field}).to_store()},
        "properties": schema.text_properties(field.text_fields) | schema.properties_of(field),
    }
    try:
        try:
            cluster.request("PUT", path(name), {"settings": settings or {}, "mappings": mappings})
        except ClusterError as error:
            if "creates data streams only" not in str(error):
                raise
            # The caller then adds the field to its first backing index.
            cluster.request("PUT", path("_data_stream", name))
    except ClusterError as error:
        if error.kind != "resource_already_exists_exception":
            raise


def register(cluster: Cluster, index: IndexMapping, field: VectorField, default: str) -> bool:
    """Map the field and record it. A record that is there only gains choices. Returns whether anything changed."""

    def add(meta: Meta) -> None:
        meta.fields[field.name] = meta.fields.get(field.name, field).settled_by(field)
        meta.fields[field.name].require_same_vectors(field, index.name)
        meta.default = meta.default or default
        meta.removed = [name for name in meta.removed if name != field.name]

    if index.has_installed(field):
        return False
    update_meta(cluster, index.name, add, schema.properties_of(field))
    return True


def update_meta(
    cluster: Cluster,
    index: str,
    change: Callable[[Meta], None],
    properties: dict[str, Any] | None = None,
) -> None:
    """Any writer replaces `_meta` whole, so read it, merge, write, and read again until the change holds."""
    mapped = dict(schema.mapped_fields({"properties": properties or {}})).keys()
    for attempt in range(_META_TRIES):
        (current,) = read_indexes(cluster, index)
        wanted = schema.read_meta(current.mapping, index)
        change(wanted)
        wanted = wanted.to_store()
        if wanted == current.meta and mapped <= current.fields.keys():
            return
        meta = current.mapping.get("_meta", {}) | {schema.META_KEY: wanted}
        cluster.request("PUT", path(index, "_mapping"), {"_meta": meta, "properties": properties or {}})
        time.sleep(0.05 * attempt)
    raise IndexStateError(f"Another program keeps overwriting the _meta of {index}. Pause it and try again.")
