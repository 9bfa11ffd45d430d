"""What every job that writes vectors shares."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.disk import DiskGuard
from splade_os.cluster.writer import BulkWriter, Pace
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.tokenizer import Tokenizer
from splade_os.formats.outcomes import Report
from splade_os.formats.slices import Slice
from splade_os.index.schema import Field
from splade_os.vectors import Vector


class Pending(Protocol):
    @property
    def text_to_encode(self) -> str: ...

    @property
    def size(self) -> int: ...


P = TypeVar("P", bound=Pending)


@dataclass
class Job:
    cluster: Cluster
    index: str
    report: Report
    pace: Pace
    slice: Slice = dataclasses.field(default_factory=Slice)

    def __post_init__(self) -> None:
        self.disk = DiskGuard(self.cluster, self.index)

    def writer(self) -> BulkWriter:
        return BulkWriter(self.cluster, self.report, self.pace, self.disk.reserve)


@dataclass(frozen=True)
class Vectorizer:
    field: Field
    encoder: Callable[[], SpladeEncoder]

    @classmethod
    def stored(cls, field: Field, model: Location | None, runtime: dict[str, Any]) -> "Vectorizer":
        """`model` is another place where the field's model lies. Its fingerprint is checked."""
        recipe = field.recipe
        if model and str(model) != recipe.model.name:
            recipe = replace(recipe, model=replace(recipe.model, name=str(model), revision=None))
        encoder = cache(lambda: SpladeEncoder.from_recipe(recipe, **runtime))
        if model:
            encoder().document_model.verify()
        return cls(field, encoder)

    def tokenizer(self) -> Tokenizer:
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
