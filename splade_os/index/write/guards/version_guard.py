"""Rewrites that lose to any other write and leave `_version` alone.

`if_seq_no` makes a write lose to any other, however late it arrives, but raises `_version`. That would make
the cluster refuse the next write of an owner who sends versions. A bulk action cannot carry both a sequence
number and a version, so the version travels inside the document, and an ingest pipeline moves it out.
No server promises that this works, so each job tests it first.
"""

import json
from contextlib import suppress
from typing import Any

import msgspec

from splade_os.cluster.bulk.batch import Write, action_line
from splade_os.cluster.bulk.destination import Destination
from splade_os.cluster.calls import path
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.failures import from_response
from splade_os.cluster.responses import Source, StoredDocument
from splade_os.errors import ClusterError, IndexStateError, InputError
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.mapping.schema import source_bytes
from splade_os.index.write.guards.decimals import survives_a_pipeline, without_exact_numbers

# The name of a metadata field: no owner's document has it, and one that missed the pipeline is rejected.
_CARRIER = "_ignored"
# A pipeline takes these for its own, and drops them from the document.
_PIPELINE_KEYS = {"_version_type", "_if_seq_no", "_if_primary_term", "_dynamic_templates"}

KEEP_VERSION = "splade-os-keep-version"
KEEP_DECIMALS = "splade-os-keep-version-and-decimals"
_SET_VERSION = [
    {"set": {"field": "_version_type", "value": "external_gte"}},
    {"convert": {"field": f"{_CARRIER}.version", "type": "long", "target_field": "_version"}},
]
_RESTORE_DECIMALS = {
    "script": {
        "source": f"for (number in ctx.{_CARRIER}.numbers) {{ List path = number[0]; def parent = ctx; "
        "for (int i = 0; i < path.size() - 1; i++) { parent = parent[path[i]]; } "
        "parent[path[path.size() - 1]] = new BigDecimal(number[1]); }"
    }
}
_REMOVE_CARRIER = {"remove": {"field": _CARRIER}}
PIPELINES: dict[str, dict[str, Any]] = {
    KEEP_VERSION: {
        "description": "Lets splade-os add a vector to a document without changing its _version.",
        "processors": [*_SET_VERSION, _REMOVE_CARRIER],
    },
    KEEP_DECIMALS: {
        "description": "Lets splade-os add a vector to a document without changing its _version or its decimals.",
        "processors": [*_SET_VERSION, _RESTORE_DECIMALS, _REMOVE_CARRIER],
    },
}


