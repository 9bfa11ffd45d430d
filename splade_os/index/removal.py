"""Taking a field's vectors out again, and choosing which field serves."""

import logging
import time
from collections.abc import Iterator
from functools import partial

from splade_os.cluster.bulk import Change, Write
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import Stored
from splade_os.errors import IndexStateError
from splade_os.formats.outcomes import Status
from splade_os.index import catalog, schema, view
from splade_os.index.backfill import Sweep, address_of, rewrite_of
from splade_os.index.catalog import Concrete
from splade_os.index.job import Job
from splade_os.index.rewrites import Target, Versioning
from splade_os.index.schema import Description, Field

log = logging.getLogger(__name__)

# One period, and time for the requests under way.
_REREADS_TO_WAIT = 1.4


def make_default(cluster: Cluster, indexes: list[Concrete], field: Field) -> None:
    def serve(description: Description) -> None:
        description.default, description.fields[field.name] = field.name, field

    for index in indexes:
        catalog.update_description(cluster, index.name, serve)


def remove_vectors(job: Job, field: str | None, versioning: Versioning) -> None:
    indexes = catalog.read_indexes(job.cluster, job.index)
    field = _field_to_remove(indexes, job.index, field)
    indexes = [index for index in indexes if schema.is_ours(field, index.mapping)]
    sweep = Sweep(job, versioning, [])
    targets = sweep.check(indexes)

    # First, so that searches get an error and not ever fewer hits, and a running backfill ends.
    for index in indexes:
        catalog.update_description(job.cluster, index.name, partial(_forget, field))
    log.info("Waiting a few seconds, for open searchers and running backfills to notice.")
    time.sleep(_REREADS_TO_WAIT * view.REREAD_SECONDS)
    keys = (field, schema.stamp_name(field))

    def plan(target: Target, stored: Stored | None) -> Write | Status:
        if stored is None:
            return "skipped"
        kept = {key: value for key, value in stored.source.items() if key not in keys}
        return "unchanged" if len(kept) == len(stored.source) else target.rewrite(stored, kept)

    def changes(target: Target, documents: Iterator[Stored]) -> Iterator[Change]:
        for stored in documents:
            if any(key in stored.source for key in keys):
                yield rewrite_of(address_of(stored), stored.size, partial(plan, target))
            else:
                sweep.count_unchanged()

    sweep.until_quiet(lambda: sweep.round(targets, changes))
    job.cluster.refresh(job.index)


def _field_to_remove(indexes: list[Concrete], name: str, asked: str | None) -> str:
    ours = sorted(
        {key for index in indexes for key in index.fields if key[0] != "_" and schema.is_ours(key, index.mapping)}
    )
    field = asked or (ours[0] if len(ours) == 1 else None)
    if field is None or field not in ours:
        raise IndexStateError(
            f"Name the field to remove with --field. The vector fields of {name}: {', '.join(ours) or 'none'}."
        )
    for index in indexes:
        if index.description.default == field and (others := sorted(index.description.fields.keys() - {field})):
            raise IndexStateError(
                f"{field!r} serves the searches of {name}. Run `splade-os switch {name} {others[0]}` first."
            )
    return field


def _forget(field: str, description: Description) -> None:
    description.fields.pop(field, None)
    description.plans = [plan for plan in description.plans if plan.field != field]
    description.removed = sorted({*description.removed, field})
    if description.default == field:
        description.default = None
