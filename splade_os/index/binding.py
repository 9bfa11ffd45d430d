"""The tie between a name on the cluster, one of its vector fields, and that field's encoder."""

import copy
import json
import time
from typing import Any

from splade_os.cluster.cluster import Cluster
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.errors import IndexStateError, InputError
from splade_os.formats.documents import field_names, require_text_fields
from splade_os.index import catalog, schema
from splade_os.index.catalog import Concrete
from splade_os.index.job import Vectorizer
from splade_os.index.schema import Field

# How long a search may go on with what it last read of `_meta`.
REREAD_SECONDS = 5.0


class Binding:
    def __init__(self, cluster: Cluster, name: str, indexes: list[Concrete], vectorizer: Vectorizer):
        self.cluster = cluster
        self.name = name
        self.vectorizer = vectorizer
        self.is_foreign = False
        self._follows_default = False
        self._runtime: dict[str, Any] = {}
        self._model: Location | None = None
        self._is_stored = False
        self._remember(indexes)

    @classmethod
    def new(cls, cluster: Cluster, name: str, vectorizer: Vectorizer) -> "Binding":
        field = vectorizer.field
        schema.check_field_name(field.name)
        if not field.text_fields or field.name in field.text_fields:
            raise InputError("Name at least one text field, and give the vector field another name.")
        cluster.require_supported()
        binding = cls(cluster, name, catalog.read_indexes(cluster, name, missing_ok=True), vectorizer)
        binding.check(binding.indexes)
        return binding

    @classmethod
    def stored(
        cls,
        cluster: Cluster,
        name: str,
        field_name: str | None,
        model: Location | None,
        runtime: dict[str, Any],
    ) -> "Binding":
        indexes = catalog.read_indexes(cluster, name)
        wanted = field_name or catalog.default_field_name(indexes)
        for index in indexes:
            if (kind := index.field_type(wanted)) not in (None, "rank_features"):
                raise IndexStateError(
                    f"{wanted!r} of {index.name} is of type {kind}, not rank_features. Check --field."
                )
        if field := catalog.stored_field(indexes, wanted):
            vectorizer = Vectorizer.stored(field, model, runtime)
        elif model and any(index.field_type(wanted) for index in indexes):
            cluster.require_supported()
            encoder = SpladeEncoder.from_pretrained(model, **runtime)
            vectorizer = Vectorizer(Field(wanted, ["*"], encoder.recipe), lambda: encoder)
        else:
            raise _no_such_field(indexes, name, wanted)
        binding = cls(cluster, name, indexes, vectorizer)
        binding.is_foreign, binding._is_stored = field is None, field is not None
        binding._follows_default, binding._model, binding._runtime = field_name is None, model, runtime
        return binding

    def on(self, cluster: Cluster) -> "Binding":
        """A copy for a job, which keeps its field whatever searches switch to."""
        other = copy.copy(self)
        other.cluster = cluster
        return other

    @property
    def field(self) -> Field:
        return self.vectorizer.field

    def current(self) -> Vectorizer:
        """A long-lived searcher follows a switch of the default field, and notices a removal."""
        if self._is_stored and time.monotonic() - self._read_at > REREAD_SECONDS:
            indexes = catalog.read_indexes(self.cluster, self.name)
            wanted = catalog.default_field_name(indexes, self.field.name) if self._follows_default else self.field.name
            stored = catalog.stored_field(indexes, wanted)
            if stored is None and any(wanted in index.description.removed for index in indexes):
                raise _no_such_field(indexes, self.name, wanted)
            if stored and stored != self._record:
                model = self._model if stored.recipe.model.weights == self.field.recipe.model.weights else None
                self.vectorizer = Vectorizer.stored(stored, model, self._runtime)
            self._remember(indexes)
        return self.vectorizer

    def check(self, indexes: list[Concrete]) -> None:
        if self.is_foreign:
            raise IndexStateError(f"{self.field.name!r} has no record in _meta, so it is only read. Use a new --field.")
        catalog.stored_field(indexes, self.field.name)
        for index in indexes:
            catalog.check_can_hold(self.cluster, index, self.field)

    def install(self, settings: dict[str, Any] | None = None) -> None:
        """Make sure that every index behind the name has the mapping: without it each token becomes a field."""
        indexes = catalog.read_indexes(self.cluster, self.name, missing_ok=True)
        if not indexes:
            catalog.create_index(self.cluster, self.name, self.field, settings)
            indexes = catalog.read_indexes(self.cluster, self.name)
        self.install_in(indexes)

    def install_in(self, indexes: list[Concrete]) -> None:
        if self._is_stored and any(self.field.name in index.description.removed for index in indexes):
            raise _no_such_field(indexes, self.name, self.field.name)
        self.check(indexes)
        default = catalog.default_field_name(indexes, self.field.name)
        changed = [catalog.register(self.cluster, index, self.field, default) for index in indexes]
        self._remember(catalog.read_indexes(self.cluster, self.name) if any(changed) else indexes)
        self._is_stored = True

    def require_text_fields(self) -> None:
        """A misspelt name would give every document an empty vector."""
        if any(self.field.name in index.description.fields for index in self.indexes):
            return
        if self.cluster.count(self.name):
            require_text_fields(self.field.text_fields, source_fields(self.cluster, self.name, self.indexes))

    def _remember(self, indexes: list[Concrete]) -> None:
        self.indexes, self._read_at = indexes, time.monotonic()
        self._record = catalog.stored_field(indexes, self.field.name)
        self.hidden_fields = {self.field.name} | {
            key for index in indexes for key in index.fields if schema.is_ours(key, index.mapping)
        }
        copied = [
            {name for name, definition in index.fields.items() if schema.LEXICAL_FIELD in definition.get("copy_to", ())}
            for index in indexes
        ]
        is_combined = all(names == set(self.field.text_fields) for names in copied)
        self.lexical_fields = [schema.LEXICAL_FIELD] if is_combined else self.field.text_fields


def source_fields(cluster: Cluster, name: str, indexes: list[Concrete]) -> set[str]:
    """Fields that documents can have a value in: mapped or not, but no object, alias or copy_to target."""
    definitions = [item for index in indexes for item in index.fields.items()]
    copies = {target for _, definition in definitions for target in definition.get("copy_to", ())}
    unfit = {
        key for key, each in definitions if each.get("type", "object") in ("object", "nested", "alias", "rank_features")
    }
    vectors = [key for key, definition in definitions if definition.get("type") == "rank_features"]
    hits = catalog.sample(cluster, name, 100, _source={"excludes": vectors})
    seen = field_names(json.loads(schema.source_bytes(hit.source)) for hit in hits)
    return (({key for key, _ in definitions} - copies) | seen) - unfit


def _no_such_field(indexes: list[Concrete], name: str, field: str) -> IndexStateError:
    if known := sorted({key for index in indexes for key in index.description.fields}):
        return IndexStateError(f"{name} has no vector field {field!r}. Give --field one of: {', '.join(known)}.")
    if any(index.field_type(field) and field not in index.description.removed for index in indexes):
        return IndexStateError(
            f"The _meta of {name} does not say which model made {field!r}. If it was overwritten, run backfill "
            "with the original options, which encodes nothing again. For another tool's vectors, give --model."
        )
    return IndexStateError(f"{name} has no SPLADE vectors. Add them with `splade-os backfill {name}`.")
