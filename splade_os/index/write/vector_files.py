"""Records with their vectors, as `encode` writes them and `index` reads them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from splade_os.encoding.encoder import SpladeEncoder
from splade_os.errors import InputError
from splade_os.formats.documents import ENCODING_KEY, PASSAGES_KEY, Document, to_json
from splade_os.formats.outcomes import Outcome, Report
from splade_os.formats.output.resumable import Blocks
from splade_os.index.mapping.field_encoder import FieldEncoder, PendingText
from splade_os.index.mapping.schema import Origin
from splade_os.index.mapping.vector_field import Encoded, summary_of
from splade_os.streams import chunks
from splade_os.vectors import Vector

_BLOCK_LINES, _BLOCK_BYTES = 128, 2**21


def write_vectors(
    documents: Iterable[Document], encoder: SpladeEncoder, origin: Origin, blocks: Blocks, report: Report
) -> None:
    """What an interrupted run wrote for the same records is kept, and counted as unchanged."""
    lines: list[bytes] = []
    pending = _not_written(_with_text(documents, origin, report), to_json(origin), blocks, report)
    labels = to_json(origin), to_json(origin.without_table())
    field_encoder = FieldEncoder(origin.field(), lambda: encoder)
    for item, encoded in (
        _as_queries(encoder, pending, report) if origin.queries else field_encoder.stream(pending, report.activity)
    ):
        # The first line of each block has any table of thresholds, so that most pieces of the file have it too.
        label = labels[bool(lines)]
        lines.append(
            item.start + b"," + to_json(vector_file_entries(encoded))[1:-1] + b"," + item.rest + label + b"}\n"
        )
        if item.ends_block:
            blocks.write(item.ends_block, b"".join(lines))
            report.add_all("written", len(lines))
            lines.clear()


def vector_file_entries(encoded: Encoded) -> dict[str, Any]:
    """What a record of a vector file holds of a document's vector or passages."""
    passages = {PASSAGES_KEY: msgspec.to_builtins(encoded)} if isinstance(encoded, list) else {}
    return {"vector": summary_of(encoded), **passages}


@dataclass(slots=True, kw_only=True)
class _Line(PendingText):
    # The JSON before the vector, and from there to the origin.
    start: bytes
    rest: bytes
    ends_block: str = ""


def _with_text(documents: Iterable[Document], origin: Origin, report: Report) -> Iterator[_Line]:
    field = origin.field()
    for document in documents:
        try:
            if taken := document.fields.keys() & {"vector", PASSAGES_KEY}:
                raise InputError(f"The record has a field named {min(taken)}, which would be overwritten. Rename it.")
            # A field that is named id leaves the document's own id under _id.
            start = to_json({"_id" if "id" in document.fields else "id": document.id})[:-1]
            routing = {"_routing": document.routing} if document.routing else {}
            rest = to_json({**document.fields, **routing, ENCODING_KEY: 0})[1:-2]
            yield _Line(field.text_of_record(document.fields), size=len(rest), start=start, rest=rest)
        except InputError as error:
            report.add(Outcome("failed", document.record, str(error)))


def _not_written(lines: Iterable[_Line], origin: bytes, blocks: Blocks, report: Report) -> Iterator[_Line]:
    for block in chunks(lines, _BLOCK_LINES, _BLOCK_BYTES, lambda line: len(line.rest)):
        digest = hashlib.sha256(origin + b"".join(line.start + line.rest for line in block)).hexdigest()
        if blocks.has(digest):
            report.add_all("unchanged", len(block))
        else:
            block[-1].ends_block = digest
            yield from block


def _as_queries(encoder: SpladeEncoder, lines: Iterable[_Line], report: Report) -> Iterator[tuple[_Line, Vector]]:
    for chunk in chunks(lines, 1024):
        report.activity.encoded += len(chunk)
        yield from zip(chunk, encoder.encode_queries(line.text_to_encode for line in chunk), strict=True)
