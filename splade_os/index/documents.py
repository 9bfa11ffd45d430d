"""Reading an index's documents back: all of them, or a sample."""

from collections.abc import Iterator

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import StoredDocument
from splade_os.cluster.scan import Scanner
from splade_os.index.mapping import catalog, schema
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.sampling import sample
from splade_os.vectors import Vector


def all_documents(cluster: Cluster, snapshot: FieldSnapshot) -> Iterator[StoredDocument]:
    """Yield every document of the snapshot's indexes, within any alias filter."""
    for index in snapshot.indexes:
        details = catalog.read_details(cluster, index.name, snapshot.name)
        yield from Scanner(cluster, index.name, details.settings, details.alias_filters).changes()


def sampled_documents(
    cluster: Cluster, snapshot: FieldSnapshot, size: int, seed: int | None = None
) -> list[tuple[StoredDocument, Vector]]:
    """Return the vectors of up to `size` random documents, each with its document. Passages have one each."""
    field = snapshot.field
    wanted = [*field.text_fields, *field.keys]
    hits = sample(cluster, snapshot.name, size, schema.has_stamp(field.name), source=wanted, seed=seed)
    hits = hits or sample(cluster, snapshot.name, size, source=wanted, seed=seed)
    return [(hit, vector) for hit in hits for vector in snapshot.stored_vectors(hit.source)]
