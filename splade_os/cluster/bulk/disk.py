"""Stopping a job before it pushes a disk past the high watermark."""

import logging
import re
import threading
import time
from typing import Any

from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.errors import ClusterError

log = logging.getLogger(__name__)

_SETTING = "cluster.routing.allocation.disk"
_RECHECK_SECONDS = 15
# A write lands in the translog and in a segment, and a merge holds two copies for a while.
_BYTES_ON_DISK_PER_BYTE_SENT = 3


class DiskGuard:
    """Tracks the room left on the nodes that hold an index."""

    def __init__(self, cluster: Cluster, index: str):
        self._cluster = cluster
        self._index = index
        self._lock = threading.Lock()
        self._room: float = 0
        self._checked_at = -float("inf")
        self._warned = False

    def reserve(self, size: int) -> None:
        """Raise unless this many more bytes fit below the high watermark."""
        needed = size * _BYTES_ON_DISK_PER_BYTE_SENT
        with self._lock:
            if self._room <= needed or time.monotonic() - self._checked_at > _RECHECK_SECONDS:
                self._room, self._checked_at = self.room(), time.monotonic()
            if self._room <= needed:
                raise ClusterError(
                    f"A node that holds {self._index} is at its high disk watermark. Free or add disk space, "
                    "then run the command again: it goes on where it stopped."
                )
            self._room -= needed

    def room(self) -> float:
        """Bytes left below the watermark on the fullest node that holds a shard of the index."""
        try:
            settings = self._settings()
            if settings.get(f"{_SETTING}.threshold_enabled") == "false":
                return float("inf")
            nodes = self._cluster.request(
                "GET", path(self._index, "_search_shards"), params={"filter_path": "nodes.*.name"}
            )
            url = path("_nodes", ",".join(nodes.get("nodes", ["_all"])), "stats", "fs")
            stats = self._cluster.request("GET", url)["nodes"]
        except ClusterError as error:
            if error.transient or error.status is None:
                raise
            if not self._warned:
                log.warning("This user cannot see the cluster's disk usage, so the job cannot watch it.")
            self._warned = True
            return float("inf")
        disks = [disk for node in stats.values() for disk in node["fs"]["data"]]
        rooms = (disk["available_in_bytes"] - _kept_free(settings, disk["total_in_bytes"]) for disk in disks)
        return min(rooms, default=float("inf"))

    def _settings(self) -> dict[str, Any]:
        layers = self._cluster.request(
            "GET", "/_cluster/settings", params={"include_defaults": "true", "flat_settings": "true"}
        )
        return {**layers.get("defaults", {}), **layers.get("persistent", {}), **layers.get("transient", {})}


def _kept_free(settings: dict[str, Any], total: int) -> float:
    """The watermark is a percentage, a ratio or free bytes. Elasticsearch caps the first two."""
    watermark = settings.get(f"{_SETTING}.watermark.high", "90%")
    if (free := _bytes(watermark)) is not None:
        return free
    used = float(watermark[:-1]) / 100 if watermark.endswith("%") else float(watermark)
    cap = _bytes(settings.get(f"{_SETTING}.watermark.high.max_headroom", ""))
    return min(total * (1 - used), float("inf") if cap is None else cap)


def _bytes(text: str) -> float | None:
    match = re.fullmatch(r"([\d.]+) *([kmgtp]b?|b)", text.lower())
    return float(match[1]) * 1024 ** "bkmgtp".index(match[2][0]) if match else None
