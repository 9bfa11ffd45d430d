"""What every job that writes vectors shares."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from splade_os.cluster.bulk.destination import Destination
from splade_os.cluster.bulk.disk import DiskGuard
from splade_os.cluster.bulk.writer import BulkWriter, Throttle
from splade_os.cluster.cluster import Cluster
from splade_os.errors import InputError
from splade_os.formats.outcomes import Report
from splade_os.formats.slices import Slice
from splade_os.index.mapping.catalog import IndexDetails, IndexMapping
from splade_os.index.write.guards.rewrites import Rewriter, Versioning, check_rewritable
from splade_os.index.write.guards.version_guard import VersionGuard
from splade_os.index.write.reuse import VectorSource


@dataclass
class WriteContext:
    """The options, report and guards of one job. `index` is the name that the job was given."""

    cluster: Cluster
    index: str
    report: Report
    throttle: Throttle
    slice: Slice = dataclasses.field(default_factory=Slice)
    versioning: Versioning = "keep"
    dry_run: bool = False
    # Where vectors are taken from before any is encoded.
    source: VectorSource | None = None

    def __post_init__(self) -> None:
        if self.versioning not in ("keep", "internal"):
            raise InputError(f"versioning must be keep or internal, not {self.versioning!r}.")
        self.disk = DiskGuard(self.cluster, self.index)
        self._guard = VersionGuard(self.cluster, self.dry_run)

    def writer(
        self, destination: Destination, will_resume: Callable[[BaseException], bool] = lambda _: False
    ) -> BulkWriter:
        """A bulk writer that reports to this job. The parameters are those of `BulkWriter`."""
        return BulkWriter(destination, self.report, self.throttle, self.disk.reserve, will_resume)

    def rewriter(self, index: IndexMapping, details: IndexDetails, destination: Destination) -> Rewriter:
        """Raises unless the documents of the index can be rewritten safely."""
        check_rewritable(self.cluster, index, details)
        # A data stream takes no external versions, from its owner or from us.
        guard = self._guard if self.versioning == "keep" and not details.is_in_data_stream else None
        return Rewriter(index, details, destination, guard)
