"""What is stored: the mapping, the record in `_meta`, and the record in a vector file."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec

from splade_os.cluster.responses import Source
from splade_os.cluster.scan import ShardCheckpoint
from splade_os.encoding.config import EncoderConfig
from splade_os.errors import IndexStateError, InputError
from splade_os.formats.documents import ENCODING_KEY, Record, to_json
from splade_os.formats.text.passages import PassageSettings
from splade_os.index.mapping.names import DEFAULT_FIELD, LEXICAL_FIELD, passages_name, stamp_name, terms_name
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.search.plans import Plan
from splade_os.pruning import Thresholds

# Format 2 adds weighted text fields, passages, HTML and pruning by frequency. What has none is written as format 1.
FORMAT = 2
META_KEY = "splade_os"
PASSAGE_PLACE = {"field": "keyword", "start": "integer", "end": "integer", "positions": "keyword"}


class Scale(msgspec.Struct, frozen=True):
    """What brings a lexical query's scores to SPLADE's scale, as measured on an index of this many `documents`."""

    # The vector field's name and signature.
    field: str
    query_mode: str
    # The shape of the team's own lexical query, or empty for the built-in one.
    lexical: str
    factor: float
    documents: int

    @property
    def purpose(self) -> tuple[str, str, str]:
        """What it was measured for."""
        return self.field, self.query_mode, self.lexical


class Checkpoint(msgspec.Struct, frozen=True):
    """How far the shards of one index have been given current vectors."""

    # The vector field's name and signature.
    field: str
    # A digest of the index's UUID, its alias's filter and the job's slice.
    scope: str
    shards: list[ShardCheckpoint]
    # Some document on the way could not be written.
    has_failures: bool = False

    @property
    def purpose(self) -> tuple[str, str]:
        """What it holds for. A new checkpoint replaces one of the same purpose."""
        return self.field, self.scope

    @property
    def histories(self) -> set[str]:
        """They change when the index is restored from a snapshot."""
        return {history for _, _, history in self.shards}

    @property
    def writes(self) -> int:
        """How many writes it passes over."""
        return sum(seq_no + 1 for _, seq_no, _ in self.shards)


class Meta(msgspec.Struct):
    """Our part of the mapping's `_meta`."""

    format: int = 1
    default: str | None = None
    fields: dict[str, VectorField] = {}
    # Tells a running backfill that a field was taken out, and not lost to another writer of `_meta`.
    removed: list[str] = []
    plans: list[Plan] = []
    scales: list[Scale] = []
    checkpoints: list[Checkpoint] = []

    def to_store(self) -> Meta:
        """With the lowest format that holds it."""
        return msgspec.structs.replace(self, format=max((field.format for field in self.fields.values()), default=1))


def read_meta(mapping: dict[str, Any], index: str) -> Meta:
    """Our part of an index's `_meta`. Raises if it is damaged or of a newer format."""
    stored = mapping.get("_meta", {}).get(META_KEY, {})
    try:
        require_known_format(stored.get("format", 1), index)
        return msgspec.convert(stored, Meta)
    except (AttributeError, TypeError, msgspec.ValidationError) as error:
        raise IndexStateError(
            f"_meta.{META_KEY} of {index} is damaged ({error}). Remove that key, then run backfill with the "
            "original options: it restores the record without encoding again."
        ) from error


class Origin(msgspec.Struct, omit_defaults=True):
    """How the vectors of a file were made. Every line has it, so files can be split and joined freely."""

    text_fields: list[str]
    config: EncoderConfig = msgspec.field(name="recipe")
    queries: bool
    format: int
    passages: PassageSettings | None = None
    html: list[str] = []

    @classmethod
    def of(cls, field: VectorField, queries: bool = False) -> Origin:
        """The origin of vectors that are made as those of this field are."""
        return cls(field.weighted_fields, field.config, queries, field.format, field.passages, field.html)

    def without_table(self) -> Origin:
        """With only the digest of any thresholds, which are far larger than a vector."""
        table = self.config.thresholds
        config = msgspec.structs.replace(self.config, thresholds=table and Thresholds(table.digest))
        return msgspec.structs.replace(self, config=config)

    def field(self, name: str = DEFAULT_FIELD) -> VectorField:
        """A vector field of this name that holds such vectors."""
        return VectorField(name, self.text_fields, self.config, self.passages, self.html)


