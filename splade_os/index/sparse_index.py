"""SparseIndex: the front door of indexing and search."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opensearchpy import OpenSearch

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.writer import Pace
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.errors import ClusterError, IndexStateError, InputError
from splade_os.formats.documents import as_records, text_of
from splade_os.formats.outcomes import Report
from splade_os.index import catalog, queries, removal, schema
from splade_os.index.backfill import Backfill, Sweep
from splade_os.index.binding import Binding
from splade_os.index.hits import Hit, read_hits
from splade_os.index.ingest import Ingest
from splade_os.index.job import Job, Vectorizer
from splade_os.index.queries import Clause, Filter
from splade_os.index.rewrites import Versioning, checked_target
from splade_os.index.schema import Field
from splade_os.index.status import FieldStatus, count_missing, estimate_backfill, field_status

Query = str | Mapping[str, float]


class SparseIndex:
    """One vector field of an index, an alias or a pattern."""

    def __init__(self, binding: Binding):
        self.binding = binding
        self.cluster = binding.cluster
        self.name = binding.name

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
        for concrete in index.binding.indexes:
            if field not in concrete.description.fields and index.cluster.count(concrete.name):
                index.binding.require_text_fields()
                checked_target(index.cluster, concrete, name, "internal")
        index.binding.install(settings)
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
        return cls(Binding.new(Cluster(client), name, Vectorizer(Field(field, paths, encoder.recipe), lambda: encoder)))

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
        return cls(Binding.stored(Cluster(client), name, field, model, runtime))

    @property
    def field(self) -> Field:
        return self.binding.field

    @property
    def encoder(self) -> SpladeEncoder:
        return self.binding.vectorizer.encoder()

    def add(
        self,
        documents: Any,
        *,
        id_field: str | None = None,
        scale: float | None = None,
        report: Report | None = None,
        **pace: Any,
    ) -> Report:
        """Write any iterable of dicts, or a DataFrame. `pace` takes `concurrency` and `rate`.

        A document that fails does not stop the others: see the report. Pass your own `report` to watch
        the job, and to keep its counts if it is interrupted.
        """
        job = self._job(report, pace)
        if len(self.binding.indexes) > 1:
            raise IndexStateError(f"{self.name} stands for several indexes. Name the one to write to.")
        self.binding.install()
        Ingest(job, self.binding.indexes[0], self.binding.vectorizer, id_field, scale).run(as_records(documents))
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
        versioning: Versioning = "keep",
        report: Report | None = None,
        **pace: Any,
    ) -> Report:
        """Give every document a current vector. With `follow`, keep doing so until `stop` is set."""
        job = self._job(report, pace)
        sweep = Sweep(job, versioning, [] if ids is None else [{"ids": {"values": list(ids)}}])
        self._check_backfill(sweep)
        self.binding.install()
        backfill = Backfill(job, self.binding, sweep)
        if follow:
            backfill.follow(stop or threading.Event())
        else:
            backfill.run()
        return job.report

    def estimate_backfill(self, *, versioning: Versioning = "keep", **pace: Any) -> dict[str, Any]:
        """Run a backfill's checks and time a sample, changing nothing."""
        job = self._job(None, pace)
        self._check_backfill(Sweep(job, versioning, []))
        return estimate_backfill(job.cluster, self.name, self.binding.vectorizer, job.pace.rate)

    def enrich(self, documents: Any) -> list[dict[str, Any]]:
        """Copies of the documents with their vectors, for the caller's own writes."""
        self.binding.install()
        field, records = self.field, list(as_records(documents))
        texts = [text_of(record, field.text_fields) for record in records]
        return [
            field.without(record) | (field.values(text, vector) if text else {})
            for record, text, vector in zip(records, texts, self.encoder.encode_documents(texts), strict=True)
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
        return 0 if self.binding.is_foreign else count_missing(self.cluster, self.name, self.field)

    def make_default(self, *, force: bool = False) -> None:
        """Let this field serve every search that names none."""
        if not force and (missing := self.count_missing()):
            raise IndexStateError(
                f"About {missing:,} documents have no vector in {self.field.name!r} yet and would not be found. "
                "Finish the backfill, or pass --force."
            )
        self.binding.install()
        removal.make_default(self.cluster, self.binding.indexes, self.field)

    def remove(self, *, versioning: Versioning = "keep", report: Report | None = None, **pace: Any) -> Report:
        """Take this field's vectors out of every document."""
        job = self._job(report, pace)
        removal.remove_vectors(job, self.field.name, versioning)
        return job.report

    def query(self, query: Query, *, filter: Filter = None, query_mode: str | None = None) -> Clause:
        """The exact clause, to put inside the caller's own request."""
        current = self.binding.current()
        vector = current.encoder().encode_queries([query], query_mode)[0] if isinstance(query, str) else query
        return queries.sparse_query(vector, current.field.name, filter)

    def request(
        self,
        query: Query,
        k: int = 10,
        *,
        offset: int = 0,
        mode: str = "sparse",
        filter: Filter = None,
        query_mode: str | None = None,
    ) -> dict[str, Any]:
        """The whole search body."""
        if mode == "sparse":
            clause = self.query(query, filter=filter, query_mode=query_mode)
        elif mode == "bm25" and isinstance(query, str):
            clause = queries.bm25_query(query, self.binding.lexical_fields, filter)
        else:
            raise InputError("The mode must be sparse, or bm25 with a text query.")
        return queries.search_request(clause, k, offset)

    def search(self, query: Query, k: int = 10, **options: Any) -> list[Hit]:
        """The best `k` documents for a text or a term-weight map. `options` are those of `request`."""
        response = self.cluster.search(self.name, self.request(query, k, **options))
        return read_hits(response, self.binding.hidden_fields)

    def _job(self, report: Report | None, pace: dict[str, Any]) -> Job:
        return Job(self.cluster.for_job(), self.name, report or Report(), Pace(**pace))

    def _check_backfill(self, sweep: Sweep) -> None:
        indexes = catalog.read_indexes(self.cluster, self.name)
        sweep.check(indexes)
        self.binding.check(indexes)
        self.binding.require_text_fields()
