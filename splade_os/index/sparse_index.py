"""SparseIndex: the front door of indexing and search. Its search methods are in searcher.py."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from opensearchpy import OpenSearch

from splade_os.cluster.bulk.writer import DEFAULT_CONCURRENCY, Throttle
from splade_os.cluster.cluster import Cluster
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.errors import ClusterError, IndexStateError, InputError
from splade_os.formats.documents import Record
from splade_os.formats.outcomes import Report
from splade_os.formats.slices import Slice
from splade_os.formats.text.fields import normalised_fields
from splade_os.index.mapping import catalog
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.names import DEFAULT_FIELD
from splade_os.index.mapping.setup import choices, installation
from splade_os.index.mapping.setup.inheritance import component_template, open_source
from splade_os.index.mapping.setup.source_fields import in_source
from splade_os.index.mapping.snapshot import FieldSnapshot, OpenOptions
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.searcher import Searcher
from splade_os.index.status import FieldStatus, count_missing, field_status, is_current
from splade_os.index.write import removal
from splade_os.index.write.backfill import Backfill
from splade_os.index.write.context import WriteContext
from splade_os.index.write.enrichment import enriched
from splade_os.index.write.estimate import estimate_backfill
from splade_os.index.write.guards.rewrites import Versioning, check_rewritable
from splade_os.index.write.ingest import Ingest, IngestOptions
from splade_os.index.write.lag import measuring_lag
from splade_os.index.write.preparation import settled_by_documents, settled_by_source
from splade_os.index.write.reuse import VectorSource
from splade_os.index.write.rounds import ScanRounds


class SparseIndex(Searcher):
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
    ) -> "SparseIndex":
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
    ) -> "SparseIndex":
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
    ) -> "SparseIndex":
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
    def like(cls, source: "SparseIndex", name: str) -> "SparseIndex":
        """Like `prepare`, with the field, model and settings of another index.

        Args:
            source: The open index to take after. Pass it to `backfill` or `add` too, to take its vectors.
            name: An index, an alias or a pattern on the same cluster.
        """
        opening = replace(source.snapshot.opening, is_field_named=False)
        return cls(
            source.cluster, installation.new_snapshot(source.cluster, name, source.snapshot.field_encoder, opening)
        )

    def add(
        self,
        documents: Any,
        *,
        source: "str | SparseIndex | None" = None,
        id_field: str | None = None,
        scale: float | None = None,
        vector_keys: str | None = None,
        slice: str | Slice | None = None,
        versioning: Versioning = "keep",
        concurrency: int = DEFAULT_CONCURRENCY,
        rate: float | None = None,
        report: Report | None = None,
    ) -> Report:
        """Encode documents and write them. One that fails does not stop the others: see the returned report.

        Args:
            documents: Any iterable of dicts, or a DataFrame. A dict may bring a ready `vector`.
            source: Another index, by name or opened. Its vectors are taken wherever the text is the same, and its
                tuned plans and hybrid scales are copied.
            id_field: The field that holds each id. By default `_id`, else `id`, else a hash of the content.
            scale: Divide the weights of ready vectors by this.
            vector_keys: Whether ready vectors are keyed by `tokens` or by `ids`, where that is ambiguous.
            slice: `I/N`, to write only one of N disjoint parts.
            versioning: As for `backfill`. It applies to records that have only an id and a vector.
            concurrency: How many bulk requests may be in flight.
            rate: Write at most this many documents a second.
            report: Your own `Report`, to watch the job and to keep its counts if it is interrupted.
        """
        context = self._context(report, Throttle(concurrency, rate), versioning, slice)
        options = IngestOptions(id_field, scale, vector_keys)
        self._keep_up()
        encoded_before = context.report.encoded
        with self._taking_from(source, context):
            records = self._deciding(documents, options)
            if not catalog.read_indexes(self.cluster, self.name, missing_ok=True):
                self._install()
            Ingest(context, self.snapshot, options, self._watcher.adopt).run(records)
        try:
            context.cluster.refresh(self.name)
        except ClusterError as error:
            # Serverless has no refresh, and a writer may not be allowed one.
            if error.status not in (403, 404) or error.kind == "index_not_found_exception":
                raise
        # A job that brings ready vectors must not need the model.
        if context.report.encoded > encoded_before:
            self._calibration.bring_up_to_date(self.cluster, self.snapshot)
        return context.report

    def backfill(
        self,
        *,
        source: "str | SparseIndex | None" = None,
        follow: bool = False,
        delay: float = 0,
        stop: threading.Event | None = None,
        ids: Iterable[str] | None = None,
        slice: str | Slice | None = None,
        versioning: Versioning = "keep",
        concurrency: int = DEFAULT_CONCURRENCY,
        rate: float | None = None,
        report: Report | None = None,
    ) -> Report:
        """Give every document in the index a current vector, while the index stays in use.

        Args:
            source: Another index, by name or opened. Its vectors are taken wherever the text is the same, and its
                tuned plans and hybrid scales are copied.
            follow: Keep up with new and changed documents until `stop` is set.
            delay: A follower leaves a document alone until this many seconds after its last write.
            stop: Ends a follower, from another thread.
            ids: Look only at the documents with these ids.
            slice: `I/N`, to do only one of N disjoint parts.
            versioning: `keep` leaves each `_version` as it is, with an ingest pipeline. `internal` needs no
                pipeline and raises `_version` by one, which harms only a writer that sends versions of its own.
            concurrency: How many bulk requests may be in flight.
            rate: Write at most this many documents a second.
            report: Your own `Report`, to watch the job and to keep its counts if it is interrupted.
        """
        context = self._context(report, Throttle(concurrency, rate), versioning, slice)
        self._keep_up()
        if not 0 <= delay < math.inf or (delay and not follow):
            raise InputError("A delay is a number of seconds, and only a follower takes one. Add --follow.")
        rounds = ScanRounds(context, [] if ids is None else [{"ids": {"values": list(ids)}}], follow, delay)
        with self._taking_from(source, context), rounds, measuring_lag(rounds, context.report):
            backfill = Backfill(context, self.snapshot, rounds)
            calibrate = partial(self._calibration.bring_up_to_date, self.cluster)
            backfill.check()
            self._watcher.adopt(backfill.install())
            if follow:
                backfill.follow(stop or threading.Event(), calibrate, is_whole=ids is None)
            else:
                self._watcher.adopt(backfill.run(is_whole=ids is None and context.slice == Slice()))
                calibrate(self.snapshot)
        return context.report

    def estimate_backfill(
        self,
        *,
        source: "str | SparseIndex | None" = None,
        versioning: Versioning = "keep",
        concurrency: int = DEFAULT_CONCURRENCY,
        rate: float | None = None,
    ) -> dict[str, Any]:
        """Run a backfill's checks, and estimate its time and size from a sample. Nothing is changed.

        Args:
            source: As for `backfill`.
            versioning: As for `backfill`.
            concurrency: As for `backfill`.
            rate: As for `backfill`.
        """
        context = replace(self._context(None, Throttle(concurrency, rate), versioning), dry_run=True)
        with self._taking_from(source, context), ScanRounds(context) as rounds:
            snapshot = Backfill(context, self.snapshot, rounds).check()
            context.disk.reserve(0)
            return estimate_backfill(context, snapshot.field_encoder)

    def enrich(self, documents: Any) -> list[dict[str, Any]]:
        """Return copies of the documents with their vectors, for you to write yourself.

        Args:
            documents: Any iterable of dicts, or a DataFrame.
        """
        self._keep_up()
        records = list(self._deciding(documents))
        return enriched(records, self._install().field_encoder)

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

    def remove(
        self,
        *,
        versioning: Versioning = "keep",
        concurrency: int = DEFAULT_CONCURRENCY,
        rate: float | None = None,
        report: Report | None = None,
    ) -> Report:
        """Take this field's vectors out of every document.

        Args:
            versioning: As for `backfill`.
            concurrency: How many bulk requests may be in flight.
            rate: Write at most this many documents a second.
            report: Your own `Report`, to watch the job and to keep its counts if it is interrupted.
        """
        context = self._context(report, Throttle(concurrency, rate), versioning)
        removal.remove_vectors(context, self.field.name)
        return context.report

    @contextmanager
    def _taking_from(self, source: "str | SparseIndex | None", context: WriteContext) -> Iterator[None]:
        """Give the job its source of vectors, which also makes the field's open choices."""
        if source is None:
            yield
            return
        if isinstance(source, str):
            source = SparseIndex(self.cluster, open_source(self.cluster, source, self.field.name))
        snapshot = source.snapshot.updated(catalog.read_indexes(source.cluster, source.name))
        with VectorSource(source.cluster.for_job(), snapshot) as context.source:
            self._watcher.adopt(settled_by_source(self.cluster, self.snapshot, context.source))
            yield

    def _deciding(self, documents: Any, options: IngestOptions | None = None) -> Iterator[Record]:
        snapshot, records = settled_by_documents(self.cluster, self.snapshot, documents, options)
        if snapshot is not self.snapshot:
            self._watcher.adopt(snapshot)
        return records

    def _install(self, settings: dict[str, Any] | None = None) -> FieldSnapshot:
        snapshot = installation.install(self.cluster, self.snapshot, settings)
        self._watcher.adopt(snapshot)
        return snapshot

    def _context(
        self, report: Report | None, throttle: Throttle, versioning: Versioning, slice: str | Slice | None = None
    ) -> WriteContext:
        cluster = self.cluster.for_job()
        return WriteContext(cluster, self.name, report or Report(), throttle, Slice.parse(slice), versioning)