def read_origin(stored: Any) -> Origin:
    """The origin that a line of a vector file records. Raises unless it is that of document vectors."""
    try:
        require_known_format(stored["format"], "This vector file")
        origin = msgspec.convert(stored, Origin)
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"A record's {ENCODING_KEY} is damaged ({error}). Encode the file again.") from error
    if origin.queries:
        raise InputError("These are query vectors. Encode the documents without --queries.")
    return origin


def origin_of(records: Sequence[Record]) -> Origin | None:
    """The origin of the first records of a vector file, with any table of thresholds that one of them has."""
    origins = (read_origin(record[ENCODING_KEY]) for record in records if ENCODING_KEY in record)
    if (first := next(origins, None)) is None or first.config.thresholds is None:
        return first
    whole = (each for each in chain([first], origins) if each.without_table() == first.without_table() != each)
    return next(whole, first)


def require_known_format(version: int, where: str) -> None:
    """Raise if `where` was written in a newer format than this release reads."""
    if version > FORMAT:
        raise IndexStateError(f"{where} was written by a newer splade-os (format {version}). Upgrade to read it.")


def has_stamp(field: str) -> dict[str, Any]:
    """A query for documents with a vector: rank_features itself has no `exists`."""
    return {"exists": {"field": f"{stamp_name(field)}.hash"}}


def vector_properties(field: str = DEFAULT_FIELD, has_passages: bool = False) -> dict[str, Any]:
    """The mapping of a vector field, its stamp, its terms and any passages."""
    terms = {"literal": {"type": "keyword"}, "expansions": {"type": "keyword"}, "term_count": {"type": "integer"}}
    # Dashboards hides names with an underscore. All-field queries look through an alias, and still pass it over.
    aliases = {name: {"type": "alias", "path": f"{stamp_name(field)}.{name}"} for name in terms}
    # Doc values let a hit say where its passages are, which spares the cluster parsing its source.
    places = {name: {"type": kind, "index": False} for name, kind in PASSAGE_PLACE.items()}
    passage = {"vector": {"type": "rank_features"}, "is_passage": {"type": "boolean", "doc_values": False}, **places}
    return {
        field: {"type": "rank_features"},
        stamp_name(field): {"dynamic": "false", "properties": {"hash": {"type": "keyword", "index": False}, **terms}},
        terms_name(field): {"properties": aliases},
    } | ({passages_name(field): {"type": "nested", "dynamic": "false", "properties": passage}} if has_passages else {})


def properties_of(field: VectorField) -> dict[str, Any]:
    """`vector_properties` for this field."""
    return vector_properties(field.name, bool(field.passages))


def text_properties(text_fields: Sequence[str]) -> dict[str, Any]:
    """Several text fields are also copied into one, as BM25 ranks a document best as a whole."""
    text = {"type": "text", "analyzer": "english"}
    if len(text_fields) == 1:
        return {text_fields[0]: text}
    return {name: {**text, "copy_to": [LEXICAL_FIELD]} for name in text_fields} | {LEXICAL_FIELD: text}


def mapped_fields(mapping: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each field's dotted path and definition."""
    for name, definition in mapping.get("properties", {}).items():
        yield f"{prefix}{name}", definition
        yield from mapped_fields(definition, f"{prefix}{name}.")


def source_bytes(source: Source) -> bytes:
    """On one line, as bulk requests need. In JSON a line break can only stand between values."""
    return to_json(source).replace(b"\n", b" ")
