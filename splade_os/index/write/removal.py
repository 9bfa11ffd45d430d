"""Taking a field's vectors out again, and choosing which field serves."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from splade_os.cluster.bulk.batch import Change, Write
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import StoredDocument
from splade_os.errors import IndexStateError
from splade_os.formats.outcomes import Status
from splade_os.index.mapping import catalog
from splade_os.index.mapping import snapshot as snapshots
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.mapping.schema import Meta
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.write.context import WriteContext
from splade_os.index.write.guards.rewrites import Rewriter
from splade_os.index.write.rounds import ScanRounds, address_of, rewrite_of

log = logging.getLogger(__name__)

# One period, and time for the requests under way.
_REREADS_TO_WAIT = 1.4
_SETTLE_SECONDS = 0.3


def make_default(cluster: Cluster, indexes: list[IndexMapping], field: VectorField) -> None:
    """Record the field, and make it the default of each index."""

    def serve(meta: Meta) -> None:
        # Each index keeps its own text fields.
        meta.fields[field.name] = replace(meta.fields.get(field.name, field), config=field.config)
        meta.default = field.name

    _change_for_good(cluster, indexes, serve)


def remove_vectors(context: WriteContext, field: str | None) -> None:
    """Strike the field from `_meta`, then take its vectors and stamp out of every document."""
    indexes = catalog.read_indexes(context.cluster, context.index)
    field = _field_to_remove(indexes, context.index, field)
    indexes = [index for index in indexes if field in index.vector_fields]
    keys = {key for index in indexes for key in index.keys_of(field)}

    def plan(rewriter: Rewriter, stored: StoredDocument | None) -> Write | Status:
        if stored is None:
            return "skipped"
        kept = {key: value for key, value in stored.source.items() if key not in keys}
        return "unchanged" if len(kept) == len(stored.source) else rewriter.rewrite(stored, kept)

    def changes(rewriter: Rewriter, documents: Iterator[StoredDocument]) -> Iterator[Change]:
        for stored in documents:
            if any(key in stored.source for key in keys):
                yield rewrite_of(address_of(stored), stored.size, partial(plan, rewriter))
            else:
                rounds.count_unchanged()

    with ScanRounds(context) as rounds:
        rewriters = rounds.check(indexes)
        # First, so that searches get an error and not ever fewer hits, and a running backfill ends.
        _change_for_good(context.cluster, indexes, partial(_forget, field))
        log.info("Waiting a few seconds, for open searchers and running backfills to notice.")
        time.sleep(_REREADS_TO_WAIT * snapshots.REREAD_SECONDS)
        rounds.until_quiet(lambda: rounds.round(rewriters, changes))


def _change_for_good(cluster: Cluster, indexes: list[IndexMapping], change: Callable[[Meta], None]) -> None:
    """A mapping has no conditional write. A searcher that was storing a hybrid scale may write the old `_meta` back."""
    for pause in (0, _SETTLE_SECONDS):
        time.sleep(pause)
        for index in indexes:
            catalog.update_meta(cluster, index.name, change)


def _field_to_remove(indexes: list[IndexMapping], name: str, requested: str | None) -> str:
    ours = sorted({key for index in indexes for key in index.vector_fields})
    field = catalog.stored_name(indexes, requested) if requested else ours[0] if len(ours) == 1 else None
    if field is None or field not in ours:
        raise IndexStateError(
            f"Name the field to remove with --field. The vector fields of {name}: {', '.join(ours) or 'none'}."
        )
    for index in indexes:
        if index.meta.default == field and (others := sorted(index.meta.fields.keys() - {field})):
            raise IndexStateError(
                f"{field!r} serves the searches of {name}. Run `splade-os switch {name} {others[0]}` first."
            )
    return field


def _forget(field: str, meta: Meta) -> None:
    meta.fields.pop(field, None)
    meta.plans = [plan for plan in meta.plans if plan.field != field]
    meta.scales = [scale for scale in meta.scales if scale.field.partition(":")[0] != field]
    meta.checkpoints = [each for each in meta.checkpoints if each.field.partition(":")[0] != field]
    meta.removed = sorted({*meta.removed, field})
    if meta.default == field:
        meta.default = None
