"""SparseIndex: the front door of indexing and search."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

from opensearchpy import OpenSearch

from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.failures import unless_transient
from splade_os.cluster.writer import Pace
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.errors import ClusterError, IndexStateError, InputError
from splade_os.formats.documents import as_records, text_of
from splade_os.formats.outcomes import Report
from splade_os.formats.slices import Slice
from splade_os.index import catalog, installation, removal, schema
from splade_os.index.backfill import Backfill, Sweep
from splade_os.index.explanation import Explanation, explain
from splade_os.index.hits import Hit
from splade_os.index.ingest import Ingest, Reading
from splade_os.index.job import Job, Vectorizer
from splade_os.index.options import SearchOptions
from splade_os.index.queries import Clause, Filter, sparse_query
from splade_os.index.rewrites import Versioning, checked_target
from splade_os.index.schema import Field
from splade_os.index.searching import Body, Rounds, query_batches, query_vectors, searches
from splade_os.index.status import FieldStatus, count_missing, estimate_backfill, field_status
from splade_os.index.tuning import Tuning, tune
from splade_os.index.view import Choice, View
from splade_os.vectors import Query, Vector


class SparseIndex:
    """One vector field of an index, an alias or a pattern."""

    def __init__(self, cluster: Cluster, view: View):
        self.cluster = cluster
        self.view = view
        self.name = view.name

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
        for concrete in index.view.indexes:
            if field not in concrete.description.fields and index.cluster.count(concrete.name):
                installation.check_text_fields(index.cluster, index.view)
                checked_target(index.cluster, concrete, name, "internal")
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
        cluster, vectorizer = Cluster(client), Vectorizer(Field(field, paths, encoder.recipe), lambda: encoder)
        return cls(cluster, installation.new_view(cluster, name, vectorizer))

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
        return cls(cluster, View.stored(name, catalog.read_indexes(cluster, name), Choice(field, model, runtime)))

    @property
    def field(self) -> Field:
        return self.view.field

    @property
    def encoder(self) -> SpladeEncoder:
        return self.view.vectorizer.encoder()

    def add(
        self,
        documents: Any,
        *,
        id_field: str | None = None,
        scale: float | None = None,
        vector_keys: str | None = None,
        slice: str | Slice | None = None,
        report: Report | None = None,
        **pace: Any,
    ) -> Report:
        """Write any iterable of dicts, or a DataFrame. `pace` takes `concurrency` and `rate`.

        A document that fails does not stop the others: see the report. Pass your own `report` to watch
        the job, and to keep its counts if it is interrupted.
        """
        job, reading = self._job(report, pace, slice), Reading(id_field, scale, vector_keys)
        if len(self.current().indexes) > 1:
            raise IndexStateError(f"{self.name} stands for several indexes. Name the one to write to.")
        self._install()
        Ingest(job, self.view.indexes[0], self.view.vectorizer, reading).run(as_records(documents))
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
        **pace: Any,
    ) -> Report:
        """Give every document a current vector. With `follow`, keep doing so until `stop` is set."""
        job = self._job(report, pace, slice)
        sweep = Sweep(job, versioning, [] if ids is None else [{"ids": {"values": list(ids)}}])
        self._check_backfill(sweep)
        self._install()
        backfill = Backfill(job, self.view, sweep)
        if follow:
            backfill.follow(stop or threading.Event())
        else:
            backfill.run()
        return job.report

    def estimate_backfill(self, *, versioning: Versioning = "keep", **pace: Any) -> dict[str, Any]:
        """Run a backfill's checks and time a sample, changing nothing."""
        job = self._job(None, pace)
        self._check_backfill(Sweep(job, versioning, []))
        return estimate_backfill(job.cluster, self.name, self.view.vectorizer, job.pace.rate)

    def enrich(self, documents: Any) -> list[dict[str, Any]]:
        """Copies of the documents with their vectors, for the caller's own writes."""
        self.current()
        view = self._install()
        field, records = view.field, list(as_records(documents))
        texts = [text_of(record, field.text_fields) for record in records]
        return [
            field.without(record) | (field.values(text, vector) if text else {})
            for record, text, vector in zip(
                records, texts, view.vectorizer.encoder().encode_documents(texts), strict=True
            )
        ]

    def status(self) -> list[FieldStatus]:
        """Every vector field of the index."""
        indexes = catalog.read_indexes(self.cluster, self.name)
        names = sorted({name for index in indexes for name in index.description.fields})
        fields = filter(None, (catalog.stored_field(indexes, name) for name in names))
        default = catalog.default_field_name(indexes)
        return [field_status(self.cluster, self.name, field, field.name == default) for field in fields]

    def count_missing(self) -> int:
        """Roughly how many documents have text but no vector yet."""
        return 0 if self.view.is_foreign else count_missing(self.cluster, self.name, self.field)

    def make_default(self, *, force: bool = False) -> None:
        """Let this field serve every search that names none."""
        if not force and (missing := self.count_missing()):
            raise IndexStateError(
                f"About {missing:,} documents have no vector in {self.field.name!r} yet and would not be found. "
                "Finish the backfill, or pass --force."
            )
        self._install()
        removal.make_default(self.cluster, self.view.indexes, self.field)

    def remove(self, *, versioning: Versioning = "keep", report: Report | None = None, **pace: Any) -> Report:
        """Take this field's vectors out of every document."""
        job = self._job(report, pace)
        removal.remove_vectors(job, self.field.name, versioning)
        return job.report

    def current(self) -> View:
        """What `_meta` says, as of a few seconds ago. While the cluster is down, what it said last."""
        if self.view.is_old:
            self.view = self.view.touched()
            with unless_transient():
                mappings = self.cluster.send("GET", path(self.name, "_mapping"))
                self.view = self.view.updated(catalog.indexes_in(mappings, self.name))
        self.view.require_not_removed()
        return self.view

    def vector(self, query: Query, *, query_mode: str | None = None) -> Vector:
        """A query's term-weight map."""
        return query_vectors(self.current(), [query], query_mode)[0]

    def query(self, query: Query, *, filter: Filter = None, query_mode: str | None = None) -> Clause:
        """The exact clause, to put inside the caller's own request."""
        view = self.current()
        return sparse_query(query_vectors(view, [query], query_mode)[0], view.field.name, filter)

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
            rounds = Rounds(searches(self.current(), batch, asked))
            while bodies := rounds.bodies():
                rounds.read(self.cluster.search_all(self.name, bodies))
            hits += rounds.hits
        return hits

    def tune(
        self, queries: Iterable[Query] | None = None, *, query_mode: str | None = None, dry_run: bool = False
    ) -> Tuning:
        """Store the fastest plan that returns 99% of the exact top ten. By default, queries come from the documents."""
        tuning = tune(self.cluster.for_job(), self.current(), queries, query_mode, dry_run)
        self.view = self.view.updated(catalog.read_indexes(self.cluster, self.name))
        return tuning

    def explain(self, query: Query, document_id: str | int, *, query_mode: str | None = None) -> Explanation:
        """The document's score split by term, or why it did not match."""
        view = self.current()
        vector = query_vectors(view, [query], query_mode)[0]
        return explain(self.cluster, view, query if isinstance(query, str) else "", vector, str(document_id))

    def _install(self, settings: dict[str, Any] | None = None) -> View:
        self.view = installation.install(self.cluster, self.view, settings)
        return self.view

    def _job(self, report: Report | None, pace: dict[str, Any], slice: str | Slice | None = None) -> Job:
        return Job(self.cluster.for_job(), self.name, report or Report(), Pace(**pace), Slice.parse(slice))

    def _check_backfill(self, sweep: Sweep) -> None:
        indexes = catalog.read_indexes(self.cluster, self.name)
        sweep.check(indexes)
        installation.check(self.cluster, self.view, indexes)
        installation.check_text_fields(self.cluster, self.view)
