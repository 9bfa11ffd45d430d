"""Adding vectors to the documents that an index already has, while their owner keeps writing."""

import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from splade_os.cluster.bulk.batch import Change, Write
from splade_os.cluster.responses import Source, StoredDocument
from splade_os.errors import InputError, UnmappedVectorsError
from splade_os.formats.outcomes import Outcome, Status
from splade_os.index.mapping import catalog
from splade_os.index.mapping.setup import choices, installation, thresholds
from splade_os.index.mapping.setup.inheritance import inherit
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.mapping.unmapped import require_no_unmapped_vectors
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.write import checkpoints
from splade_os.index.write.context import WriteContext
from splade_os.index.write.guards.preflight import check_can_map
from splade_os.index.write.guards.rewrites import Rewriter
from splade_os.index.write.reuse import LOOKUP_BYTES, LOOKUP_DOCUMENTS, Wanted
from splade_os.index.write.rounds import ScanRounds, address_of, rewrite_of
from splade_os.streams import chunks
from splade_os.vectors import Vector

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


@dataclass(slots=True)
class _Outdated:
    address: dict[str, Any]
    seq_no: int
    text_to_encode: str
    size: int
    known_vectors: dict[str, Vector]


class Backfill:
    """Gives every document a current vector. `rounds` says which documents, and whether this is a follower."""

    def __init__(self, context: WriteContext, snapshot: FieldSnapshot, rounds: ScanRounds):
        self._context = context
        self._snapshot = snapshot
        self._rounds = rounds
        self._follows_default = self._resumed_past_failures = False

    def check(self) -> FieldSnapshot:
        """Raise unless the backfill can start, and return the field as it would be. The index is not changed."""
        cluster = self._context.cluster
        indexes = catalog.read_indexes(cluster, self._context.index)
        catalog.stored_field(indexes, self._snapshot.field.name)
        rewriters = self._with_mapped_vectors(self._rounds.check(indexes), is_first=True)
        installation.check_text_fields(cluster, self._snapshot, indexes)
        self._snapshot = installation.decided(cluster, self._snapshot)
        measure = partial(thresholds.of_index, cluster, self._context.index, self._snapshot.field_encoder)
        self._snapshot = installation.with_thresholds(cluster, self._snapshot, measure)
        installation.check(cluster, self._snapshot, [rewriter.index for rewriter in rewriters])
        for rewriter in rewriters:
            check_can_map(cluster, rewriter, self._snapshot.field)
        return self._snapshot

    def install(self) -> FieldSnapshot:
        """Add the field to the mappings."""
        self._prepare()
        if self._context.source:
            inherit(self._context.cluster, self._snapshot, self._context.source.snapshot)
            self._prepare()
        return self._snapshot

    def run(self, is_whole: bool) -> FieldSnapshot:
        """Scan until a round finds nothing to do. `is_whole` says that the scan leaves no document out."""
        self._rounds.until_quiet(self._round)
        if is_whole:
            self._save_checkpoints()
        return self._snapshot

    def follow(self, stop: threading.Event, calibrate: Callable[[FieldSnapshot], None], is_whole: bool) -> None:
        """Scan until `stop` is set. If no field was named, move to the index's default field when that changes.

        `calibrate` is called after the first round, and again each time the number of writes has doubled. If the scan
        `is_whole`, it starts from any checkpoint and stores its own.
        """
        snapshot = self._snapshot
        default = catalog.default_field_name(snapshot.indexes, snapshot.field.name)
        self._follows_default = not snapshot.opening.is_field_named and snapshot.field.name == default
        next_calibration = 0
        while not stop.is_set():
            submitted = 0
            with self._rounds.riding_out_outages():
                submitted = self._round(resumes=is_whole)
                if is_whole:
                    self._save_checkpoints()
                if self._context.report.written >= next_calibration:
                    next_calibration = 2 * self._context.report.written + 1
                    calibrate(self._snapshot)
            if not submitted:
                stop.wait(_POLL_SECONDS)

    def _round(self, resumes: bool = False) -> int:
        rewriters = self._prepare()
        for scanner, index, details in self._rounds.scanners() if resumes else ():
            field = self._snapshot.field
            if not scanner.has_begun and (found := checkpoints.find(index, details, field, self._context.slice)):
                scanner.resume(found.shards, checkpoints.lacking_vectors(field))
                self._resumed_past_failures |= found.has_failures
        return self._rounds.round(rewriters, self._changes)

    def _save_checkpoints(self) -> None:
        context, field = self._context, self._snapshot.field
        has_failures = self._resumed_past_failures or context.report.failed > 0
        for scanner, index, details in self._rounds.scanners():
            reached = checkpoints.of_scan(scanner, details, field, context.slice, has_failures)
            checkpoints.save(context.cluster, index, reached)

    def _with_mapped_vectors(self, rewriters: list[Rewriter], is_first: bool = False) -> list[Rewriter]:
        """A follower outlives an alias that was moved to such an index, as that may be undone."""
        field, usable = self._snapshot.field, []
        for rewriter in rewriters:
            try:
                require_no_unmapped_vectors(self._context.cluster, rewriter.index, field.name, bool(field.passages))
                usable.append(rewriter)
            except UnmappedVectorsError as error:
                if is_first and len(rewriters) == 1:
                    raise
                self._rounds.pass_over(rewriter.index.name, error)
        return usable

    def _prepare(self) -> list[Rewriter]:
        """Every index is checked before any is mapped, and mapped before it is written to."""
        indexes = catalog.read_indexes(self._context.cluster, self._context.index)
        rewriters = self._rounds.check(indexes)
        if self._follows_default:
            self._move_to_default(indexes)
        rewriters = self._with_mapped_vectors(rewriters)
        catalog.stored_field(indexes, self._snapshot.field.name)
        passed_over = {index.name for index in indexes} - {rewriter.index.name for rewriter in rewriters}
        self._snapshot = installation.install_in(self._context.cluster, self._snapshot, indexes, passed_over)
        for rewriter in rewriters:
            rewriter.destination.vector_field = self._snapshot.field.scored_name
        return rewriters

    def _move_to_default(self, indexes: list[catalog.IndexMapping]) -> None:
        before = self._snapshot
        after = replace(before, opening=replace(before.opening, field=None)).updated(indexes)
        if (after.field.name, after.field.signature) != (before.field.name, before.field.signature):
            log.info("The default field of %s is now %r. Filling that from now on.", after.name, after.field.name)
            # The source holds vectors of the field that is left.
            self._snapshot, self._context.source = after, None
            self._rounds.start_over()

    def _changes(self, rewriter: Rewriter, documents: Iterator[StoredDocument]) -> Iterator[Change]:
        documents = self._deciding(documents)
        field = self._snapshot.field
        pending = self._with_reused(field, self._outdated(field, documents))
        for outdated, encoded in self._snapshot.field_encoder.stream(pending, self._context.report.activity):
            # A round can take days, in which the field may be switched or removed, or the index made unsafe.
            if self._rounds.is_check_due:
                self._prepare()
            text = outdated.text_to_encode
            entries = field.entries(text, encoded) if text else {}
            plan = partial(_plan, rewriter, field, text, entries, outdated.seq_no if self._rounds.delay else None)
            yield rewrite_of(outdated.address, outdated.size + sum(map(len, entries.values())), plan)

    def _deciding(self, documents: Iterator[StoredDocument]) -> Iterator[StoredDocument]:
        """An index that had no text when the job began is judged by the first documents that have some."""
        while (field := self._snapshot.field).is_open:
            first = next(chunks(documents, choices.SAMPLE_DOCUMENTS, choices.SAMPLE_BYTES, lambda it: it.size), [])
            if not first:
                break
            records = [field.text_holders(stored.source) for stored in first]
            self._snapshot = installation.decided(self._context.cluster, self._snapshot, records)
            measure = partial(thresholds.of_records, self._snapshot.field_encoder, records)
            self._snapshot = installation.with_thresholds(self._context.cluster, self._snapshot, measure)
            if not self._snapshot.field.is_open:
                self._prepare()
                return chain(first, documents)
            # None has text that the model knows, so there is nothing to write.
            for outdated in self._outdated(field, iter(first)):
                self._context.report.add(Outcome("skipped", outdated.address))
        return documents

    def _with_reused(self, field: VectorField, outdated: Iterator[_Outdated]) -> Iterator[_Outdated]:
        if (source := self._context.source) is None:
            yield from outdated
            return
        for chunk in chunks(outdated, LOOKUP_DOCUMENTS, LOOKUP_BYTES, lambda each: each.size):
            wanted = [Wanted(each.address["_id"], each.address.get("_routing"), each.text_to_encode) for each in chunk]
            for each, known in zip(chunk, source.known_vectors(field, wanted), strict=True):
                each.known_vectors |= known
            yield from chunk

    def _outdated(self, field: VectorField, documents: Iterator[StoredDocument]) -> Iterator[_Outdated]:
        for stored in documents:
            try:
                text = field.text(stored.source)
            except InputError as error:
                self._context.report.add(Outcome("failed", address_of(stored), str(error)))
                continue
            if field.state(stored.source, text) in ("stale", "missing"):
                yield _Outdated(
                    address_of(stored), stored.seq_no, text, stored.size, field.known_vectors(stored.source)
                )
            else:
                self._rounds.count_unchanged()


def _plan(
    rewriter: Rewriter,
    field: VectorField,
    text: str,
    entries: Source,
    seq_no: int | None,
    stored: StoredDocument | None,
) -> Write | Status:
    """With a `seq_no`, a document that has been written since is left for a later round, whatever its text."""
    if stored is None or field.hash(field.text(stored.source)) != field.hash(text):
        return "skipped"
    if field.state(stored.source, text) in ("current", "no_text"):
        return "unchanged"
    if seq_no not in (None, stored.seq_no):
        return "skipped"
    if not bytes(stored.source.get(field.name, b"null")).startswith((b"{", b"null")):
        raise InputError(f"The document has a value of its own in {field.name!r}. Choose another --field.")
    if (
        field.nested_path in stored.source
        and field.stamp_name not in stored.source
        and not field.encoded(stored.source)
    ):
        raise InputError(f"The document has a value of its own in {field.nested_path!r}. Choose another --field.")
    return rewriter.rewrite(stored, field.without(stored.source) | entries)
