"""Records with their vectors, as `encode` writes them and `index` reads them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from splade_os.encoding.encoder import SpladeEncoder
from splade_os.errors import InputError
from splade_os.formats.documents import ENCODING_KEY, Document, to_json
from splade_os.formats.outcomes import Outcome, Report
from splade_os.formats.output.resumable import Blocks
from splade_os.formats.text_fields import field_weights, weighted_text
from splade_os.index.mapping.schema import Origin
from splade_os.streams import chunks
from splade_os.vectors import Vector

_BLOCK_LINES, _BLOCK_BYTES = 128, 2**21


def write_vectors(
    documents: Iterable[Document], encoder: SpladeEncoder, origin: Origin, blocks: Blocks, report: Report
) -> None:
    """What an interrupted run wrote for the same records is kept, and counted as unchanged."""
    lines: list[bytes] = []
    pending = _not_written(_with_text(documents, origin, report), blocks, report)
    for item, vector in (_as_queries if origin.queries else _as_documents)(encoder, pending):
        lines.append(item.start + b',"vector":' + to_json(vector) + b"," + item.rest)
        if item.ends_block:
            blocks.write(item.ends_block, b"".join(lines))
            report.add_all("written", len(lines))
            lines.clear()


@dataclass(slots=True)
class _Line:
    text: str
    # The JSON before the vector, and after it.
    start: bytes
    rest: bytes
    ends_block: str = ""


def _with_text(documents: Iterable[Document], origin: Origin, report: Report) -> Iterator[_Line]:
    label, weights = msgspec.Raw(to_json(origin)), field_weights(origin.text_fields)
    for document in documents:
        try:
            if "vector" in document.fields:
                raise InputError("The record has a field named vector, which would be overwritten. Rename it.")
            # A field that is named id leaves the document's own id under _id.
            start = to_json({"_id" if "id" in document.fields else "id": document.id})[:-1]
            routing = {"_routing": document.routing} if document.routing else {}
            rest = to_json({**document.fields, **routing, ENCODING_KEY: label})[1:] + b"\n"
            yield _Line(weighted_text(document.fields, weights), start, rest)
        except InputError as error:
            report.add(Outcome("failed", document.record, str(error)))


def _not_written(lines: Iterable[_Line], blocks: Blocks, report: Report) -> Iterator[_Line]:
    for block in chunks(lines, _BLOCK_LINES, _BLOCK_BYTES, lambda line: len(line.rest)):
        digest = hashlib.sha256(b"".join(line.start + line.rest for line in block)).hexdigest()
        if blocks.has(digest):
            report.add_all("unchanged", len(block))
        else:
            block[-1].ends_block = digest
            yield from block


def _as_documents(encoder: SpladeEncoder, lines: Iterable[_Line]) -> Iterator[tuple[_Line, Vector]]:
    return encoder.stream_documents(lines, lambda line: line.text, lambda line: len(line.rest))


def _as_queries(encoder: SpladeEncoder, lines: Iterable[_Line]) -> Iterator[tuple[_Line, Vector]]:
    for chunk in chunks(lines, 1024):
        yield from zip(chunk, encoder.encode_queries(line.text for line in chunk), strict=True)
