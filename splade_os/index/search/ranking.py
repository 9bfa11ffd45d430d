"""From a query and its options to the one clause that ranks by it: SPLADE, BM25 or both, filtered and cut."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from splade_os.encoding.token_ids import KeyReader
from splade_os.errors import InputError
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.queries import MAX_CLAUSES, NOTHING, Clause, any_of, as_filters, boosted, clause_count, filtered
from splade_os.index.search.cutoff import BAR_AFTER_PRUNING, codes_in
from splade_os.index.search.hybrid import own_query
from splade_os.index.search.hybrid.restrictions import restrictions
from splade_os.index.search.options import SearchOptions
from splade_os.vectors import Query, Vector, dot, validate

# About the most that a model gives one term, as its weights are logarithms.
_TOP_DOCUMENT_WEIGHT = 3.0

# Takes the query mode, the team's own lexical query and the query's text.
LexicalFactor = Callable[[str | None, Clause | None, str | None], float]
FilterShare = Callable[[list[Clause]], float]


@dataclass(frozen=True)
class Ranking:
    """The clauses of one query.

    Attributes:
        text: The query's text, unless it came as a vector.
        own_score: The query's score against its own text. It is only worked out for a cutoff.
        lexical_factor: What brings the lexical scores to SPLADE's scale.
        filter_share: The share of the documents that pass `filters`, where that was asked for and is known. Else 0.
    """

    snapshot: FieldSnapshot
    options: SearchOptions
    text: str | None
    vector: Vector
    own_score: float
    lexical_factor: float = 1.0
    filter_share: float = 0.0

    def clause(self) -> Clause:
        """The whole query, as one clause."""
        if self.options.mode == "bm25":
            return self.narrowed(self.lexical)
        return filtered(self.unfiltered(), self.filters)

    def unfiltered(self) -> Clause:
        """The clause of a `sparse` or `hybrid` query, for a request that applies `filters` elsewhere."""
        return self._cut(self._scoring)

    def uncut(self) -> Clause | None:
        """The clause for a request that has the cutoff as its `min_score`. None where that would not do the same."""
        # The inner hits of `collapse` ignore a `min_score`, and a document with the query's code is spared the cutoff.
        is_simple = self.options.mode != "bm25" and not self.options.collapse and not self._exact_match
        return filtered(self._scoring, self.filters) if self.least_score and is_simple else None

    def with_filter_share(self, find_share: FilterShare) -> Ranking:
        """With the share that its filters pass, if the shape of its request may depend on that."""
        if not self.options.is_top_hits or not self.filters:
            return self
        return replace(self, filter_share=find_share([own_query.without_inner_hits(each) for each in self.filters]))

    def narrowed(self, side: Clause) -> Clause:
        """One side's own ranking, of the documents that pass the filters and the cutoff."""
        cut = [own_query.without_inner_hits(self._cut(self._scoring))] if self.options.cutoff_share else []
        return filtered(side, [*self.filters, *cut])

    @cached_property
    def filters(self) -> list[Clause]:
        """The caller's filters, and those inside their lexical query."""
        own = self._template if self.options.needs_vector else None
        # Where a template marks the text, no other value can be mistaken for it.
        inner = restrictions(own, None if own_query.has_placeholder(own) else self.text) if own else []
        filled = (own_query.without_inner_hits(own_query.filled(each, self.text)) for each in inner)
        return [*as_filters(self.options.filter), *filled]

    @cached_property
    def lexical(self) -> Clause:
        """The lexical side, at its own scale."""
        if self._template:
            return own_query.filled(self._template, self.text)
        if self.text is None:
            raise InputError("BM25 needs the query's text. Give a text, or a lexical query of your own.")
        return self.snapshot.lexical_fields.query(self.text, self._room // (2 if self.options.needs_vector else 1))

    @property
    def shares(self) -> tuple[float, float]:
        """What the SPLADE score and the lexical score are multiplied by."""
        weight = 1.0 if self.options.mode == "sparse" else self.options.weight
        return weight, (1 - weight) * self.lexical_factor

    def calibrated(self, find_factor: LexicalFactor) -> Ranking:
        """With the factor for its lexical side, if the two sides' scores are added."""
        options = self.options
        is_added = options.mode == "hybrid" and (not options.is_rrf or options.wants_total)
        if not self.shares[1] or not (is_added or options.cutoff_share):
            return self
        # A query that cannot be built is refused before anything is measured.
        _ = self.filters, self.lexical
        return replace(self, lexical_factor=find_factor(options.query_mode, self._template, self.text))

    @property
    def least_score(self) -> float:
        """The cutoff, as a score."""
        options = self.options
        # Half of the lexical side's share is asked for, as a relevant document may have none of the query's words.
        expected = 1.0 if options.mode == "sparse" else options.weight + (1 - options.weight) / 2
        if (config := self.snapshot.field.config).thresholds:
            expected *= BAR_AFTER_PRUNING ** config.rules[-1].value
        return options.cutoff_share * expected * self.own_score

    def sparse(self, share: float = 1.0) -> Clause:
        """The SPLADE side. The share goes into each term, as a boost on one side would slow the cluster down."""
        beside = 0 if self.options.mode == "sparse" else clause_count(self.lexical)
        scaled = self.vector if share == 1 else {token: weight * share for token, weight in self.vector.items()}
        return self.snapshot.sparse_query(scaled, self._room - beside)

    @cached_property
    def _scoring(self) -> Clause:
        sparse, lexical = self.shares
        if not lexical:
            return self.sparse(sparse)
        # Boosted from outside, both sides' terms become one flat sum, of which the cluster can skip far more.
        return boosted(any_of([self.sparse(sparse / lexical) if sparse else NOTHING, self.lexical]), lexical)

    def _cut(self, scoring: Clause) -> Clause:
        if not self.least_score:
            return scoring
        cut = {"function_score": {"query": scoring, "min_score": self.least_score}}
        if not self._exact_match:
            return cut
        # The two branches give the same score, so a document with the code is kept but not moved.
        return {"dis_max": {"queries": [cut, filtered(own_query.without_inner_hits(scoring), self._exact_match)]}}

    @cached_property
    def _exact_match(self) -> Clause | None:
        codes = codes_in(self.text) if self.text and self.options.cutoff_share else []
        if not codes:
            return None
        named = own_query.named_fields(self._template) if self._template else set()
        return self.snapshot.lexical_fields.exact_match(codes, named)

    @cached_property
    def _template(self) -> Clause | None:
        return own_query.own_clause(self.options.lexical_query) if self.options.lexical_query else None

    @cached_property
    def _room(self) -> int:
        """How many clauses each copy of the scoring may have."""
        options = self.options
        is_narrowed = options.cutoff_share and (options.mode == "bm25" or options.is_rrf)
        others = [*self.filters, self._exact_match, options.post_filter]
        return max(
            2,
            (MAX_CLAUSES - clause_count(list(filter(None, others))))
            // (1 + bool(self._exact_match) + bool(is_narrowed)),
        )


def rankings(
    snapshot: FieldSnapshot,
    queries: Sequence[Query],
    options: SearchOptions,
    find_factor: LexicalFactor,
    find_share: FilterShare | None = None,
) -> list[Ranking]:
    """Encode the queries together. Only the two functions may have to ask the cluster.

    Without `find_share`, every filter stays inside the query.
    """
    needs_vector = options.needs_vector or (options.passages and snapshot.field.passages)
    vectors = query_vectors(snapshot, queries, options.query_mode) if needs_vector else [{} for _ in queries]
    documents = _as_documents(snapshot, queries, vectors, options) if options.cutoff_share else [{} for _ in queries]
    texts = [query if isinstance(query, str) else None for query in queries]
    found = [
        Ranking(snapshot, options, text, vector, dot(vector, document)).calibrated(find_factor)
        for text, vector, document in zip(texts, vectors, documents, strict=True)
    ]
    return [each.with_filter_share(find_share) for each in found] if find_share else found


def query_vectors(snapshot: FieldSnapshot, queries: Sequence[Query], query_mode: str | None) -> list[Vector]:
    """The vector of each query. Texts are encoded, and ready maps are checked."""
    texts = [query for query in queries if isinstance(query, str)]
    encoded = iter(snapshot.field_encoder.encoder().encode_queries(texts, query_mode) if texts else [])
    keys = KeyReader(snapshot.field_encoder.tokenizer, presumed="tokens")
    return [next(encoded) if isinstance(query, str) else validate(keys.by_token(query)) for query in queries]


def _as_documents(
    snapshot: FieldSnapshot, queries: Sequence[Query], vectors: list[Vector], options: SearchOptions
) -> list[Vector]:
    """Each query's vector as a document. Where one model expands both, that is the vector it already has."""
    config, texts = snapshot.field.config, [query for query in queries if isinstance(query, str)]
    pairs = zip(queries, vectors, strict=True)
    estimates = [vector if isinstance(query, str) else _as_a_model_would(vector) for query, vector in pairs]
    if config.thresholds:
        # Pruning by frequency lowers every document's weights.
        estimates = [config.rules[-1](each) for each in estimates]
    is_its_own = (options.query_mode or config.query_mode) == "expand" and config.query_model is None
    if not texts or is_its_own or config.lacks_thresholds:
        return estimates
    encoded = iter(snapshot.field_encoder.encoder().encode_documents(texts))
    return [next(encoded) if isinstance(query, str) else each for query, each in zip(queries, estimates, strict=True)]


def _as_a_model_would(vector: Vector) -> Vector:
    """A ready vector may have any scale, such as hundredths. No document's weights are scaled with it."""
    scale = min(1.0, _TOP_DOCUMENT_WEIGHT / max(vector.values(), default=1.0))
    return {token: weight * scale for token, weight in vector.items()}
