"""Each bulk job as a value that can be divided, and sent to another process."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.connection import connect
from splade_os.encoding.encoder import SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.formats.files import is_stream
from splade_os.formats.intake import documents_of
from splade_os.formats.outcomes import Report
from splade_os.formats.output import resumable
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.slices import Slice
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.schema import Origin
from splade_os.index.mapping.setup.inheritance import open_source
from splade_os.index.mapping.setup.installation import new_snapshot
from splade_os.index.mapping.snapshot import OpenOptions
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.sparse_index import SparseIndex
from splade_os.index.write.vector_files import write_vectors


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A bulk job, or one part of it."""

    part: Slice
    # As for `SpladeEncoder.from_pretrained`.
    runtime: dict[str, Any]
    # Whether its workers are to measure their lag.
    is_watched: bool = False

    @abstractmethod
    def run(self, report: Report) -> None:
        """Running it again is safe, and repeats little."""

    @property
    def can_split(self) -> bool:
        """Whether several workers can share its input and output."""
        return True

    def split(self, runtimes: list[dict[str, Any]]) -> list[Self]:
        """One part for each worker, with that worker's device and threads."""
        parts = zip(self.part.split(len(runtimes)), runtimes, strict=True)
        return [replace(self, part=part, runtime=self.runtime | runtime) for part, runtime in parts]

    def finish(self, parts: list[Self]) -> None:  # noqa: B027
        """Called once, when all the parts have run."""


@dataclass(frozen=True, kw_only=True)
class _Writing(Task):
    connection: dict[str, Any] = dataclasses.field(repr=False)
    name: str
    field: VectorField
    # Otherwise a follower moves to the index's default field when that changes.
    is_field_named: bool = True
    # The index to take vectors from, and the field that the user named.
    source: tuple[str, str | None] | None = None
    # The keywords of `SparseIndex.add` or `backfill`.
    options: dict[str, Any]

    def split(self, runtimes: list[dict[str, Any]]) -> list[Self]:
        shared = {"rate": self.options["rate"] / len(runtimes)} if self.options.get("rate") else {}
        return [replace(task, options=self.options | shared) for task in super().split(runtimes)]

    def open_index(self) -> SparseIndex:
        """Connect, in whichever process runs the task. The cluster is not changed yet."""
        cluster, runtime = Cluster(connect(**self.connection)), on_first_device(self.runtime)
        opening = OpenOptions(self.field.name, None, runtime, self.is_field_named)
        field_encoder = FieldEncoder.stored(self.field, None, runtime)
        return SparseIndex(cluster, new_snapshot(cluster, self.name, field_encoder, opening))

    def open_source(self) -> SparseIndex | None:
        """The index that `--from` names, if any."""
        cluster = Cluster(connect(**self.connection))
        return self.source and SparseIndex(cluster, open_source(cluster, *self.source))


@dataclass(frozen=True, kw_only=True)
class BackfillTask(_Writing):
    """`splade-os backfill`."""

    def run(self, report: Report) -> None:
        self.open_index().backfill(source=self.open_source(), slice=self.part, report=report, **self.options)


@dataclass(frozen=True, kw_only=True)
class IndexTask(_Writing):
    """`splade-os index`."""

    reader: RecordReader

    @property
    def can_split(self) -> bool:
        return self.reader.can_be_read_again

    def run(self, report: Report) -> None:
        self.open_index().add(self.reader, source=self.open_source(), slice=self.part, report=report, **self.options)


@dataclass(frozen=True, kw_only=True)
class EncodeTask(Task):
    """`splade-os encode`. `label` tells the files of its parts apart."""

    reader: RecordReader
    id_field: str | None
    origin: Origin
    output: Path
    label: str = ""

    @property
    def can_split(self) -> bool:
        return self.reader.can_be_read_again and not is_stream(self.output)

    def split(self, runtimes: list[dict[str, Any]]) -> list[Self]:
        tasks = enumerate(super().split(runtimes), 1)
        return [replace(task, output=self.output.absolute(), label=f"{at}-of-{len(runtimes)}") for at, task in tasks]

    def run(self, report: Report) -> None:
        encoder = SpladeEncoder.from_config(self.origin.config, **self.runtime)
        with resumable.writing(self.output, self.label) as blocks:
            documents = documents_of(self.reader, self.id_field, self.part, report)
            write_vectors(documents, encoder, self.origin, blocks, report)

    def finish(self, parts: list[Self]) -> None:
        resumable.publish(self.output, [task.label for task in parts])


def on_first_device(runtime: dict[str, Any]) -> Runtime:
    """For the work that is done once, before a job is divided among the devices that `runtime` lists."""
    listed = Runtime(**runtime)
    return replace(listed, device=listed.device and listed.device.split(",")[0])
