"""Writing the caller's own documents, encoding only text that the index does not have yet."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec

from splade_os.cluster.bulk.batch import Change, Write, fetch
from splade_os.cluster.bulk.destination import REPLACED
from splade_os.cluster.responses import Source, StoredDocument
from splade_os.encoding.token_ids import KeyReader
from splade_os.errors import IndexGoneError, InputError, ModelError
from splade_os.formats.documents import PASSAGES_KEY, Document, Record, to_json
from splade_os.formats.intake import documents_of
from splade_os.formats.outcomes import Outcome, Status
from splade_os.index.mapping import catalog
from splade_os.index.mapping import snapshot as snapshots
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.names import stamp_name
from splade_os.index.mapping.schema import read_origin, source_bytes
from splade_os.index.mapping.setup import installation
from splade_os.index.mapping.setup.inheritance import inherit
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.mapping.vector_field import Encoded, StoredPassage, VectorField, vectors_in
from splade_os.index.write.context import WriteContext
from splade_os.index.write.reuse import LOOKUP_BYTES, LOOKUP_DOCUMENTS, Wanted
from splade_os.index.write.targets import Target, place_in_stream, write_index
from splade_os.pruning import pruned
from splade_os.streams import chunks
from splade_os.vectors import Vector, validate

_HIGHEST_PLAIN_WEIGHT = 10
_ROLLOVER_SECONDS = 0.5
_decode_source = msgspec.json.Decoder(Source).decode


@dataclass(slots=True)
class _Incoming:
    document: Document
    source: Source
    text: str
    ready: Encoded | None
    size: int
    text_to_encode: str
    expect_new: bool
    known_vectors: dict[str, Vector]
    # It was created without its vector, as a data stream needs.
    is_placed: bool = False


_Ready = tuple[_Incoming, Encoded]


@dataclass(frozen=True)
class IngestOptions:
    """How records are to be understood."""

    id_field: str | None = None
    scale: float | None = None
    vector_keys: str | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and not 0 < self.scale < float("inf"):
            raise InputError(f"The scale must be above 0, not {self.scale}.")

    def key_reader(self, field_encoder: FieldEncoder) -> KeyReader:
        """What turns the keys of one job's vectors into tokens."""
        return KeyReader(field_encoder.tokenizer, self.vector_keys)

    def read_vector(self, keys: KeyReader, vector: Mapping[Any, Any]) -> Vector:
        """Another tool's vector, by token and at the model's own scale."""
        by_token = keys.by_token(vector)
        if self.scale is None and by_token and _is_quantised(by_token):
            raise ModelError(
                "These vectors have large whole-number weights, so they were scaled. Give --scale (Anserini's is 100)."
            )
        return validate(by_token, self.scale or 1)


