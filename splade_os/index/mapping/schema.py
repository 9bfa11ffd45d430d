"""What is stored: the mapping, the record in `_meta`, and the stamp beside each vector."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import msgspec

from splade_os.cluster.responses import Source
from splade_os.encoding.checkpoint.files import digest
from splade_os.encoding.config import EncoderConfig
from splade_os.errors import IndexStateError, InputError
from splade_os.formats.documents import ENCODING_KEY, to_json
from splade_os.formats.text_fields import WeightedText, field_weights, normalised_fields, weighted_text
from splade_os.index.mapping.top_terms import top_terms
from splade_os.index.search.plans import Plan
from splade_os.vectors import Vector, escape, unescape

# Format 2 adds weights to text fields. Whatever has none is still written as format 1, for older releases to read.
FORMAT = 2
META_KEY = "splade_os"
DEFAULT_FIELD = "splade"

# All-field queries pass over names that start with an underscore, so nothing of ours can match them.
LEXICAL_FIELD = "_bm25_text"

State = Literal["current", "stale", "missing", "no_text"]


class VectorField(msgspec.Struct, frozen=True, dict=True):
    """A vector field, and how its vectors are made."""

    name: str
    # Each text field's dotted path, with any weight: `title^3`.
    weighted_fields: list[str] = msgspec.field(name="text_fields")
    config: EncoderConfig = msgspec.field(name="recipe")

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "weighted_fields", normalised_fields(self.weighted_fields))

    @cached_property
    def text_weights(self) -> dict[str, float]:
        """The weight of each text field, by dotted path."""
        return field_weights(self.weighted_fields)

    @cached_property
    def text_fields(self) -> list[str]:
        """The dotted paths of the text fields."""
        return list(self.text_weights)

    @property
    def stamp_name(self) -> str:
        """The field beside the vector that holds its hash and its top terms."""
        return stamp_name(self.name)

    @cached_property
    def signature(self) -> str:
        """A digest of everything that shapes the field's vectors."""
        return digest([self.config.signature(), self.weighted_fields])[:8]

    def require_same_vectors(self, other: "VectorField", where: str) -> None:
        """Raise, naming each difference, unless `other` would make the same vectors.

        `where` names this field's place.
        """
        differences = self.config.differences(other.config)
        if self.weighted_fields != other.weighted_fields:
            differences.append(f"the text fields are {self.weighted_fields}, not {other.weighted_fields}")
        if differences:
            raise IndexStateError(
                f"The field {self.name!r} of {where} was encoded differently: {'; '.join(differences)}. "
                "Leave out the conflicting options, or put the new vectors in a new --field."
            )

    def hash(self, text: str) -> str:
        """What the stamp of a current vector of this text holds."""
        hashed = repr((str(text), text.parts)) if isinstance(text, WeightedText) else text
        text_hash = hashlib.blake2b(hashed.encode(errors="surrogatepass"), digest_size=10).hexdigest()
        return f"{self.signature}-{text_hash}"

    def text(self, source: Source) -> str:
        """The text that a document's vector is made from."""
        # The standard parser takes the lone surrogates that a cluster may hold.
        wanted = (key for key in source if any(f"{path}.".startswith(f"{key}.") for path in self.text_fields))
        return weighted_text({key: json.loads(bytes(source[key])) for key in wanted}, self.text_weights)

    def vector(self, source: Source) -> Vector | None:
        """A document's stored vector, or None."""
        features = msgspec.json.decode(source.get(self.name, b"null"))
        return None if features is None else unescape(features)

    def stamp(self, source: Source) -> dict[str, Any]:
        """A document's stamp, or an empty dict."""
        stamp = msgspec.json.decode(source.get(self.stamp_name, b"null"))
        return stamp if isinstance(stamp, dict) else {}

    def state(self, source: Source, text: str) -> State:
        """Whether a document with this text has a vector, and whether that is up to date."""
        stamp = self.stamp(source)
        if "hash" not in stamp or not (vector := bytes(source.get(self.name, b""))).startswith(b"{"):
            return "missing" if text else "no_text"
        # A partial update that carries a vector merges it with the old one.
        is_merged = text and len(msgspec.json.decode(vector, type=Source)) != stamp.get("term_count")
        return "current" if stamp["hash"] == self.hash(text) and not is_merged else "stale"

    def values(self, text: str, vector: Vector) -> dict[str, Any]:
        """What a document holds for this field."""
        features = escape(vector)
        return {self.name: features, self.stamp_name: {"hash": self.hash(text), **top_terms(text, features)}}

    def entries(self, text: str, vector: Vector) -> Source:
        """`values`, as JSON for a source."""
        return {key: msgspec.Raw(to_json(value)) for key, value in self.values(text, vector).items()}

    def without(self, source: Mapping[str, Any]) -> dict[str, Any]:
        """A source less this field's vector and stamp."""
        return {key: value for key, value in source.items() if key not in (self.name, self.stamp_name)}

    def entries_in(self, source: Source) -> Source:
        """This field's vector and stamp, taken from a source."""
        return {key: source[key].copy() for key in (self.name, self.stamp_name) if key in source}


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


