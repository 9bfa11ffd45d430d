"""A vector field: how its vectors are made, and what a document holds for it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from splade_os.cluster.responses import Source
from splade_os.encoding.checkpoint.files import digest
from splade_os.encoding.config import EncoderConfig
from splade_os.errors import IndexStateError
from splade_os.formats.documents import Positions, Record, to_json
from splade_os.formats.text.fields import (
    TextValue,
    WeightedText,
    field_weights,
    joined,
    normalised_fields,
    text_values,
)
from splade_os.formats.text.passages import PassageSettings, PassageText, passages_of
from splade_os.index.mapping.names import passages_name, stamp_name
from splade_os.index.mapping.top_terms import top_terms
from splade_os.pruning import FREQUENT
from splade_os.vectors import Vector, escape, heaviest, unescape

State = Literal["current", "stale", "missing", "no_text"]
Choice = Literal["passages", "html"]

# Beside its passages, a document keeps this many of their heaviest terms as one vector.
_SUMMARY_TERMS = 300


class StoredPassage(msgspec.Struct, omit_defaults=True):
    """A passage in a document's source or in a vector file. `hash` is that of its text and context."""

    field: str
    start: int
    end: int
    hash: str
    vector: Vector
    # Its place in each list on the way to the field, joined with commas.
    positions: str = ""

    @classmethod
    def of(cls, passage: PassageText, hash: str, vector: Vector) -> StoredPassage:
        """A passage that was just cut, with its vector."""
        return cls(passage.field, passage.start, passage.end, hash, vector, ",".join(map(str, passage.positions)))


# A document's vector, or its passages.
Encoded = Vector | list[StoredPassage]


class _Stamp(msgspec.Struct):
    hash: Any = None
    term_count: Any = None


class _TextToCut(str):
    """A document's whole text, with the values that its passages are cut from."""

    values: list[TextValue]