class Ingest:
    """Writes records to the index that takes the writes of the snapshot's name, and maps the field there first.

    `on_mapped` is given the snapshot after each such mapping.
    """

    def __init__(
        self,
        context: WriteContext,
        snapshot: FieldSnapshot,
        options: IngestOptions,
        on_mapped: Callable[[FieldSnapshot], None],
    ):
        self._context = context
        self._snapshot = snapshot
        self._field = field = snapshot.field
        self._options = options
        self._on_mapped = on_mapped
        self._keys = options.key_reader(snapshot.field_encoder)
        self._rules = field.config.rules
        self._accepted_origin: Any = None
        self._write_index = write_index(context.cluster, context.index)
        self._aim_at(self._write_index.name)
        self._started_empty = context.cluster.count(context.index) == 0

    def run(self, records: Iterable[Record]) -> None:
        """Encode and write the records. Each gets one outcome in the job's report."""
        documents = documents_of(records, self._options.id_field, self._context.slice, self._context.report)
        pending = self._snapshot.field_encoder.stream(
            self._looked_up(self._parsed(documents)), self._context.report.activity
        )
        placed = self._in_data_stream(pending) if self._write_index.is_data_stream else self._in_write_index(pending)
        for name, group in groupby(placed, itemgetter(0)):
            if name != self._target.index.name:
                self._aim_at(name)
            with self._target.destination as destination, self._context.writer(destination) as writer:
                for _, incoming, encoded in group:
                    if time.monotonic() - self._checked_at > snapshots.REREAD_SECONDS:
                        self._check_meta()
                    writer.submit(self._change(incoming, encoded))
            self._check_meta()

    def _in_write_index(self, pending: Iterable[_Ready]) -> Iterator[tuple[str, _Incoming, Encoded]]:
        name, asked_at = self._write_index.name, time.monotonic()
        for incoming, encoded in pending:
            if self._write_index.rolls_over and time.monotonic() - asked_at > _ROLLOVER_SECONDS:
                name, asked_at = write_index(self._context.cluster, self._context.index).name, time.monotonic()
            yield name, incoming, encoded

    def _in_data_stream(self, pending: Iterable[_Ready]) -> Iterator[tuple[str, _Incoming, Encoded]]:
        context = self._context
        for chunk in chunks(pending, LOOKUP_DOCUMENTS, LOOKUP_BYTES, lambda ready: ready[0].size):
            bare = [(each.document, source_bytes(self._field.without(each.source))) for each, _ in chunk]
            for (incoming, encoded), place in zip(
                chunk, place_in_stream(context.cluster, context.index, bare), strict=True
            ):
                incoming.expect_new, incoming.is_placed = False, place.is_new
                if place.problem:
                    context.report.add(Outcome("failed", incoming.document.record, place.problem))
                else:
                    yield place.backing_index, incoming, encoded

    def _aim_at(self, name: str) -> None:
        cluster = self._context.cluster
        indexes = catalog.read_indexes(cluster, self._context.index)
        if not (others := {index.name for index in indexes}) >= {name}:
            raise IndexGoneError(REPLACED.format(self._context.index))
        self._snapshot = installation.install_in(cluster, self._snapshot, indexes, others - {name})
        if source := self._context.source:
            inherit(cluster, self._snapshot, source.snapshot)
            self._snapshot = replace(self._snapshot, indexes=catalog.read_indexes(cluster, self._context.index))
        self._on_mapped(self._snapshot)
        (index,) = (index for index in self._snapshot.indexes if index.name == name)
        self._target = Target(self._context, index, self._field.scored_name, self._write_index.rolls_over)
        self._checked_at, self._looked_for = time.monotonic(), set[str]()

    def _check_meta(self) -> None:
        """Stop if the field was removed. Record it again if a job that began at the same moment overwrote `_meta`."""
        cluster, target = self._context.cluster, self._target
        cluster.retrying(target.destination.check)
        indexes = catalog.read_indexes(cluster, target.index.name)
        snapshot = replace(self._snapshot, name=target.index.name)
        (target.index,) = installation.install_in(cluster, snapshot, indexes).indexes
        self._checked_at, self._looked_for = time.monotonic(), set()

    def _parsed(self, documents: Iterable[Document]) -> Iterator[_Incoming]:
        for document in documents:
            self._check_origin(document.encoding)
            try:
                incoming = self._parse(document)
            except InputError as error:
                self._context.report.add(Outcome("failed", document.record, str(error)))
                continue
            yield incoming

    def _parse(self, document: Document) -> _Incoming:
        if "id" in self._target.index.fields and "id" in document.record and document.fields:
            document.fields.setdefault("id", document.record["id"])
        if not isinstance(document.fields.get(self._field.name, {}), dict):
            raise InputError(f"The record has a field {self._field.name!r} of its own. Choose another --field.")
        content, ready = to_json(document.fields), self._ready(document)
        source = _decode_source(content)
        text = self._field.text_of_record(document.fields)
        to_encode = "" if ready is not None or self._field.state(source, text) == "current" else text
        size = len(content) + 16 * sum(map(len, vectors_in(ready)))
        known = self._field.known_vectors(source) if to_encode else {}
        return _Incoming(document, source, text, ready, size, to_encode, self._started_empty, known)

    def _ready(self, document: Document) -> Encoded | None:
        if document.vector is None:
            return None
        if self._field.passages:
            return _ready_passages(document)
        if document.encoding is not None:
            return validate(document.vector, self._options.scale or 1)
        return pruned(self._options.read_vector(self._keys, document.vector), self._rules)

    def _check_origin(self, stored: Any) -> None:
        if stored is not None and stored != self._accepted_origin:
            origin = read_origin(stored)
            theirs = origin.field(self._field.name)
            self._field.require_same_vectors(theirs, self._context.index)
            self._accepted_origin = stored

    def _looked_up(self, documents: Iterable[_Incoming]) -> Iterator[_Incoming]:
        """Borrow the stored vector wherever the text is the same."""
        for chunk in chunks(documents, LOOKUP_DOCUMENTS, LOOKUP_BYTES, lambda incoming: incoming.size):
            wanted = [incoming for incoming in chunk if incoming.text_to_encode]
            addresses = [incoming.document for incoming in wanted]
            found = self._context.cluster.retrying(partial(fetch, self._target.destination, addresses))
            for incoming, stored in zip(wanted, found, strict=True):
                incoming.expect_new = stored is None
                if stored and self._field.state(stored.source, incoming.text) == "current":
                    incoming.source |= self._field.entries_in(stored.source)
                    incoming.text_to_encode = ""
                elif stored:
                    incoming.known_vectors |= self._field.known_vectors(stored.source)
            if source := self._context.source:
                asked = [Wanted(each.document.id, each.document.routing, each.text_to_encode) for each in wanted]
                for incoming, known in zip(wanted, source.known_vectors(self._field, asked), strict=True):
                    incoming.known_vectors |= known
            yield from chunk

    def _change(self, incoming: _Incoming, encoded: Encoded) -> Change:
        document, source, field = incoming.document, incoming.source, self._field
        vector = encoded if incoming.text_to_encode else incoming.ready
        if vector or (vector is not None and incoming.text):
            source |= field.entries(incoming.text, vector)
        elif field.state(source, incoming.text) == "stale":
            source = field.without(source)
        plan = partial(self._replace, source) if document.fields else partial(self._merge, source, vector or {})
        size = sum(map(len, source.values()))
        return Change(
            document.id,
            document.routing,
            size,
            document.record,
            plan,
            incoming.expect_new,
            maybe_written=incoming.is_placed,
        )

    def _replace(self, source: Source, stored: StoredDocument | None) -> Write | Status:
        if stored is None:
            return Write(source_bytes(source))
        for other in self._other_fields(stored):
            if other.state(stored.source, other.text(source)) == "current":
                source = source | other.entries_in(stored.source)
        return "unchanged" if _same(source, stored.source) else Write(source_bytes(source), stored)

    def _other_fields(self, stored: StoredDocument) -> list[VectorField]:
        """The document's other vector fields. One may have been added since this job began."""
        names = {key for key in stored.source if stamp_name(key) in stored.source} - {self._field.name}
        if unknown := names - self._target.index.meta.fields.keys() - self._looked_for:
            (self._target.index,) = catalog.read_indexes(self._context.cluster, self._target.index.name)
            self._looked_for |= unknown
        return [field for name, field in self._target.index.meta.fields.items() if name in names]

    def _merge(self, source: Source, vector: Encoded, stored: StoredDocument | None) -> Write | Status:
        """A record with nothing but a vector leaves the document's other fields alone."""
        if stored is None:
            return Write(source_bytes(source))
        merged = stored.source | self._field.entries(self._field.text(stored.source), vector)
        return "unchanged" if _same(merged, stored.source) else self._target.rewriter.rewrite(stored, merged)


def _ready_passages(document: Document) -> Encoded:
    if document.passages is None and document.vector:
        raise InputError(
            "The field has a vector for each passage, but the record brings one for its whole text. Leave its "
            "vector out, or write to a new --field."
        )
    try:
        passages = msgspec.convert(document.passages or [], list[StoredPassage])
    except msgspec.ValidationError as error:
        raise InputError(f"The record's {PASSAGES_KEY} are damaged ({error}). Encode it again.") from error
    return [msgspec.structs.replace(passage, vector=validate(passage.vector)) for passage in passages] or {}


def _is_quantised(vector: Mapping[Any, Any]) -> bool:
    return all(type(weight) is int for weight in vector.values()) and max(vector.values()) > _HIGHEST_PLAIN_WEIGHT


def _same(first: Source, second: Source) -> bool:
    return first.keys() == second.keys() and all(
        value == second[key] or _canonical(value) == _canonical(second[key]) for key, value in first.items()
    )


def _canonical(value: msgspec.Raw) -> str:
    return json.dumps(json.loads(bytes(value)), sort_keys=True)
