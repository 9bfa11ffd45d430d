"""The index that a job writes to, and no other that takes its name.

A bulk request creates a missing index, and cannot name an index by UUID. So the job writes through a
hidden alias with `require_alias`. The alias vanishes with its index, and every later write is refused.
"""

import logging
import threading
import time
from contextlib import suppress
from types import TracebackType
from typing import Any

from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.errors import ClusterError, IndexGoneError

log = logging.getLogger(__name__)

_ITEM_FIELDS = "items.*.status,items.*.error,items.*._version"
_SHARD_WAIT = "10s"
_RECHECK_SECONDS = 1.0
REPLACED = (
    "{} is no longer the index that this job started on, so the job stopped. "
    "Run the command again to work on the new one."
)


class Destination:
    """One concrete index. Leaving the `with` block removes the alias and checks the index a last time.

    Where no alias can be used, the index is checked before every request instead.

    Args:
        cluster: The cluster that holds the index.
        index: Its concrete name.
        uuid: Its UUID when the job began.
        name: The name that the job was given, if that must keep meaning this index alone.
        routing: The routing of documents that have none of their own.
        has_pipeline: Whether the owner's ingest pipeline runs on the writes. It could read or change the index name.
        hides_vectors: Whether reads leave dense vectors out unless asked, as from Elasticsearch 9.2.
    """

    def __init__(
        self,
        cluster: Cluster,
        index: str,
        uuid: str,
        *,
        name: str | None = None,
        routing: str | None = None,
        has_pipeline: bool = False,
        hides_vectors: bool = False,
    ):
        self.cluster = cluster
        self.name = name or index
        self.routing = routing
        self.has_pipeline = has_pipeline
        self.hides_vectors = hides_vectors
        # A vector that arrives without its mapping becomes one field for each token.
        self.vector_field: str | None = None
        self.may_add_alias = not has_pipeline
        self._index = index
        self._uuid = uuid
        # It starts as the index does, so that a role's index pattern covers it.
        self._alias = f"{index[:50]}-splade-os-{uuid.lower()}"
        self._was_added = self._has_alias = False
        self._checked_at = -float("inf")
        self._lock = threading.Lock()

    def __enter__(self) -> Destination:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.release()
        if error is None or (isinstance(error, ClusterError) and error.kind == "index_not_found_exception"):
            self.cluster.retrying(self.check)

    def bulk(self, body: bytes) -> list[dict[str, Any]]:
        """Send one bulk request, once, and return the result of each item."""
        with self._lock:
            if self.may_add_alias and not self._has_alias:
                self._add_alias()
            if not self._has_alias or time.monotonic() - self._checked_at > _RECHECK_SECONDS:
                self.check()
            name, params = (self._alias, {"require_alias": "true"}) if self._has_alias else (self.name, {})
        url = path(name, "_bulk")
        items = self.cluster.send(
            "POST", url, body, params={"filter_path": _ITEM_FIELDS, "timeout": _SHARD_WAIT} | params
        )["items"]
        results = [result for item in items for result in item.values()]
        if params and any(self._is_alias_lost(result) for result in results):
            # Another job has ended and removed it, or the index is gone. The next attempt tells which.
            self._has_alias = False
            raise ClusterError(f"The alias {self._alias} was removed while this job wrote through it.", transient=True)
        return results

    def check(self) -> None:
        """Raise `IndexGoneError` unless the name still means the same index, with the vector field mapped."""
        wanted = "*.settings.index.uuid"
        if self.vector_field:
            wanted += f",*.mappings.properties.{self.vector_field.replace('.', '.properties.')}.type"
        try:
            found = self.cluster.send("GET", path(self.name), params={"filter_path": wanted})
        except ClusterError as error:
            if error.kind != "index_not_found_exception":
                raise
            raise IndexGoneError(f"The index {self.name} was deleted while this job ran, so the job stopped.") from None
        if [each["settings"]["index"]["uuid"] for each in found.values()] != [self._uuid]:
            raise IndexGoneError(REPLACED.format(self.name))
        if self.vector_field and "rank_features" not in str(found[self._index].get("mappings")):
            raise IndexGoneError(
                f"{self._index} was restored to a time before it had {self.vector_field!r}. Run the command again."
            )
        self._checked_at = time.monotonic()

    def release(self) -> None:
        """Remove the alias. All jobs on an index use the same one, so this also tidies up after a killed job."""
        if self._was_added:
            self._was_added = self._has_alias = False
            with suppress(ClusterError):
                self._change_aliases({"remove": {"index": self._index, "alias": self._alias}})

    def _add_alias(self) -> None:
        self.check()
        self._was_added = True
        try:
            self._change_aliases({"add": {"index": self._index, "alias": self._alias, "is_hidden": True}})
        except ClusterError as error:
            if error.transient:
                raise
            log.debug("Writing to %s without an alias. %s", self._index, error)
            self.may_add_alias = self._was_added = False
            return
        # The index may have been replaced just before the alias was added.
        self.check()
        self._has_alias = True

    def _change_aliases(self, action: dict[str, Any]) -> None:
        self.cluster.send("POST", "/_aliases", {"actions": [action]})

    def _is_alias_lost(self, result: dict[str, Any]) -> bool:
        error = result.get("error", {})
        if "no write index" in error.get("reason", ""):
            # A copy of the index has brought a copy of the alias.
            self.may_add_alias = False
            return True
        return error.get("type") == "index_not_found_exception" or (
            # The security plugin finds no index that the user may write to behind a name that is gone.
            result["status"] == 403 and self._alias in error.get("reason", "")
        )
