"""The writing half of `SparseIndex`."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from splade_os.cluster.bulk.writer import DEFAULT_CONCURRENCY, Throttle
from splade_os.docstrings import with_descriptions
from splade_os.errors import ClusterError, InputError
from splade_os.formats.documents import Record
from splade_os.formats.outcomes import Report
from splade_os.formats.slices import Slice
from splade_os.index.mapping import catalog
from splade_os.index.mapping.setup import installation
from splade_os.index.mapping.setup.inheritance import open_source
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.searcher import Searcher
from splade_os.index.write import removal
from splade_os.index.write.backfill import Backfill
from splade_os.index.write.context import WriteContext
from splade_os.index.write.enrichment import enriched
from splade_os.index.write.estimate import estimate_backfill
from splade_os.index.write.guards.rewrites import Versioning
from splade_os.index.write.ingest import Ingest, IngestOptions
from splade_os.index.write.lag import measuring_lag
from splade_os.index.write.preparation import settled_by_documents, settled_by_source
from splade_os.index.write.reuse import VectorSource
from splade_os.index.write.rounds import ScanRounds

_JOB_OPTIONS = {
    "source": "Another index, by name or opened. Its vectors are taken wherever the text is the same, and its tuned "
    "plans and hybrid scales are copied.",
    "versioning": "`keep` leaves each `_version` as it is, with an ingest pipeline. `internal` needs no pipeline and "
    "raises `_version` by one, which harms only a writer that sends versions of its own.",
    "concurrency": "How many bulk requests may be in flight.",
    "rate": "Write at most this many documents a second.",
    "report": "Your own `Report`, to watch the job and to keep its counts if it is interrupted.",
}


def _takes_job_options[Function: Callable[..., Any]](method: Function) -> Function:
    return with_descriptions(method, _JOB_OPTIONS)


class Indexer(Searcher):
    """Writes one vector field of an index, an alias or a pattern. Get one from `SparseIndex`."""

    @_takes_job_options
    def add(
        self,
        documents: Any,
        *,
        source: str | Searcher | None = None,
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
            id_field: The field that holds each id. By default `_id`, else `id`, else a hash of the content.
            scale: Divide the weights of ready vectors by this.
            vector_keys: Whether ready vectors are keyed by `tokens` or by `ids`, where that is ambiguous.
            slice: `I/N`, to write only one of N disjoint parts.
            versioning: As for `backfill`. It applies to records that have only an id and a vector.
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

    @_takes_job_options
    def backfill(
        self,
        *,
        source: str | Searcher | None = None,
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
            follow: Keep up with new and changed documents until `stop` is set.
            delay: A follower leaves a document alone until this many seconds after its last write.
            stop: Ends a follower, from another thread.
            ids: Look only at the documents with these ids.
            slice: `I/N`, to do only one of N disjoint parts.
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

    @_takes_job_options
    def estimate_backfill(
        self,
        *,
        source: str | Searcher | None = None,
        versioning: Versioning = "keep",
        concurrency: int = DEFAULT_CONCURRENCY,
        rate: float | None = None,
    ) -> dict[str, Any]:
        """Run a backfill's checks, and estimate its time and size from a sample. Nothing is changed."""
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

    @_takes_job_options
    def remove(
        self,
        *,
        versioning: Versioning = "keep",
        concurrency: int = DEFAULT_CONCURRENCY,
        rate: float | None = None,
        report: Report | None = None,
    ) -> Report:
        """Take this field's vectors out of every document."""
        context = self._context(report, Throttle(concurrency, rate), versioning)
        removal.remove_vectors(context, self.field.name)
        return context.report

    @contextmanager
    def _taking_from(self, source: str | Searcher | None, context: WriteContext) -> Iterator[None]:
        """Give the job its source of vectors, which also makes the field's open choices."""
        if source is None:
            yield
            return
        if isinstance(source, str):
            source = Searcher(self.cluster, open_source(self.cluster, source, self.field.name))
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
