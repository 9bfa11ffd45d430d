"""Remembering how far an index is known to be current, so that a follower need not read it all again."""

import logging
from typing import Any

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.scan import Scanner
from splade_os.encoding.checkpoint.files import digest
from splade_os.errors import SpladeError
from splade_os.formats.slices import Slice
from splade_os.index.mapping import catalog, schema
from splade_os.index.mapping.catalog import IndexDetails, IndexMapping
from splade_os.index.mapping.schema import Checkpoint, Meta
from splade_os.index.mapping.vector_field import VectorField

log = logging.getLogger(__name__)

# Each checkpoint is a change of the mapping, so one is stored only when it saves a tenth of the reading, or this much.
_FEWEST_WRITES, _MOST_WRITES = 50, 20_000
_MOST_STORED = 64


def find(index: IndexMapping, details: IndexDetails, field: VectorField, part: Slice) -> Checkpoint | None:
    """The furthest checkpoint that holds for this index, field and slice."""
    scopes = {_scope(details, part), _scope(details, Slice())}
    found = [each for each in index.meta.checkpoints if each.field == field.label and each.scope in scopes]
    return max(found, key=lambda each: each.writes, default=None)


def of_scan(scanner: Scanner, details: IndexDetails, field: VectorField, part: Slice, has_failures: bool) -> Checkpoint:
    """How far a scanner has come."""
    return Checkpoint(field.label, _scope(details, part), scanner.committed(), has_failures)


def save(cluster: Cluster, index: IndexMapping, new: Checkpoint) -> None:
    """Store a checkpoint, if it is well past the stored one or clears its failures. It never fails the job."""
    same = (each for each in index.meta.checkpoints if (each.purpose, each.histories) == (new.purpose, new.histories))
    before = sum(each.writes for each in same if new.has_failures or not each.has_failures)
    if new.writes - before < min(_MOST_WRITES, max(_FEWEST_WRITES, new.writes // 10)):
        return

    def store(meta: Meta) -> None:
        if new.field.partition(":")[0] in meta.fields:
            meta.checkpoints = sorted(
                [*(each for each in meta.checkpoints if each.purpose != new.purpose), new], key=lambda each: each.writes
            )[-_MOST_STORED:]

    try:
        catalog.update_meta(cluster, index.name, store)
    except SpladeError as error:
        log.debug("No checkpoint was stored. %s", error)


def lacking_vectors(field: VectorField) -> dict[str, Any]:
    """A query for the documents that have some text field but no vector."""
    has_text = [{"exists": {"field": path}} for path in field.text_fields]
    return {"bool": {"must_not": schema.has_stamp(field.name), "should": has_text, "minimum_should_match": 1}}


def _scope(details: IndexDetails, part: Slice) -> str:
    """A copy of the mapping in another index must not bring its checkpoints along."""
    return digest([details.uuid, details.alias_filters, repr(part)])[:12]
