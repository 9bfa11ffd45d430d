"""What a search can be asked for. Python, the command line and the service all take their options from here."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from splade_os.docstrings import with_descriptions
from splade_os.errors import InputError
from splade_os.index.search.cutoff import DEFAULT_CUTOFF

MODES = ("bm25", "sparse", "hybrid")
FUSIONS = ("scores", "rrf")
# The options that shape the clause itself, and not the page around it.
CLAUSE_OPTIONS = ("mode", "filter", "query_mode", "lexical_query", "weight", "cutoff")
# The cluster returns no more inner hits.
_MOST_PASSAGES = 100

Clause = dict[str, Any]
Filter = Clause | Sequence[Clause] | None


@dataclass(frozen=True)
class SearchOptions:
    """The options of every search.

    Args:
        k: How many hits to return.
        offset: How many hits to skip first.
        mode: `sparse` for SPLADE, `bm25`, or `hybrid` for both. By default `sparse`, unless you give
            `lexical_query`, `fusion` or `weight`.
        filter: A clause, or a list of clauses, that every hit must match.
        query_mode: How the query becomes terms: `expand`, `terms` or `idf`. By default, the index's.
        exact: Skip any tuned plan.
        fields: The source fields to return. By default all but the vectors.
        passages: Return this many of each hit's best passages, whatever `fields` says.
        highlight: Return the fragments of text that match, as escaped HTML.
        sort: A sort, as the search API takes it, in place of the score.
        lexical_query: Your own clause in place of the built-in BM25 query, with `{{query}}` for the text. Its
            filters apply to SPLADE's hits too.
        fusion: How a hybrid search joins its two sides: `scores` adds them, and `rrf` fuses their ranks.
        weight: SPLADE's share of a hybrid score, from 0 to 1.
        cutoff: Keep only relevant documents: true, false, or how strictly, where true is 0.2. By default it is on
            with a sort, a total or aggregations, except in `bm25` mode.
        aggs: Aggregations, as the search API takes them. They bring the total too.
        total: Count all the documents that match.
        collapse: Return one hit for each value of this field. It may also be the search API's `collapse` object.
        search_after: The sort values of the previous page's last hit.
        post_filter: A filter for the hits and the total that the aggregations ignore, as a chosen facet needs.
        routing: Search only the shards of these routing values, joined with commas.
    """

    k: int = 10
    offset: int = 0
    mode: str | None = None
    filter: Filter = None
    query_mode: str | None = None
    exact: bool = False
    fields: Sequence[str] | None = None
    passages: int = 0
    highlight: bool = False
    sort: Any = None
    lexical_query: Clause | None = None
    fusion: str = "scores"
    weight: float = 0.5
    cutoff: bool | float | None = None
    aggs: dict[str, Any] | None = None
    total: bool = False
    collapse: str | dict[str, Any] | None = None
    search_after: Sequence[Any] | None = None
    post_filter: Filter = None
    routing: str | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> SearchOptions:
        """The options among a method's `arguments`."""
        return cls(
            **{field.name: arguments[field.name] for field in dataclasses.fields(cls) if field.name in arguments}
        )

    @classmethod
    def descriptions(cls) -> dict[str, str]:
        """What the docstring says of each option, on one line."""
        entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(cls) or "", re.MULTILINE)
        return {name: " ".join(text.split()) for name, text in entries}

    def __post_init__(self) -> None:
        if self.mode is None:
            is_hybrid = self.lexical_query or (self.fusion, self.weight) != (SearchOptions.fusion, SearchOptions.weight)
            object.__setattr__(self, "mode", "hybrid" if is_hybrid else "sparse")
        if problem := self._wrong_value() or self._wrong_combination():
            raise InputError(problem)

    @property
    def is_rrf(self) -> bool:
        """Whether two rankings are fused in the client."""
        return self.mode == "hybrid" and self.fusion == "rrf"

    @property
    def wants_total(self) -> bool:
        """Whether the matches are to be counted."""
        return bool(self.total or self.aggs)

    @property
    def cutoff_share(self) -> float:
        """The share of its own score that the query must reach on a hit; 0 for no cutoff."""
        is_page = self.mode != "bm25" and bool(self.sort or self.wants_total)
        cutoff = is_page if self.cutoff is None else self.cutoff
        return DEFAULT_CUTOFF if cutoff is True else float(cutoff)

    @property
    def needs_vector(self) -> bool:
        """Whether the query has to be encoded."""
        return self.mode != "bm25" or bool(self.cutoff_share)

    @property
    def is_top_hits(self) -> bool:
        """Whether it asks for nothing but SPLADE's best hits. Only then may a filter be applied after the query."""
        others = (self.sort, self.collapse, self.wants_total, self.cutoff_share, self.is_rrf)
        return self.mode != "bm25" and not any(others)

    @property
    def url_parameters(self) -> dict[str, str]:
        """The options that go beside the body."""
        return {"routing": self.routing} if self.routing else {}

    def require_one_request(self) -> None:
        """Raise if the search needs several bodies."""
        if self.is_rrf:
            raise InputError("Rank fusion takes two requests. Use search, or the default fusion, which is one clause.")

    def _wrong_value(self) -> str | None:
        if self.mode not in MODES or self.fusion not in FUSIONS:
            return f"The mode must be one of {', '.join(MODES)}, and the fusion one of {', '.join(FUSIONS)}."
        if not all(isinstance(each, Real) for each in (self.k, self.offset, self.weight)):
            return "k, offset and weight must be numbers."
        if not isinstance(self.sort or "", str | Mapping | Sequence):
            return 'sort must be a field\'s name, or a list such as [{"price": "desc"}, "_score"].'
        if self.k < (0 if self.wants_total else 1) or self.offset < 0 or not 0 <= self.weight <= 1:
            return "k must be at least 1 (or 0 with a total), the offset at least 0, and the weight from 0 to 1."
        if not isinstance(self.passages, int) or not 0 <= self.passages <= _MOST_PASSAGES:
            return f"passages is how many to return with each hit: a whole number up to {_MOST_PASSAGES}."
        if self.cutoff is not None and not (isinstance(self.cutoff, int | float) and 0 <= self.cutoff <= 1):
            return f"The cutoff must be true, false, or a share from 0 to 1 such as {DEFAULT_CUTOFF}. It is no score."
        for name in ("fields", "search_after"):
            if isinstance(getattr(self, name), str | int | float | Mapping):
                return f"{name} must be a list. Wrap a single value in one."
        if not isinstance(self.aggs or {}, Mapping) or not isinstance(self.collapse or "", str | Mapping):
            return "aggs must be an object of named aggregations, and collapse a field's name or an object."
        return None if isinstance(self.routing or "", str) else "routing must be a string. Join several with commas."

    def _wrong_combination(self) -> str | None:
        if self.is_rrf and (self.sort or self.collapse or self.search_after):
            return "rrf fuses in the client, so it takes no sort, collapse or search_after. Use the default fusion."
        if self.search_after and (self.offset or not self.sort):
            return 'search_after needs a sort that ends in a unique field, such as ["_score", "sku"], and no offset.'
        return None


def takes_search_options[Function: Callable[..., Any]](method: Function) -> Function:
    """Add the description of each search option that a method takes to its docstring."""
    return with_descriptions(method, SearchOptions.descriptions())
