"""Writing the caller's own documents, encoding only text that the index does not have yet."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import msgspec

from splade_os.cluster.bulk.batch import Change, Write, fetch
from splade_os.cluster.responses import Source, StoredDocument
from splade_os.encoding.token_ids import KeyReader
from splade_os.errors import InputError, ModelError
from splade_os.formats.documents import Document, Record, text_of, to_json
from splade_os.formats.intake import documents_of
from splade_os.formats.outcomes import Outcome, Status
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.schema import VectorField, source_bytes
from splade_os.index.write.context import WriteContext
from splade_os.index.write.rewrites import RewritableIndex, check_rewritable
from splade_os.index.write.vector_files import read_origin
from splade_os.streams import chunks
from splade_os.vectors import Pruning, Vector, validate

_HIGHEST_PLAIN_WEIGHT = 10
_LOOKUP_DOCUMENTS = 200
_LOOKUP_BYTES = 2 * 2**20
_decode_source = msgspec.json.Decoder(Source).decode


@dataclass(slots=True)
class _Incoming:
    document: Document
    source: Source
    text: str
    ready_vector: Vector | None
    size: int
    text_to_encode: str
    expect_new: bool


@dataclass(frozen=True)
class IngestOptions:
    """How records are to be understood."""

    id_field: str | None = None
    scale: float | None = None
    vector_keys: str | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and not 0 < self.scale < float("inf"):
            raise InputError(f"The scale must be above 0, not {self.scale}.")


class Ingest:
    def __init__(self, context: WriteContext, index: IndexMapping, field_encoder: FieldEncoder, reading: IngestOptions):
        self._context = context
        self._index = index
        self._field_encoder = field_encoder
        self._field = field = field_encoder.field
        self._other_fields = [other for other in index.meta.fields.values() if other.name != field.name]
        self._reading = reading
        self._keys = KeyReader(field_encoder.tokenizer, reading.vector_keys)
        self._prune = Pruning.parse(field.config.prune) if field.config.prune else None
        self._accepted_origin: Any = None
        self._started_empty = context.cluster.count(context.index) == 0

    def run(self, records: Iterable[Record]) -> None:
        documents = documents_of(records, self._reading.id_field, self._context.slice, self._context.report)
        with self._context.writer() as writer:
            for incoming, vector in self._field_encoder.stream(self._looked_up(self._parsed(documents))):
                writer.submit(self._change(incoming, vector))

    def _parsed(self, documents: Iterable[Document]) -> Iterator[_Incoming]:
        for document in documents:
            try:
                incoming = self._parse(document)
            except InputError as error:
                self._context.report.add(Outcome("failed", document.record, str(error)))
                continue
            self._check_origin(document.encoding)
            yield incoming

    def _parse(self, document: Document) -> _Incoming:
        if "id" in self._index.fields and "id" in document.record and document.fields:
            document.fields.setdefault("id", document.record["id"])
        if not isinstance(document.fields.get(self._field.name, {}), dict):
            raise InputError(f"The record has a field {self._field.name!r} of its own. Choose another --field.")
        content, vector = to_json(document.fields), self._ready_vector(document)
        source = _decode_source(content)
        text = text_of(document.fields, self._field.text_fields)
        has_vector = vector is not None or self._field.state(source, text) == "current"
        size = len(content) + 16 * len(vector or ())
        return _Incoming(document, source, text, vector, size, "" if has_vector else text, self._started_empty)

    def _ready_vector(self, document: Document) -> Vector | None:
        if document.vector is None:
            return None
        if document.encoding is not None:
            return validate(document.vector, self._reading.scale or 1)
        if self._reading.scale is None and document.vector and _is_quantised(document.vector):
            raise ModelError(
                "These vectors have large whole-number weights, so they were scaled. Give --scale (Anserini's is 100)."
            )
        vector = validate(self._keys.by_token(document.vector), self._reading.scale or 1)
        return self._prune(vector) if self._prune else vector

    def _check_origin(self, stored: Any) -> None:
        if stored is not None and stored != self._accepted_origin:
            origin = read_origin(stored)
            theirs = VectorField(self._field.name, origin.text_fields, origin.config)
            self._field.require_same_vectors(theirs, self._context.index)
            self._accepted_origin = stored

    def _looked_up(self, documents: Iterable[_Incoming]) -> Iterator[_Incoming]:
        """Borrow the stored vector wherever the text is the same."""
        for chunk in chunks(documents, _LOOKUP_DOCUMENTS, _LOOKUP_BYTES, lambda incoming: incoming.size):
            asked = [incoming for incoming in chunk if incoming.text_to_encode]
            addresses = [incoming.document for incoming in asked]
            found = self._context.cluster.retrying(
                partial(fetch, self._context.cluster, self._context.index, addresses)
            )
            for incoming, stored in zip(asked, found, strict=True):
                incoming.expect_new = stored is None
                if stored and self._field.state(stored.source, incoming.text) == "current":
                    incoming.source |= self._field.entries_in(stored.source)
                    incoming.text_to_encode = ""
            yield from chunk

    def _change(self, incoming: _Incoming, encoded: Vector) -> Change:
        document, source, field = incoming.document, incoming.source, self._field
        vector = encoded if incoming.text_to_encode else incoming.ready_vector
        if vector or (vector is not None and incoming.text):
            source |= field.entries(incoming.text, vector)
        elif field.state(source, incoming.text) == "stale":
            source = field.without(source)
        plan = partial(self._replace, source) if document.fields else partial(self._merge, source, vector or {})
        size = sum(map(len, source.values()))
        return Change(
            self._context.index, document.id, document.routing, size, document.record, plan, incoming.expect_new
        )

    def _replace(self, source: Source, stored: StoredDocument | None) -> Write | Status:
        if stored is None:
            return Write(source_bytes(source))
        for other in self._other_fields:
            if other.state(stored.source, other.text(source)) == "current":
                source = source | other.entries_in(stored.source)
        return "unchanged" if _same(source, stored.source) else Write(source_bytes(source), replaces=stored)

    def _merge(self, source: Source, vector: Vector, stored: StoredDocument | None) -> Write | Status:
        """A record with nothing but a vector leaves the document's other fields alone."""
        if stored is None:
            return Write(source_bytes(source), only_if_new=True)
        target = self._target
        merged = stored.source | self._field.entries(self._field.text(stored.source), vector)
        return "unchanged" if _same(merged, stored.source) else target.rewrite(stored, merged)

    @cached_property
    def _target(self) -> RewritableIndex:
        return check_rewritable(self._context.cluster, self._index, self._context.index, "keep")


def _is_quantised(vector: Mapping[Any, Any]) -> bool:
    return all(type(weight) is int for weight in vector.values()) and max(vector.values()) > _HIGHEST_PLAIN_WEIGHT


def _same(first: Source, second: Source) -> bool:
    return first.keys() == second.keys() and all(
        value == second[key] or _canonical(value) == _canonical(second[key]) for key, value in first.items()
    )


def _canonical(value: msgspec.Raw) -> str:
    return json.dumps(json.loads(bytes(value)), sort_keys=True)