class VectorField(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """A vector field, and how its vectors are made."""

    name: str
    # Each text field's dotted path, with any weight: `title^3`.
    weighted_fields: list[str] = msgspec.field(name="text_fields")
    config: EncoderConfig = msgspec.field(name="recipe")
    # None for one vector a document.
    passages: PassageSettings | None = None
    # The text fields that are read as HTML.
    html: list[str] = []
    # Which of those two the field's first documents are still to decide.
    undecided: list[Choice] = []
    # The multi-field, alias or `copy_to` target that the user named for a text field. BM25 searches that.
    searched_as: dict[str, str] = {}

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

    @property
    def nested_path(self) -> str:
        """The `nested` field that holds the passages, or an empty string."""
        return passages_name(self.name) if self.passages else ""

    @cached_property
    def keys(self) -> list[str]:
        """The fields of a document that hold the vector, its stamp and any passages."""
        return [self.name, self.stamp_name, *[self.nested_path] * bool(self.passages)]

    @property
    def scored_name(self) -> str:
        """The `rank_features` field that searches score."""
        return f"{self.nested_path}.vector" if self.passages else self.name

    @property
    def format(self) -> int:
        """The lowest format that holds this record."""
        is_plain = set(self.text_weights.values()) <= {1} and not (self.passages or self.html)
        is_plain &= FREQUENT not in (self.config.prune or "")
        return 1 if is_plain and self.config.has_usual_windows else 2

    @cached_property
    def signature(self) -> str:
        """A digest of everything that shapes the field's vectors."""
        reading = [msgspec.to_builtins(self.passages), self.html] if self.passages or self.html else []
        return digest([self.config.signature(), self.weighted_fields, *reading])[:8]

    @property
    def label(self) -> str:
        """Its name and signature, under which measurements of it are stored."""
        return f"{self.name}:{self.signature}"

    def settled_by(self, other: VectorField | None) -> VectorField:
        """With each choice that is open here taken from `other`, if it is made there."""
        if other is None:
            return self
        taken = {choice: getattr(other, choice) for choice in self.undecided if choice not in other.undecided}
        still_open, config = [each for each in self.undecided if each not in taken], self.config
        if config.lacks_thresholds and config.prune == other.config.prune:
            config = replace(config, thresholds=other.config.thresholds)
        return replace(self, **taken, config=config, undecided=still_open)

    @property
    def is_open(self) -> bool:
        """Whether something is still to be decided or measured before a vector can be written."""
        return bool(self.undecided) or self.config.lacks_thresholds

    def differences(self, other: VectorField) -> list[str]:
        """How `other` would make other vectors, in words. A choice that either leaves open is no difference."""
        ours, theirs = self.settled_by(other), other.settled_by(self)
        found = self.config.differences(other.config)
        if self.weighted_fields != other.weighted_fields:
            found.append(f"the text fields are {self.weighted_fields}, not {other.weighted_fields}")
        if bool(ours.passages) != bool(theirs.passages):
            found.append(f"it has one vector for each {'passage' if ours.passages else 'document'}")
        elif ours.passages != theirs.passages:
            found.append(f"its passages are cut by {ours.passages}, not {theirs.passages}")
        if ours.html != theirs.html:
            found.append(f"the fields read as HTML are {ours.html}, not {theirs.html}")
        return found

    def joined_with(self, other: VectorField) -> VectorField:
        """The field as a search of two indexes sees it: with the text fields of both."""
        added = [
            each
            for path, each in zip(other.text_fields, other.weighted_fields, strict=False)
            if path not in self.text_weights
        ]
        return replace(
            self, weighted_fields=[*self.weighted_fields, *added], html=list(dict.fromkeys(self.html + other.html))
        )

    def require_same_vectors(self, other: VectorField, where: str) -> None:
        """Raise, naming each difference, unless `other` would make the same vectors.

        `where` names this field's place.
        """
        if differences := self.differences(other):
            raise IndexStateError(
                f"The field {self.name!r} of {where} was encoded differently: {'; '.join(differences)}. "
                "Leave out the conflicting options, or put the new vectors in a new --field."
            )

    def text_holders(self, source: Source) -> dict[str, Any]:
        """The parts of a stored source that hold the text, parsed."""
        # The standard parser takes the lone surrogates that a cluster may hold.
        wanted = (key for key in source if any(f"{path}.".startswith(f"{key}.") for path in self.text_fields))
        return {key: json.loads(bytes(source[key])) for key in wanted}

    def text(self, source: Source) -> str:
        """The text that a stored document's vectors are made from."""
        return self.text_of_record(self.text_holders(source))

    def text_of_record(self, record: Record) -> str:
        """The text that a record's vectors are made from."""
        values = text_values(record, self.text_fields, self.html)
        text = joined([(value.field, value.visible.text) for value in values], self.text_weights)
        if not self.passages:
            return text
        to_cut = _TextToCut(text)
        to_cut.values = values
        return to_cut

    def cut(self, text: str) -> list[PassageText]:
        """The passages of what `text` or `text_of_record` returned. There are none if the field has none."""
        if self.passages and isinstance(text, _TextToCut):
            return passages_of(text.values, self.text_weights, self.passages)
        return []

    def hash(self, text: str) -> str:
        """What the stamp of a current vector of this text holds."""
        hashed = repr((str(text), text.parts)) if isinstance(text, WeightedText) else text
        if isinstance(text, _TextToCut) and text:
            # Offsets count the markup too, and a passage may move to another field.
            hashed = repr([(value.field, value.positions, value.written) for value in text.values])
        text_hash = hashlib.blake2b(hashed.encode(errors="surrogatepass"), digest_size=10).hexdigest()
        return f"{self.signature}-{text_hash}"

    def stored_hash(self, source: Source) -> str:
        """The hash in a document's stamp, or an empty string."""
        return str(self._stamp(source).hash or "")

    def encoded(self, source: Source) -> Encoded | None:
        """A document's stored vector or passages. None if it has none, or if they are damaged."""
        try:
            if not self.passages:
                return unescape(msgspec.json.decode(source.get(self.name, b"null"), type=Vector))
            passages = msgspec.json.decode(source.get(self.nested_path, b"[]"), type=list[StoredPassage])
        except msgspec.ValidationError:
            return None
        return [replace(passage, vector=unescape(passage.vector)) for passage in passages] or None

    def known_vectors(self, source: Source) -> dict[str, Vector]:
        """The vectors that a document holds, by the hash of their text. Even in a stale one, some may be of use."""
        stored, stamp = self.encoded(source), self._stamp(source)
        if isinstance(stored, list):
            return {passage.hash: passage.vector for passage in stored}
        return {str(stamp.hash): stored} if stored is not None and len(stored) == stamp.term_count else {}

    def state(self, source: Source, text: str) -> State:
        """Whether a document with this text has a vector, and whether that is up to date."""
        stamp = self._stamp(source)
        if stamp.hash is None or not (vector := bytes(source.get(self.name, b""))).startswith(b"{"):
            return "missing" if text else "no_text"
        if self.passages and self.nested_path not in source:
            return "stale"
        # A partial update that carries a vector merges it with the old one.
        is_merged = text and len(msgspec.json.decode(vector, type=Source)) != stamp.term_count
        return "current" if stamp.hash == self.hash(text) and not is_merged else "stale"

    def values(self, text: str, encoded: Encoded) -> dict[str, Any]:
        """What a document holds for this field."""
        features = escape(summary_of(encoded))
        values: dict[str, Any] = {self.name: features}
        values[self.stamp_name] = {"hash": self.hash(text), **top_terms(text, features)}
        if self.passages:
            values[self.nested_path] = [
                msgspec.to_builtins(replace(each, vector={})) | {"is_passage": True, "vector": escape(each.vector)}
                for each in (encoded if isinstance(encoded, list) else ())
            ]
        return values

    def entries(self, text: str, encoded: Encoded) -> Source:
        """`values`, as JSON for a source."""
        return {key: msgspec.Raw(to_json(value)) for key, value in self.values(text, encoded).items()}

    def without(self, source: Mapping[str, Any]) -> dict[str, Any]:
        """A source less this field's `keys`."""
        return {key: value for key, value in source.items() if key not in self.keys}

    def entries_in(self, source: Source) -> Source:
        """This field's `keys`, taken from a source."""
        return {key: source[key].copy() for key in self.keys if key in source}

    def _stamp(self, source: Source) -> _Stamp:
        try:
            return msgspec.json.decode(source.get(self.stamp_name, b"{}"), type=_Stamp)
        except msgspec.ValidationError:
            return _Stamp()


def text_part(digest: str) -> str:
    """The part of a stamp's hash that depends on the text alone."""
    return digest.partition("-")[2]


def positions_from(stored: str) -> Positions:
    """The `positions` of a `StoredPassage`, as numbers."""
    return tuple(map(int, filter(None, stored.split(","))))


def vectors_in(encoded: Encoded | None) -> Sequence[Vector]:
    """The one vector of a document, or that of each passage."""
    return [] if encoded is None else [each.vector for each in encoded] if isinstance(encoded, list) else [encoded]


def summary_of(encoded: Encoded) -> Vector:
    """One vector for a whole document. Of passages, it has the heaviest terms, each at its highest weight."""
    if not isinstance(encoded, list):
        return encoded
    highest: Vector = {}
    for passage in encoded:
        highest |= {token: weight for token, weight in passage.vector.items() if weight > highest.get(token, 0)}
    return heaviest(highest, _SUMMARY_TERMS)
