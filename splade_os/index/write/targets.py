"""Where new documents go: the one index behind a name, or the write index of an alias or a data stream."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from splade_os.cluster.bulk.batch import Write, action_line
from splade_os.cluster.bulk.destination import Destination
from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.failures import from_response
from splade_os.errors import ClusterError, IndexStateError
from splade_os.formats.documents import Document
from splade_os.index.mapping import catalog
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.write.context import WriteContext
from splade_os.index.write.guards.rewrites import Rewriter


class WriteIndex(NamedTuple):
    """The index that takes a name's writes. If it `rolls_over`, another may take its place at any time."""

    name: str
    rolls_over: bool = False
    is_data_stream: bool = False


def write_index(cluster: Cluster, name: str) -> WriteIndex:
    """Raises if the cluster would not know where to write either."""
    wanted = "*.aliases,*.data_stream,*.settings.index.uuid"
    found: dict[str, dict[str, Any]] = cluster.request("GET", path(name), params={"filter_path": wanted})
    if backing := [index for index, each in found.items() if each.get("data_stream") == name]:
        return WriteIndex(max(backing, key=_generation), rolls_over=True, is_data_stream=True)
    marks = {index: each.get("aliases", {}).get(name, {}).get("is_write_index") for index, each in found.items()}
    if marked := [index for index, mark in marks.items() if mark]:
        return WriteIndex(marked[0], rolls_over=True)
    if list(marks.values()) != [None] or any(each.get("data_stream") for each in found.values()):
        raise IndexStateError(
            f"{name} has no write index: it stands for {', '.join(sorted(found)[:3]) or 'no index'}. Name the index or "
            "data stream to write to, or set is_write_index on the alias."
        )
    return WriteIndex(next(iter(found)))


def _generation(backing_index: str) -> int:
    last = backing_index.rpartition("-")[2]
    return int(last) if last.isdecimal() else 0


class Target:
    """One concrete index that a job writes its records to. The vector field must be mapped there already."""

    def __init__(self, context: WriteContext, index: IndexMapping, vector_field: str, rolls_over: bool):
        self._context = context
        self.index = index
        self._details = details = catalog.read_details(context.cluster, index.name, context.index)
        self.destination = Destination(
            context.cluster,
            index.name,
            details.uuid,
            # Written through a name that rolls over, a vector could reach an index that has no mapping for it.
            name=None if rolls_over else context.index,
            routing=details.alias.get("index_routing"),
            has_pipeline=details.has_pipeline,
            hides_vectors=details.hides_vectors,
        )
        self.destination.vector_field = vector_field
        self.destination.may_add_alias &= not details.is_in_data_stream

    @cached_property
    def rewriter(self) -> Rewriter:
        """For records that change nothing but a stored document's vector."""
        return self._context.rewriter(self.index, self._details, self.destination)


class Placed(NamedTuple):
    """Which backing index holds a document, and whether it was created just now. `problem` says why none does."""

    backing_index: str
    is_new: bool
    problem: str = ""


def place_in_stream(cluster: Cluster, stream: str, documents: Sequence[tuple[Document, bytes]]) -> list[Placed]:
    """Create documents, each given with its source, in a data stream. One that is in the write index stays as it is.

    New documents must go through the stream's name, so they go without their vectors, which follow in a second write.
    """
    placed: dict[int, Placed] = {}

    def attempt() -> None:
        waiting = {at: each for at, each in enumerate(documents) if at not in placed}
        lines = (b"%s\n%s\n" % (action_line(it.id, it.routing, Write(b"")), source) for it, source in waiting.values())
        items = cluster.send("POST", path(stream, "_bulk"), b"".join(lines))["items"]
        errors: list[ClusterError] = []
        for at, item in zip(waiting, (each["create"] for each in items), strict=True):
            error = from_response(item["status"], item["error"]) if "error" in item and item["status"] != 409 else None
            if error and (error.transient or error.status != 400):
                errors.append(error)
            else:
                placed[at] = Placed(item["_index"], item["status"] != 409, str(error or ""))
        if errors:
            raise min(errors, key=lambda error: error.transient)

    cluster.retrying(attempt)
    return [placed[at] for at in range(len(documents))]
