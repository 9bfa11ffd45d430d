"""SparseIndex: the front door of indexing and search."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

from opensearchpy import OpenSearch

from splade_os.cluster.bulk.writer import Throttle
from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.failures import unless_transient
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.errors import ClusterError, IndexStateError, InputError
from splade_os.formats.documents import as_records, text_of
from splade_os.formats.outcomes import Report
from splade_os.formats.slices import Slice
from splade_os.index.mapping import catalog, installation, schema
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.schema import VectorField
from splade_os.index.mapping.snapshot import FieldSnapshot, OpenOptions
from splade_os.index.queries import Clause, Filter, sparse_query
from splade_os.index.search.execution import Body, SearchBatch, query_batches, query_vectors, searches
from splade_os.index.search.explanation import Explanation, explain
from splade_os.index.search.hits import Hit
from splade_os.index.search.options import SearchOptions
from splade_os.index.search.tuning import Tuning, tune
from splade_os.index.status import FieldStatus, count_missing, estimate_backfill, field_status
from splade_os.index.write import removal
from splade_os.index.write.backfill import Backfill, ScanRounds
from splade_os.index.write.context import WriteContext
from splade_os.index.write.ingest import Ingest, IngestOptions
from splade_os.index.write.rewrites import Versioning, check_rewritable
from splade_os.vectors import Query, Vector


class SparseIndex:
    """One vector field of an index, an alias or a pattern."""

    def __init__(self, cluster: Cluster, snapshot: FieldSnapshot):
        self.cluster = cluster
        self.snapshot = snapshot
        self.name = snapshot.name

    @classmethod
    def create(
        cls,
        client: OpenSearch,
        name: str,
        encoder: SpladeEncoder,
        text_fields: Sequence[str] = ("title", "text"),
        *,
        field: str = schema.DEFAULT_FIELD,
        settings: dict[str, Any] | None = None,
    ) -> "SparseIndex":
        """Create the index, or add the field to an existing one that a backfill could safely rewrite."""
        index = cls.prepare(client, name, encoder, text_fields, field=field)
        for concrete in index.snapshot.indexes:
            if field not in concrete.meta.fields and index.cluster.count(concrete.name):
                installation.check_text_fields(index.cluster, index.snapshot)
                check_rewritable(index.cluster, concrete, name, "internal")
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
        field: str = schema.DEFAULT_FIELD,
    ) -> "SparseIndex":
        """Like `create`, but the cluster is not touched until the first write."""
        paths = [text_fields] if isinstance(text_fields, str) else list(text_fields)
        cluster, field_encoder = (
            Cluster(client),
            FieldEncoder(VectorField(field, paths, encoder.config), lambda: encoder),
        )
        return cls(cluster, installation.new_snapshot(cluster, name, field_encoder))

    @classmethod
    def open(
        cls,
        client: OpenSearch,
        name: str,
        *,
        field: str | None = None,
        model: Location | None = None,
        **runtime: Any,
    ) -> "SparseIndex":
        """Everything comes from the index's `_meta`. Without `field`, searches follow its default field.

        `model` is where the same model lies on this machine, or the model of a field that another tool
        wrote. `runtime` is as for `SpladeEncoder.from_pretrained`.
        """
        cluster = Cluster(client)
        return cls(
            cluster, FieldSnapshot.stored(name, catalog.read_indexes(cluster, name), OpenOptions(field, model, runtime))
        )

    @property
    def field(self) -> VectorField:
        return self.snapshot.field

    @property
    def encoder(self) -> SpladeEncoder:
        return self.snapshot.field_encoder.encoder()

    def add(
        self,
        documents: Any,
        *,
        id_field: str | None = None,
        scale: float | None = None,
        vector_keys: str | None = None,
        slice: str | Slice | None = None,
        report: Report | None = None,
        **throttle: Any,
    ) -> Report:
        """Write any iterable of dicts, or a DataFrame. `pace` takes `concurrency` and `rate`.

        A document that fails does not stop the others: see the report. Pass your own `report` to watch
        the job, and to keep its counts if it is interrupted.
        """
        job, reading = self._job(report, throttle, slice), IngestOptions(id_field, scale, vector_keys)
        if len(self.current().indexes) > 1:
            raise IndexStateError(f"{self.name} stands for several indexes. Name the one to write to.")
        self._install()
        Ingest(job, self.snapshot.indexes[0], self.snapshot.field_encoder, reading).run(as_records(documents))
        try:
            job.cluster.refresh(self.name)
        except ClusterError as error:
            # Serverless has no refresh, and a writer may not be allowed one.
            if error.status not in (403, 404):
                raise
        return job.report

    def backfill(
        self,
        *,
        follow: bool = False,
        stop: threading.Event | None = None,
        ids: Iterable[str] | None = None,
        slice: str | Slice | None = None,
        versioning: Versioning = "keep",
        report: Report | None = None,
        **throttle: Any,
    ) -> Report:
        """Give every document a current vector. With `follow`, keep doing so until `stop` is set."""
        job = self._job(report, throttle, slice)
        sweep = ScanRounds(job, versioning, [] if ids is None else [{"ids": {"values": list(ids)}}])
        self._check_backfill(sweep)
        self._install()
        backfill = Backfill(job, self.snapshot, sweep)
        if follow:
            backfill.follow(stop or threading.Event())
        else:
            backfill.run()
        return job.report

    def estimate_backfill(self, *, versioning: Versioning = "keep", **throttle: Any) -> dict[str, Any]:
        """Run a backfill's checks and time a sample, changing nothing."""
        job = self._job(None, throttle)
        self._check_backfill(ScanRounds(job, versioning, []))
        return estimate_backfill(job.cluster, self.name, self.snapshot.field_encoder, job.throttle.rate)

    def enrich(self, documents: Any) -> list[dict[str, Any]]:
        """Copies of the documents with their vectors, for the caller's own writes."""
        self.current()
        snapshot = self._install()
        field, records = snapshot.field, list(as_records(documents))
        texts = [text_of(record, field.text_fields) for record in records]
        return [
            field.without(record) | (field.values(text, vector) if text else {})
            for record, text, vector in zip(
                records, texts, snapshot.field_encoder.encoder().encode_documents(texts), strict=True
            )
        ]

    def status(self) -> list[FieldStatus]:
        """Every vector field of the index."""
        indexes = catalog.read_indexes(self.cluster, self.name)
        names = sorted({name for index in indexes for name in index.meta.fields})
        fields = filter(None, (catalog.stored_field(indexes, name) for name in names))
        default = catalog.default_field_name(indexes)
        return [field_status(self.cluster, self.name, field, field.name == default) for field in fields]

    def count_missing(self) -> int:
        """Roughly how many documents have text but no vector yet."""
        return 0 if self.snapshot.is_foreign else count_missing(self.cluster, self.name, self.field)

    def make_default(self, *, force: bool = False) -> None:
        """Let this field serve every search that names none."""
        if not force and (missing := self.count_missing()):
            raise IndexStateError(
                f"About {missing:,} documents have no vector in {self.field.name!r} yet and would not be found. "
                "Finish the backfill, or pass --force."
            )
        self._install()
        removal.make_default(self.cluster, self.snapshot.indexes, self.field)

    def remove(self, *, versioning: Versioning = "keep", report: Report | None = None, **throttle: Any) -> Report:
        """Take this field's vectors out of every document."""
        job = self._job(report, throttle)
        removal.remove_vectors(job, self.field.name, versioning)
        return job.report

    def current(self) -> FieldSnapshot:
        """What `_meta` says, as of a few seconds ago. While the cluster is down, what it said last."""
        if self.snapshot.is_old:
            self.snapshot = self.snapshot.touched()
            with unless_transient():
                mappings = self.cluster.send("GET", path(self.name, "_mapping"))
                self.snapshot = self.snapshot.updated(catalog.indexes_in(mappings, self.name))
        self.snapshot.require_not_removed()
        return self.snapshot

    def vector(self, query: Query, *, query_mode: str | None = None) -> Vector:
        """A query's term-weight map."""
        return query_vectors(self.current(), [query], query_mode)[0]

    def query(self, query: Query, *, filter: Filter = None, query_mode: str | None = None) -> Clause:
        """The exact clause, to put inside the caller's own request."""
        snapshot = self.current()
        return sparse_query(query_vectors(snapshot, [query], query_mode)[0], snapshot.field.name, filter)

    def request(self, query: Query, k: int = 10, **options: Any) -> Body:
        """The whole search body, with any tuned plan. `options` are those of `SearchOptions`."""
        if options.get("mode") == "hybrid":
            raise InputError("A hybrid search has two bodies. Use requests() or search().")
        return searches(self.current(), [query], SearchOptions(k, **options))[0].standalone_body()

    def requests(self, query: Query, k: int = 10, **options: Any) -> list[Body]:
        """The bodies that `search` sends in one round trip: two for a hybrid search, else one."""
        return searches(self.current(), [query], SearchOptions(k, **options))[0].bodies

    def search(self, query: Query, k: int = 10, **options: Any) -> list[Hit]:
        """The best `k` documents for a text or a term-weight map. `options` are those of `SearchOptions`."""
        return self.search_many([query], k, **options)[0]

    def search_many(self, queries: Iterable[Query], k: int = 10, **options: Any) -> list[list[Hit]]:
        """Each query's hits, encoded in batches and sent many to a request."""
        asked, hits = SearchOptions(k, **options), []
        for batch in query_batches(queries, asked):
            rounds = SearchBatch(searches(self.current(), batch, asked))
            while bodies := rounds.bodies():
                rounds.read(self.cluster.search_all(self.name, bodies))
            hits += rounds.hits
        return hits

    def tune(
        self, queries: Iterable[Query] | None = None, *, query_mode: str | None = None, dry_run: bool = False
    ) -> Tuning:
        """Store the fastest plan that returns 99% of the exact top ten. By default, queries come from the documents."""
        tuning = tune(self.cluster.for_job(), self.current(), queries, query_mode, dry_run)
        self.snapshot = self.snapshot.updated(catalog.read_indexes(self.cluster, self.name))
        return tuning

    def explain(self, query: Query, document_id: str | int, *, query_mode: str | None = None) -> Explanation:
        """The document's score split by term, or why it did not match."""
        snapshot = self.current()
        vector = query_vectors(snapshot, [query], query_mode)[0]
        return explain(self.cluster, snapshot, query if isinstance(query, str) else "", vector, str(document_id))

    def _install(self, settings: dict[str, Any] | None = None) -> FieldSnapshot:
        self.snapshot = installation.install(self.cluster, self.snapshot, settings)
        return self.snapshot

    def _job(self, report: Report | None, throttle: dict[str, Any], slice: str | Slice | None = None) -> WriteContext:
        return WriteContext(
            self.cluster.for_job(), self.name, report or Report(), Throttle(**throttle), Slice.parse(slice)
        )

    def _check_backfill(self, sweep: ScanRounds) -> None:
        indexes = catalog.read_indexes(self.cluster, self.name)
        sweep.check(indexes)
        installation.check(self.cluster, self.snapshot, indexes)
        installation.check_text_fields(self.cluster, self.snapshot)
