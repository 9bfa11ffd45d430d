"""What a search can be asked for."""

import dataclasses
import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from splade_os.errors import InputError
from splade_os.index.queries import Clause, Filter

MODES = ("bm25", "sparse", "hybrid")
FUSIONS = ("scores", "rrf")


Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class SearchOptions:
    """The options of every search method.

    Args:
        k: How many hits to return.
        offset: How many hits to skip first.
        mode: `sparse` for SPLADE, `bm25`, or `hybrid` for both.
        filter: A clause, or a list of clauses, that every hit must match.
        query_mode: How the query becomes terms: `expand`, `terms` or `idf`. By default, the index's.
        exact: Skip any tuned plan.
        fields: The source fields to return. By default all but the vectors.
        highlight: Return the fragments of text that match, as escaped HTML.
        sort: A sort, as the search API takes it, in place of the score. Not with `hybrid`.
        lexical_query: Your own clause, in place of the built-in BM25 query.
        fusion: How a hybrid search joins its two rankings: `scores` or `rrf`.
        weight: SPLADE's share of a hybrid score, from 0 to 1.
    """

    k: int = 10
    offset: int = 0
    mode: str = "sparse"
    filter: Filter = None
    query_mode: str | None = None
    exact: bool = False
    fields: Sequence[str] | None = None
    highlight: bool = False
    sort: Any = None
    lexical_query: Clause | None = None
    fusion: str = "scores"
    weight: float = 0.5

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "SearchOptions":
        """The options among a search method's `arguments`, which must have them all."""
        return cls(*(arguments[field.name] for field in dataclasses.fields(cls)))

    def __post_init__(self) -> None:
        if self.mode not in MODES or self.fusion not in FUSIONS:
            raise InputError(f"The mode must be one of {', '.join(MODES)}, and the fusion one of {', '.join(FUSIONS)}.")
        if self.k < 1 or self.offset < 0 or not 0 <= self.weight <= 1:
            raise InputError("k must be at least 1, the offset at least 0, and the weight from 0 to 1.")
        if self.sort and self.mode == "hybrid":
            raise InputError("A hybrid search ranks by its fused score, so it takes no sort. Use another mode.")
        if isinstance(self.fields, str):
            raise InputError("fields must be a list of names. Wrap a single name in a list.")


def takes_search_options(method: Method) -> Method:
    """Add the description of each option to the `Args` that end a method's docstring."""
    options = (SearchOptions.__doc__ or "").partition("Args:")[2]
    method.__doc__ = inspect.cleandoc(method.__doc__ or "") + "\n" + textwrap.indent(inspect.cleandoc(options), "    ")
    return method
