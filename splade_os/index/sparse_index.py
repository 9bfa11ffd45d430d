"""SparseIndex: the front door of indexing and search. It searches in searcher.py, and writes in indexer.py."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opensearchpy import OpenSearch

from splade_os.cluster.cluster import Cluster
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.errors import IndexStateError
from splade_os.formats.text.fields import normalised_fields
from splade_os.index.indexer import Indexer
from splade_os.index.mapping import catalog
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.names import DEFAULT_FIELD
from splade_os.index.mapping.setup import choices, installation
from splade_os.index.mapping.setup.inheritance import component_template
from splade_os.index.mapping.setup.source_fields import in_source
from splade_os.index.mapping.snapshot import FieldSnapshot, OpenOptions
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.status import FieldStatus, count_missing, field_status, is_current
from splade_os.index.write import removal
from splade_os.index.write.guards.rewrites import check_rewritable


class SparseIndex(Indexer):
    """One vector field of an index, an alias or a pattern. Get one from `open` or `create`."""

    @classmethod
    def open(
        cls,
        client: OpenSearch,
        name: str,
        *,
        field: str | None = None,
        model: Location | None = None,
        exact: bool = False,
        device: str | None = None,
        threads: int | None = None,
        trust_remote_code: bool = False,
    ) -> SparseIndex:
        """Open an index that has vectors. The model and its settings come from the index's `_meta`.

        Args:
            client: An `opensearchpy.OpenSearch`, such as `connect` returns.
            name: An index, an alias or a pattern.
            field: The vector field. Without one, searches follow the index's default field, also when it changes.
            model: Where the index's model lies on this machine, if elsewhere. For a field that another tool
                wrote, the model that made it.
            exact: Encode in full fp32 precision.
            device: `cpu`, `cuda`, `cuda:N` or `mps`. By default a GPU, if one can be used.
            threads: The CPU threads for encoding. By default all that this process may use.
            trust_remote_code: Run code that comes with the checkpoint.
        """
        cluster = Cluster(client)
        runtime = Runtime(exact, device, threads, trust_remote_code)
        opening = OpenOptions(field, model, runtime, is_field_named=field is not None)
        return cls(cluster, FieldSnapshot.read(cluster, name, opening))

    @classmethod
    def create(
        cls,
        client: OpenSearch,
        name: str,
        encoder: SpladeEncoder,
        text_fields: Sequence[str] = ("title", "text"),
        *,
        field: str | None = None,
        passages: bool | None = None,
        strip_html: bool | None = None,
        settings: dict[str, Any] | None = None,
    ) -> SparseIndex:
        """Create an index with a vector field, or add the field to an index that exists.

        Args:
            client: An `opensearchpy.OpenSearch`, such as `connect` returns.
            name: An index, an alias or a pattern.
            encoder: Makes the vectors. Its model and settings are recorded in the index's `_meta`.
            text_fields: The fields to encode, joined with a space. Each may be a dotted path, and may have a
                weight, as in `title^3`.
            field: The name of the vector field; `splade` by default.
            passages: Store a vector for each passage, so that a document scores as its best one. By default the
                first documents decide: long ones get passages. A field that exists keeps its setting.
            strip_html: Encode only the visible text of HTML. By default, in each text field whose analyzer has
                `html_strip`, or whose first documents are plainly markup.
            settings: The index settings, such as `number_of_shards`, if the index is created.
        """
        index = cls.prepare(client, name, encoder, text_fields, field=field, passages=passages, strip_html=strip_html)
        cluster, snapshot = index.cluster, index.snapshot
        for each in snapshot.indexes:
            if snapshot.field.name not in each.meta.fields and cluster.count(each.name):
                installation.check_text_fields(cluster, snapshot, snapshot.indexes)
                check_rewritable(cluster, each, catalog.read_details(cluster, each.name, name))
        index._install(settings)
        return index

    @classmethod
    def prepare(
        cls,
        client: OpenSearch,
        name: str,
        encoder: SpladeEncoder,
        text_fields: Sequence[str] = ("title", "text"),
        *,
        field: str | None = None,
        passages: bool | None = None,
        strip_html: bool | None = None,
    ) -> SparseIndex:
        """Like `create`, but the cluster is not changed until the first write.

        Args:
            client: An `opensearchpy.OpenSearch`, such as `connect` returns.
            name: An index, an alias or a pattern.
            encoder: Makes the vectors. Its model and settings are recorded in the index's `_meta`.
            text_fields: The fields to encode, joined with a space. Each may be a dotted path, and may have a
                weight, as in `title^3`.
            field: The name of the vector field; `splade` by default.
            passages: Store a vector for each passage, so that a document scores as its best one. By default the
                first documents decide: long ones get passages. A field that exists keeps its setting.
            strip_html: Encode only the visible text of HTML. By default, in each text field whose analyzer has
                `html_strip`, or whose first documents are plainly markup.
        """
        paths = [text_fields] if isinstance(text_fields, str) else list(text_fields)
        cluster, wanted = Cluster(client), DEFAULT_FIELD if field is None else field
        indexes = catalog.read_indexes(cluster, name, missing_ok=True)
        stored = catalog.stored_field(indexes, catalog.stored_name(indexes, wanted))
        if stored and encoder.prunes_by_default:
            # The publisher's pruning is for new fields. One that exists keeps its own.
            encoder = encoder.with_pruning(stored.config.prune)
        is_as_stored = stored is not None and normalised_fields(paths) == stored.weighted_fields
        paths, searched_as = (paths, stored.searched_as) if stored and is_as_stored else in_source(indexes, paths)
        vector_field = VectorField(wanted, paths, encoder.config, searched_as=searched_as)
        vector_field = choices.requested(vector_field, stored, passages, strip_html)
        opening = OpenOptions(vector_field.name, None, encoder.document_model.runtime, is_field_named=field is not None)
        snapshot = installation.new_snapshot(
            cluster,
            name,
            FieldEncoder(VectorField(wanted, paths, encoder.config), lambda: encoder).for_field(vector_field),
            opening,
        )
        installation.check(cluster, snapshot, snapshot.indexes)
        return cls(cluster, snapshot)

    @classmethod
    def like(cls, source: SparseIndex, name: str) -> SparseIndex:
        """Like `prepare`, with the field, model and settings of another index.

        Args:
            source: The open index to take after. Pass it to `backfill` or `add` too, to take its vectors.
            name: An index, an alias or a pattern on the same cluster.
        """
        opening = replace(source.snapshot.opening, is_field_named=False)
        return cls(
            source.cluster, installation.new_snapshot(source.cluster, name, source.snapshot.field_encoder, opening)
        )

    def status(self) -> list[FieldStatus]:
        """For every vector field of the index, count the documents whose vector is current, stale or missing."""
        indexes = catalog.read_indexes(self.cluster, self.name)
        names = sorted({name for index in indexes for name in index.meta.fields})
        default, found = catalog.default_field_name(indexes), []
        for field in filter(None, (catalog.searched_field(indexes, name) for name in names)):
            by_index = {index.name: index.meta.fields.get(field.name, field) for index in indexes}
            found.append(field_status(self.cluster, self.name, field, field.name == default, by_index))
        return found

    def is_current(self, max_share: float = 0) -> bool:
        """Return whether the vectors of this field are complete and up to date, as `status --check` does.

        It reads every document that was written since a backfill's last checkpoint, so it misses none.

        Args:
            max_share: The share of all documents whose vector may be missing or stale, from 0 to 1.
        """
        self._keep_up()
        return is_current(self.cluster, self.snapshot, max_share)

    def component_template(self) -> dict[str, Any]:
        """Return the body of a component template that gives future indexes this field and its settings."""
        return component_template(self.snapshot.updated(catalog.read_indexes(self.cluster, self.name)))

    def count_missing(self) -> int:
        """Return roughly how many documents have text but no vector yet."""
        return 0 if self.snapshot.foreign else count_missing(self.cluster, self.name, self.field)

    def make_default(self, *, force: bool = False) -> None:
        """Let this field serve every search that names none, as `splade-os switch` does.

        Args:
            force: Switch even though some documents have no vector in this field yet.
        """
        if not force and (missing := self.count_missing()):
            raise IndexStateError(
                f"About {missing:,} documents have no vector in {self.field.name!r} yet and would not be found. "
                "Finish the backfill, or pass --force."
            )
        removal.make_default(self.cluster, self._install().indexes, self.field)
