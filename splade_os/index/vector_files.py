"""Records with their vectors, as `encode` writes them and `index` reads them."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from splade_os.encoding.encoder import SpladeEncoder
from splade_os.encoding.recipe import Recipe
from splade_os.errors import InputError
from splade_os.formats.documents import ENCODING_KEY, Document, Record, text_of, to_document, to_json
from splade_os.formats.outcomes import Outcome, Report
from splade_os.index.schema import FORMAT, require_known_format
from splade_os.streams import chunks
from splade_os.vectors import Vector


class Origin(msgspec.Struct):
    """How a line's vector was made. Every line has it, so files can be split and joined freely."""

    text_fields: list[str]
    recipe: Recipe
    queries: bool = False
    format: int = FORMAT


def read_origin(stored: Any) -> Origin:
    try:
        require_known_format(stored["format"], "This vector file")
        origin = msgspec.convert(stored, Origin)
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"A record's {ENCODING_KEY} is damaged ({error}). Encode the file again.") from error
    if origin.queries:
        raise InputError("These are query vectors. Encode the documents without --queries.")
    return origin


def encoded_lines(
    records: Iterable[Record], encoder: SpladeEncoder, origin: Origin, id_field: str | None, report: Report
) -> Iterator[bytes]:
    label = msgspec.Raw(to_json(origin))
    documents = _with_text(records, origin, id_field, report)
    for (document, _), vector in (_as_queries if origin.queries else _as_documents)(encoder, documents):
        # A field that is named id leaves the document's own id under _id.
        ids = {"_id" if "id" in document.fields else "id": document.id}
        routing = {"_routing": document.routing} if document.routing else {}
        yield to_json({**ids, "vector": vector, **document.fields, **routing, ENCODING_KEY: label}) + b"\n"
        report.add(Outcome("written"))


_WithText = tuple[Document, str]


def _with_text(records: Iterable[Record], origin: Origin, id_field: str | None, report: Report) -> Iterator[_WithText]:
    for record in records:
        try:
            document = to_document(record, id_field)
            if "vector" in document.fields:
                raise InputError("The record has a field named vector, which would be overwritten. Rename it.")
            yield document, text_of(document.fields, origin.text_fields)
        except InputError as error:
            report.add(Outcome("failed", record, str(error)))


def _as_documents(encoder: SpladeEncoder, items: Iterable[_WithText]) -> Iterator[tuple[_WithText, Vector]]:
    return encoder.stream_documents(items, lambda item: item[1])


def _as_queries(encoder: SpladeEncoder, items: Iterable[_WithText]) -> Iterator[tuple[_WithText, Vector]]:
    for chunk in chunks(items, 1024):
        yield from zip(chunk, encoder.encode_queries(text for _, text in chunk), strict=True)
