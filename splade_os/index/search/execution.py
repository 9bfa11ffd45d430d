"""From a query to its requests, and from their responses to hits. The sync and async paths share this."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from splade_os.cluster.responses import SearchResponse
from splade_os.encoding.token_ids import KeyReader
from splade_os.errors import InputError
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.queries import (
    Clause,
    bm25_query,
    filtered,
    highlighting,
    planned_request,
    search_request,
)
from splade_os.index.search import plans
from splade_os.index.search.fusion import fuse
from splade_os.index.search.hits import Hit, to_hit
from splade_os.index.search.options import SearchOptions
from splade_os.streams import chunks
from splade_os.vectors import Query, Vector, heaviest, validate

Body = dict[str, Any]

# How many hits of each side are fused. It is fixed, so that the pages within it agree with each other.
FUSION_DEPTH = 100
_HIGHLIGHTED_TERMS = 20
_BATCH_QUERIES, _BATCH_HITS = 64, 2000


class Search:
    """`bodies` go out in one round trip. If `read` returns None, they have changed and go out again."""

    def __init__(self, snapshot: FieldSnapshot, query: Query, vector: Vector, options: SearchOptions):
        self._snapshot = snapshot
        self._text = query if isinstance(query, str) else None
        self._vector = vector
        self._options = options
        self._plan = self._fitting_plan()
        planned = self._plan and planned_request(self._plan, vector, options.k, options.offset)
        self._is_planned = planned is not None
        self.bodies = [self._decorated(planned)] if planned else self._exact()

    def standalone_body(self) -> Body:
        """For a caller who will not search again if a plan finds too few."""
        return (self._exact() if self._plan and not self._plan.fills_the_page(self._vector) else self.bodies)[0]

    def read(self, responses: Sequence[SearchResponse]) -> list[Hit] | None:
        """The hits in the responses to `bodies`, or None if the search must go out again."""
        options = self._options
        if self._is_planned and len(responses[0].docs) < options.k:
            self._is_planned, self.bodies = False, self._exact()
            return None
        if options.mode == "hybrid":
            sides = [response.docs for response in responses]
            ranked = fuse(sides, [options.weight, 1 - options.weight], options.fusion)[options.offset :][: options.k]
        else:
            ranked = [(document, document.score or 0.0) for document in responses[0].docs]
        hidden = self._snapshot.hidden_fields - set(options.fields or ())
        return [to_hit(document, score, hidden) for document, score in ranked]

    def _fitting_plan(self) -> plans.Plan | None:
        """A plan was measured for the unfiltered top ten, and gives way to exact search for anything else."""
        options, snapshot = self._options, self._snapshot
        if options.mode != "sparse" or options.exact or options.filter or options.sort:
            return None
        plan = snapshot.plans.get(options.query_mode or snapshot.field.config.query_mode)
        if self._text is None:
            plan = snapshot.plans.get(plans.READY_VECTORS, plan)
        return plan if options.offset + options.k <= plans.DEPTH else None

    def _exact(self) -> list[Body]:
        options = self._options
        clauses = [] if options.mode == "bm25" else [self._snapshot.sparse_query(self._vector, options.filter)]
        if options.mode != "sparse":
            clauses.append(self._lexical())
        page = (max(FUSION_DEPTH, options.offset + options.k), 0) if len(clauses) > 1 else (options.k, options.offset)
        return [self._decorated(search_request(clause, *page)) for clause in clauses]

    def _lexical(self) -> Clause:
        if self._options.lexical_query:
            return filtered(self._options.lexical_query, self._options.filter)
        if self._text is None:
            raise InputError("BM25 needs the query's text. Give a text, or a lexical query of your own.")
        return bm25_query(self._text, self._snapshot.lexical_fields, self._options.filter)

    def _decorated(self, body: Body) -> Body:
        options = self._options
        if options.fields is not None:
            body["_source"] = list(options.fields) or False
        elif "." in self._snapshot.field.name:
            body["_source"] = {"excludes": [self._snapshot.field.name]}
        if options.sort:
            body |= {"sort": options.sort, "track_scores": True}
        if options.highlight:
            terms = heaviest(self._vector, _HIGHLIGHTED_TERMS)
            words = [token.lstrip("Ġ▁") for token in terms if not token.startswith("##")]
            body["highlight"] = highlighting(" ".join([*words, self._text or ""]), self._snapshot.field.text_fields)
        return body


def searches(snapshot: FieldSnapshot, queries: Sequence[Query], options: SearchOptions) -> list[Search]:
    """Encode the queries together, and build the requests of each."""
    if options.mode == "bm25":
        return [Search(snapshot, query, {}, options) for query in queries]
    vectors = query_vectors(snapshot, queries, options.query_mode)
    return [Search(snapshot, query, vector, options) for query, vector in zip(queries, vectors, strict=True)]


def query_vectors(snapshot: FieldSnapshot, queries: Sequence[Query], query_mode: str | None) -> list[Vector]:
    """The vector of each query. Texts are encoded, and ready maps are checked."""
    texts = [query for query in queries if isinstance(query, str)]
    encoded = iter(snapshot.field_encoder.encoder().encode_queries(texts, query_mode) if texts else [])
    keys = KeyReader(snapshot.field_encoder.tokenizer, presumed="tokens")
    return [next(encoded) if isinstance(query, str) else validate(keys.by_token(query)) for query in queries]


def query_batches(queries: Iterable[Query], options: SearchOptions) -> Iterator[list[Query]]:
    """As many queries as make a response of reasonable size."""
    if isinstance(queries, str):
        raise InputError("Expected a list of queries. Use search for a single one.")
    hits_each = max(options.k, 2 * FUSION_DEPTH * (options.mode == "hybrid"))
    return chunks(queries, max(1, min(_BATCH_QUERIES, _BATCH_HITS // hits_each)))


class SearchBatch:
    """Several searches that share their round trips."""

    def __init__(self, searches: list[Search]):
        self.hits: list[list[Hit]] = [[] for _ in searches]
        self._open = dict(enumerate(searches))

    def bodies(self) -> list[Body]:
        """The requests of the next round trip; none once every search has its hits."""
        return [body for search in self._open.values() for body in search.bodies]

    def read(self, responses: list[SearchResponse]) -> None:
        """Take the responses to `bodies`, in the same order."""
        remaining = iter(responses)
        for position, search in list(self._open.items()):
            if (hits := search.read([next(remaining) for _ in search.bodies])) is not None:
                self.hits[position] = hits
                del self._open[position]
