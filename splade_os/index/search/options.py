"""What a search can be asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from splade_os.errors import InputError
from splade_os.index.queries import Clause, Filter

MODES = ("bm25", "sparse", "hybrid")
FUSIONS = ("scores", "rrf")


@dataclass(frozen=True)
class SearchOptions:
    k: int = 10
    offset: int = 0
    mode: str = "sparse"
    filter: Filter = None
    query_mode: str | None = None
    # Skip any tuned plan.
    exact: bool = False
    # The source fields to return; all by default.
    fields: Sequence[str] | None = None
    highlight: bool = False
    sort: Any = None
    # The team's own query, in place of the built-in BM25 one.
    lexical_query: Clause | None = None
    fusion: str = "scores"
    # SPLADE's share of a hybrid score.
    weight: float = 0.5

    def __post_init__(self) -> None:
        if self.mode not in MODES or self.fusion not in FUSIONS:
            raise InputError(f"The mode must be one of {', '.join(MODES)}, and the fusion one of {', '.join(FUSIONS)}.")
        if self.k < 1 or self.offset < 0 or not 0 <= self.weight <= 1:
            raise InputError("k must be at least 1, the offset at least 0, and the weight from 0 to 1.")
        if self.sort and self.mode == "hybrid":
            raise InputError("A hybrid search ranks by its fused score, so it takes no sort. Use another mode.")
        if isinstance(self.fields, str):
            raise InputError("fields must be a list of names. Wrap a single name in a list.")