class VersionGuard:
    """Builds the rewrites of one job. With `dry_run` it tests what it can and installs nothing."""

    def __init__(self, cluster: Cluster, dry_run: bool = False):
        self._cluster = cluster
        self._dry_run = dry_run
        self._problems: dict[str, str | None] = {}
        self._is_proven = self._would_install = False

    def check(self, index: IndexMapping, destination: Destination, stored: StoredDocument | None = None) -> None:
        """Install the pipeline, and prove on one of the index's documents that both guards hold."""
        if self._is_proven:
            return
        problem = self._problem(KEEP_VERSION)
        if not problem and (stored := stored or self._any_document(index.name)):
            with suppress(InputError):  # this document is of no use for the test, so the next one is tried
                problem = self._refuses_stale_writes(index, destination, stored)
        if problem:
            raise IndexStateError(
                f"Nothing was written to {index.name}. Keeping each document's _version needs the ingest pipeline "
                f"{KEEP_VERSION}, but {problem} {_choices(KEEP_VERSION)}"
            )

    def write(self, index: IndexMapping, stored: StoredDocument, source: Source, version: int) -> Write:
        """Replace `stored` with `source` at this version. Raises `InputError` if that would change a value."""
        if taken := source.keys() & _PIPELINE_KEYS or ("_type" in source and self._drops_type() and {"_type"}):
            raise InputError(
                f"An ingest pipeline would drop the field {min(taken)!r}. Rename it, or use --versioning internal."
            )
        if survives_a_pipeline(source, index, index.our_fields):
            carrier = msgspec.Raw(b'{"version":%d}' % version)
            return Write(source_bytes(source | {_CARRIER: carrier}), stored, KEEP_VERSION, version)
        if problem := self._problem(KEEP_DECIMALS):
            raise InputError(
                f"Keeping this document's decimals as they are needs the ingest pipeline {KEEP_DECIMALS}, "
                f"but {problem} {_choices(KEEP_DECIMALS)}"
            )
        document, numbers = without_exact_numbers(source, index)
        carried = json.dumps({_CARRIER: {"version": version, "numbers": numbers}}).encode()
        return Write(document[:-1] + b"," + carried[1:], stored, KEEP_DECIMALS, version)

    def _drops_type(self) -> bool:
        server = self._cluster.server
        return not server or server.product == "Elasticsearch" or not server.is_at_least(2)

    def _problem(self, pipeline: str) -> str | None:
        """Why the pipeline cannot be had. It is installed if it is missing or does not work."""
        if pipeline not in self._problems:
            try:
                works = self._install(pipeline)
                self._problems[pipeline] = None if works else "on this server it does not work as it should."
            except ClusterError as error:
                if error.transient:
                    raise
                self._problems[pipeline] = f"it cannot be installed. {error}"
        return self._problems[pipeline]

    def _install(self, pipeline: str) -> bool:
        works = self._simulate(pipeline)
        if works:
            return True
        try:
            # The cluster checks the permission first, and then refuses a pipeline with no processors.
            definition = {} if self._dry_run else PIPELINES[pipeline]
            self._cluster.request("PUT", path("_ingest", "pipeline", pipeline), definition)
        except ClusterError as error:
            if works is None and error.status == 403:
                # This user may neither see nor change pipelines. The test writes will show whether it is there.
                return True
            if not (self._dry_run and error.status == 400):
                raise
            self._would_install = True
        return self._simulate(pipeline, inline=self._dry_run) is not False

    def _simulate(self, pipeline: str, inline: bool = False) -> bool | None:
        """Whether the pipeline sets the version and keeps the values. None if this user may not find out."""
        source: dict[str, Any] = {"text": "\u00e9", "values": [None, 0.5, 2**63 - 1]}
        body: dict[str, Any] = {"docs": [{"_source": source | {_CARRIER: {"version": 7, "numbers": []}}}]}
        if inline:
            body["pipeline"] = PIPELINES[pipeline]
        try:
            url = path("_ingest", "pipeline", *[] if inline else [pipeline], "_simulate")
            result = (self._cluster.request("POST", url, body)["docs"][0] or {}).get("doc", {})
        except ClusterError as error:
            if error.transient or (inline and error.status != 403):
                raise
            return None if error.status == 403 else False
        outcome = str(result.get("_version")), result.get("_version_type"), result.get("_source")
        return outcome == ("7", "external_gte", source)

    def _any_document(self, index: str) -> StoredDocument | None:
        body = {"size": 1, "version": True, "seq_no_primary_term": True, "track_total_hits": False}
        return next(iter(self._cluster.search(index, body).docs), None)

    def _refuses_stale_writes(
        self, index: IndexMapping, destination: Destination, stored: StoredDocument
    ) -> str | None:
        """Send the document as it is, once with an old version and once with another sequence number."""
        moved_on = msgspec.structs.replace(stored, seq_no=stored.seq_no + 2**40)
        writes = [
            self.write(index, stored, stored.source, stored.version - 1),
            self.write(index, moved_on, stored.source, stored.version),
        ]
        body = b"".join(b"%s\n%s\n" % (action_line(stored.id, stored.routing, each), each.source) for each in writes)

        def refusals() -> list[ClusterError | None]:
            errors = [
                from_response(item["status"], item["error"]) if "error" in item else None
                for item in destination.bulk(body)
            ]
            if fatal := next((each for each in errors if each and (each.transient or each.status in (403, 429))), None):
                raise fatal
            return errors

        try:
            errors = self._cluster.retrying(refusals)
        except ClusterError as refused:
            if refused.status == 413:
                raise InputError("The document is too large to test with.") from refused
            raise
        for error in errors:
            if error is None:
                return "this server let a stale write through it."
            if error.status == 409 or (self._would_install and "pipeline with id" in str(error)):
                continue
            if "parsing" in error.kind and _CARRIER not in str(error):
                raise InputError(str(error))
            return f"it did not run. {error}"
        self._is_proven = True
        return None


def _choices(pipeline: str) -> str:
    file = f"pipelines/{pipeline.removeprefix('splade-os-')}.json"
    return (
        f"Either have an administrator install {file} under that name, on a cluster with an ingest node; "
        "or, if no writer sends versions of its own, pass --versioning internal."
    )
