"""A vector field with its encoder, which is loaded only when a text needs it."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import chain
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.encoding.tokenizer import Tokenizer
from splade_os.formats.outcomes import Activity
from splade_os.formats.text.passages import PassageText
from splade_os.index.mapping.vector_field import Encoded, StoredPassage, VectorField
from splade_os.vectors import Vector


class Pending(Protocol):
    """A document on its way to the encoder."""

    @property
    def text_to_encode(self) -> str:
        """Empty if it needs no new vector."""

    @property
    def known_vectors(self) -> Mapping[str, Vector]:
        """Vectors that need no encoding, by the hash of their text."""

    @property
    def size(self) -> int:
        """Its bytes in memory."""


@dataclass(slots=True)
class PendingText:
    """A text on its way to the encoder, with nothing else to carry."""

    text_to_encode: str
    known_vectors: Mapping[str, Vector] = dataclasses.field(default_factory=dict)
    size: int = 0


class _Piece[P: Pending](NamedTuple):
    """One passage of a document, or all of it. `text` is empty where no encoding is needed."""

    document: P
    text: str
    passage: PassageText | None
    hash: str
    is_last: bool


@dataclass(frozen=True)
class FieldEncoder:
    """A vector field, and a function that loads its encoder once."""

    field: VectorField
    encoder: Callable[[], SpladeEncoder]

    @classmethod
    def stored(cls, field: VectorField, model: Location | None, runtime: Runtime) -> FieldEncoder:
        """`model` is another place where the field's model lies. Its fingerprint is checked."""
        config = field.config
        if model and str(model) != config.model.name:
            config = replace(config, model=replace(config.model, name=str(model), revision=None))
        encoder = cache(lambda: SpladeEncoder.from_config(config, **asdict(runtime)))
        if model:
            encoder().document_model.verify()
        return cls(field, encoder)

    def for_field(self, field: VectorField) -> FieldEncoder:
        """The same model, for a field that may have gained thresholds."""
        if field.config == self.field.config:
            return FieldEncoder(field, self.encoder)
        return FieldEncoder(field, cache(lambda: self.encoder().with_config(field.config)))

    def tokenizer(self) -> Tokenizer:
        """The tokenizer of the field's model."""
        return self.encoder().document_model.tokenizer

    def stream[P: Pending](
        self, documents: Iterable[P], activity: Activity | None = None
    ) -> Iterator[tuple[P, Encoded]]:
        """Yield each document with its vector, or with its passages, and count what was encoded in `activity`."""
        activity, passages, was_encoded = activity or Activity(), list[StoredPassage](), False
        for piece, vector in self._vectors(piece for document in documents for piece in self._pieces(document)):
            vector = piece.document.known_vectors.get(piece.hash, vector)
            activity.encoded_texts += bool(piece.text)
            was_encoded |= bool(piece.text)
            if piece.passage:
                passages.append(StoredPassage.of(piece.passage, piece.hash, vector))
            if piece.is_last:
                activity.encoded += was_encoded
                yield piece.document, passages or vector
                passages, was_encoded = [], False

    def _pieces[P: Pending](self, document: P) -> Iterator[_Piece[P]]:
        passages: Sequence[PassageText | None] = self.field.cut(document.text_to_encode) or [None]
        for passage in passages:
            text = passage.text_with_context if passage else document.text_to_encode
            digest = self.field.hash(text) if passage or document.known_vectors else ""
            is_known = digest in document.known_vectors
            yield _Piece(document, "" if is_known else text, passage, digest, passage is passages[-1])

    def _vectors[P: Pending](self, pieces: Iterator[_Piece[P]]) -> Iterator[tuple[_Piece[P], Vector]]:
        """The model is not even looked for until a text needs it."""
        for piece in pieces:
            if piece.text:
                yield from self.encoder().stream_documents(
                    chain([piece], pieces), lambda each: each.text, lambda each: each.document.size * each.is_last
                )
                return
            yield piece, {}
