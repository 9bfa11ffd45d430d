"""Settling a job's field before its first write: from the index that it takes after, or from its documents."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any

from splade_os.cluster.cluster import Cluster
from splade_os.formats.documents import Record, as_records
from splade_os.formats.readers.records import RecordReader
from splade_os.index.mapping.setup import choices, installation, thresholds
from splade_os.index.mapping.setup.inheritance import require_reusable
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.write.ingest import IngestOptions
from splade_os.index.write.reuse import VectorSource
from splade_os.pruning import THRESHOLD_SAMPLE


def settled_by_source(cluster: Cluster, snapshot: FieldSnapshot, source: VectorSource) -> FieldSnapshot:
    """The snapshot with the source's choices, and any thresholds from its vectors. Raises if those cannot serve."""
    settled = snapshot.with_field(snapshot.field.settled_by(source.snapshot.field))
    measure = partial(thresholds.of_source, source.cluster, source.snapshot, settled.field)
    settled = installation.with_thresholds(cluster, settled, measure)
    require_reusable(source.snapshot, settled.field)
    return settled


def settled_by_documents(
    cluster: Cluster, snapshot: FieldSnapshot, documents: Any, options: IngestOptions | None = None
) -> tuple[FieldSnapshot, Iterator[Record]]:
    """The snapshot with its open choices made, and all the documents as records. `options` reads ready vectors."""
    field, records = snapshot.field, as_records(documents)
    if not field.is_open:
        return snapshot, records
    # A list, a DataFrame or a file can be sampled as a whole, and a stream only at its start.
    again = documents if isinstance(documents, Sequence) or hasattr(documents, "iloc") else None
    if isinstance(documents, RecordReader) and documents.can_be_read_again:
        again = copy(documents)
    count = THRESHOLD_SAMPLE if field.config.lacks_thresholds and again is None else choices.SAMPLE_DOCUMENTS
    first, records = choices.first_records(field, records, count)
    decided = installation.decided(cluster, snapshot, first, is_final=len(first) == count)

    def measure() -> VectorField:
        sample = first if again is None else thresholds.random_records(as_records(again), decided.field)
        read_vector = partial(options.read_vector, options.key_reader(decided.field_encoder)) if options else None
        return thresholds.of_records(decided.field_encoder, sample, read_vector)

    return installation.with_thresholds(cluster, decided, measure), records
