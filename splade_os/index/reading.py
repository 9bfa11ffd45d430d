"""Reading an index's documents back: all of them, or a sample."""

from collections.abc import Iterator

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import Stored
from splade_os.cluster.scan import Scanner
from splade_os.index import catalog, schema
from splade_os.index.schema import Field
from splade_os.index.view import View
from splade_os.vectors import Vector


def all_documents(cluster: Cluster, view: View) -> Iterator[Stored]:
    for index in view.indexes:
        details = catalog.read_details(cluster, index.name, view.name)
        yield from Scanner(cluster, index.name, details.settings, details.alias_filters).changes()


def sampled_documents(cluster: Cluster, index: str, field: Field, size: int) -> list[tuple[Stored, Vector]]:
    """Random documents that have a vector, with that vector."""
    wanted = [*field.text_fields, field.name, field.stamp_name]
    hits = catalog.sample(cluster, index, size, schema.has_stamp(field.name), _source=wanted)
    hits = hits or catalog.sample(cluster, index, size, _source=wanted)
    return [(hit, vector) for hit in hits if (vector := field.vector(hit.source)) is not None]
