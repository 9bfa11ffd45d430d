"""Finding out, before anything is changed, whether the cluster would let a job start.

Each probe is a request that needs the same permission as the real one, and has no effect.
"""

import uuid
from collections.abc import Iterator
from typing import Any

from splade_os.cluster.bulk.batch import Write, action_line, fetch
from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.failures import from_response
from splade_os.errors import ClusterError, IndexStateError
from splade_os.formats.documents import Document
from splade_os.index.mapping import schema
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.write.guards.rewrites import Rewriter


def check_can_rewrite(rewriter: Rewriter) -> None:
    """Raise unless this user may read documents by id, write them and refresh the index."""
    destination, absent = rewriter.destination, f"splade-os-probe-{uuid.uuid4().hex}"
    # No server accepts a document with a metadata field in it, but each checks the permission first.
    write = action_line(absent, absent, Write(b"", pipeline="_none")) + b'\n{"_ignored":0}\n'

    def attempt() -> None:
        fetch(destination, [Document(absent, {}, {}, routing=absent)])
        (item,) = destination.bulk(write)
        if item["status"] != 400:
            raise from_response(item["status"], item.get("error"))

    try:
        destination.cluster.retrying(attempt)
    except ClusterError as error:
        # The bulk writer deals with that answer itself.
        if error.status != 413:
            raise
    destination.cluster.refresh(destination.name)


def check_can_map(cluster: Cluster, rewriter: Rewriter, field: VectorField) -> None:
    """Raise unless the vector field can be added to the index's mapping."""
    index, settings = rewriter.index, rewriter.details.settings
    if index.has_installed(field):
        return
    total = len({*_counted(index.mapping), *_counted({"properties": schema.properties_of(field)})})
    if total > (limit := int(settings.get("index.mapping.total_fields.limit", 1000))):
        raise IndexStateError(
            f"With the vector field, {index.name} would have {total} fields, but its "
            f"index.mapping.total_fields.limit is {limit}. Raise that setting to {total} or more."
        )
    if int(settings.get("index.mapping.depth.limit", 20)) < 2:
        raise IndexStateError(f"The vector field needs objects. Raise index.mapping.depth.limit of {index.name} to 2.")
    try:
        # The cluster checks the permission first, and then refuses the type.
        cluster.request("PUT", path(index.name, "_mapping"), {"properties": {field.name: {"type": "splade_os_probe"}}})
    except ClusterError as error:
        if error.status != 400:
            raise


def _counted(mapping: dict[str, Any]) -> Iterator[str]:
    """Everything that counts towards the limit: objects, fields, aliases, multi-fields and runtime fields."""
    for name, definition in schema.mapped_fields(mapping):
        yield name
        yield from (f"{name}.{each}" for each in definition.get("fields", ()))
    yield from (f"runtime {name}" for name in mapping.get("runtime", ()))
