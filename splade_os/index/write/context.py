"""What every job that writes vectors shares."""

import dataclasses
from dataclasses import dataclass

from splade_os.cluster.bulk.disk import DiskGuard
from splade_os.cluster.bulk.writer import BulkWriter, Throttle
from splade_os.cluster.cluster import Cluster
from splade_os.formats.outcomes import Report
from splade_os.formats.slices import Slice


@dataclass
class WriteContext:
    cluster: Cluster
    index: str
    report: Report
    throttle: Throttle
    slice: Slice = dataclasses.field(default_factory=Slice)

    def __post_init__(self) -> None:
        self.disk = DiskGuard(self.cluster, self.index)

    def writer(self) -> BulkWriter:
        return BulkWriter(self.cluster, self.report, self.throttle, self.disk.reserve)
