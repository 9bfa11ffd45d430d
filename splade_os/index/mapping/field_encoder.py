"""A vector field with its encoder, which is loaded only when a text needs it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cache
from itertools import chain
from typing import Protocol, TypeVar

from msgspec.structs import replace

from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.encoding.tokenizer import Tokenizer
from splade_os.index.mapping.schema import VectorField
from splade_os.vectors import Vector


class Pending(Protocol):
    """A document on its way to the encoder."""

    @property
    def text_to_encode(self) -> str:
        """Empty if it needs no new vector."""

    @property
    def size(self) -> int:
        """Its bytes in memory."""


P = TypeVar("P", bound=Pending)


@dataclass(frozen=True)
class FieldEncoder:
    """A vector field, and a function that loads its encoder once."""

    field: VectorField
    encoder: Callable[[], SpladeEncoder]

    @classmethod
    def stored(cls, field: VectorField, model: Location | None, runtime: Runtime) -> "FieldEncoder":
        """`model` is another place where the field's model lies. Its fingerprint is checked."""
        config = field.config
        if model and str(model) != config.model.name:
            config = replace(config, model=replace(config.model, name=str(model), revision=None))
        encoder = cache(lambda: SpladeEncoder.from_config(config, **asdict(runtime)))
        if model:
            encoder().document_model.verify()
        return cls(field, encoder)

    def tokenizer(self) -> Tokenizer:
        """The tokenizer of the field's model."""
        return self.encoder().document_model.tokenizer

    def stream(self, items: Iterable[P]) -> Iterator[tuple[P, Vector]]:
        """The model is not even looked for until a text needs it."""
        remaining = iter(items)
        for item in remaining:
            if item.text_to_encode:
                yield from self.encoder().stream_documents(
                    chain([item], remaining), lambda each: each.text_to_encode, lambda each: each.size
                )
                return
            yield item, {}