class Meta(msgspec.Struct):
    """Our part of the mapping's `_meta`."""

    format: int = 1
    default: str | None = None
    fields: dict[str, VectorField] = {}
    # Tells a running backfill that a field was taken out, and not lost to another writer of `_meta`.
    removed: list[str] = []
    plans: list[Plan] = []
    scales: list[Scale] = []

    def to_store(self) -> "Meta":
        """With the lowest format that holds it."""
        return msgspec.structs.replace(
            self, format=format_for(each for field in self.fields.values() for each in field.weighted_fields)
        )


def format_for(weighted_fields: Iterable[str]) -> int:
    """The lowest format that holds these text fields."""
    return 2 if any(weight != 1 for each in weighted_fields for weight in field_weights([each]).values()) else 1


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


class Origin(msgspec.Struct):
    """How the vectors of a file were made. Every line has it, so files can be split and joined freely."""

    text_fields: list[str]
    config: EncoderConfig = msgspec.field(name="recipe")
    queries: bool = False
    format: int = 1

    def __post_init__(self) -> None:
        self.text_fields = normalised_fields(self.text_fields)
        self.format = format_for(self.text_fields)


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


def require_known_format(version: int, where: str) -> None:
    """Raise if `where` was written in a newer format than this release reads."""
    if version > FORMAT:
        raise IndexStateError(f"{where} was written by a newer splade-os (format {version}). Upgrade to read it.")


def stamp_name(field: str) -> str:
    """The field beside a vector that holds its hash and its top terms."""
    return f"_{field}"


def hidden_name(field: str) -> str:
    """The field's name on a server whose fieldless queries would match a vector. They pass over an underscore."""
    return f"_{field.removeprefix('_')}"


def terms_name(field: str) -> str:
    """The field under which Dashboards shows a vector's top terms."""
    return f"{field.removeprefix('_')}_terms"


def has_stamp(field: str) -> dict[str, Any]:
    """A query for documents with a vector: rank_features itself has no `exists`."""
    return {"exists": {"field": f"{stamp_name(field)}.hash"}}


def check_field_name(name: str) -> None:
    """Raise unless the name can be used for a vector field."""
    if not re.fullmatch(r"_?[A-Za-z][A-Za-z0-9_-]{0,99}", name):
        raise InputError(
            f"{name!r} cannot name a vector field. Start with a letter; then use letters, digits, _ and -."
        )


def vector_properties(field: str = DEFAULT_FIELD) -> dict[str, Any]:
    """The mapping of a vector field, its stamp and its terms."""
    terms = {"literal": {"type": "keyword"}, "expansions": {"type": "keyword"}, "term_count": {"type": "integer"}}
    # Dashboards hides names with an underscore. All-field queries look through an alias, and still pass it over.
    aliases = {name: {"type": "alias", "path": f"{stamp_name(field)}.{name}"} for name in terms}
    return {
        field: {"type": "rank_features"},
        stamp_name(field): {"dynamic": "false", "properties": {"hash": {"type": "keyword", "index": False}, **terms}},
        terms_name(field): {"properties": aliases},
    }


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
