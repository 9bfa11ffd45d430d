"""An index that lasts for one measurement or one round of mining."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.errors import IndexStateError
from splade_os.formats.documents import Record
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.setup import installation
from splade_os.index.sparse_index import SparseIndex


@contextmanager
def temporary_index(
    cluster: Cluster, name: str, field_encoder: FieldEncoder, documents: Iterable[Record]
) -> Iterator[SparseIndex]:
    """`name` must be the caller's own: what a killed run left under it is deleted first."""
    cluster.request("DELETE", path(name), params={"ignore_unavailable": "true"})
    snapshot = installation.new_snapshot(cluster, name, field_encoder)
    try:
        index = SparseIndex(cluster, installation.install(cluster, snapshot, {"number_of_replicas": 0}))
        if (report := index.add(documents, vector_keys="tokens")).failed:
            raise IndexStateError(f"The temporary index {name} could not be filled. {report.failures[0].reason}")
        yield index
    finally:
        cluster.request("DELETE", path(name), params={"ignore_unavailable": "true"})
