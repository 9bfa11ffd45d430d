"""From a query's clauses to its requests, and from their responses to hits. It sends nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from splade_os.cluster.responses import SearchResponse, StoredDocument
from splade_os.errors import ClusterError, InputError
from splade_os.index.queries import (
    Clause,
    after_the_query,
    as_filters,
    check_json,
    filtered,
    planned_request,
    search_request,
)
from splade_os.index.search import plans, selectivity
from splade_os.index.search.highlighting import highlighting
from splade_os.index.search.hits import Hit, Hits, selected, to_hit
from splade_os.index.search.hybrid import rrf
from splade_os.index.search.options import SearchOptions
from splade_os.index.search.passages import passages_clause, passages_in
from splade_os.index.search.ranking import Ranking
from splade_os.streams import chunks
from splade_os.vectors import Query

Body = dict[str, Any]

_BATCH_QUERIES, _BATCH_HITS = 64, 2000


class Search:
    """One query. Its `bodies` go out in one round trip, and again if `read` has changed them."""

    def __init__(self, ranking: Ranking):
        self._ranking = ranking
        self._options = ranking.options
        self._field = ranking.snapshot.field
        self._is_standalone = False
        self._filters_late = ranking.filter_share >= selectivity.BROAD_SHARE
        self._plan = self._fitting_plan()
        self.finds_accents = True
        for name in ("sort", "aggs", "collapse", "search_after", "fields", "routing"):
            if value := getattr(self._options, name):
                check_json(value, name)

    def bodies(self) -> list[Body]:
        """The requests to send: one, but for rank fusion."""
        ranking, options = self._ranking, self._options
        page = options.k, options.offset
        if self._plan and (planned := planned_request(self._plan, ranking.vector, *page, bool(self._field.passages))):
            return [self._with_hit_options(planned)]
        self._plan = None
        if not options.is_rrf:
            # Inside the query, the cutoff would take the cluster off its fast path.
            uncut = ranking.uncut()
            clause = uncut or (ranking.unfiltered() if self._filters_late else ranking.clause())
            cutoff = {"min_score": ranking.least_score} if uncut else {}
            return [self._with_hit_options(search_request(clause, *page)) | cutoff | self._summaries()]
        depth = rrf.depth_for(options.offset + options.k)
        sides = (search_request(ranking.narrowed(side), depth) for side in (ranking.sparse(), ranking.lexical))
        bodies = [self._with_hit_options(side) for side in sides]
        if summaries := self._summaries():
            bodies.append(search_request(ranking.clause(), 0) | self._post_filter() | summaries)
        return bodies

    def standalone_body(self) -> Body:
        """For another client to send. It will not search again if a plan finds too few, nor drop the vectors."""
        options = self._options
        options.require_one_request()
        self._is_standalone = True
        if self._plan and not self._plan.fills_the_page(self._ranking.vector):
            self._plan = None
        (body,) = self.bodies()
        without_vectors = {"excludes": sorted(self._ranking.snapshot.hidden_fields)}
        body.setdefault("_source", without_vectors)
        if inner := body.get("collapse", {}).get("inner_hits"):
            listed = inner if isinstance(inner, list) else [inner]
            body["collapse"] = body["collapse"] | {
                "inner_hits": [{"_source": without_vectors} | each for each in listed]
            }
        if options.routing:
            # A body cannot choose shards, but it can keep to the documents that were routed there.
            body["query"] = filtered(body["query"], {"terms": {"_routing": options.routing.split(",")}})
        return body

    def read(self, responses: Sequence[SearchResponse]) -> Hits | None:
        """The hits in the responses to `bodies`, or None if the search must go out again."""
        options = self._options
        if self._plan and len(responses[0].docs) < options.k:
            self._plan = None
            return None
        if options.is_rrf:
            fused = rrf.fuse([side.docs for side in responses[:2]], [options.weight, 1 - options.weight])
            ranked = fused[options.offset : options.offset + options.k]
        else:
            ranked = [(document, document.score or 0.0) for document in responses[0].docs]
        hits = Hits(self._hit(document, score) for document, score in ranked)
        if options.wants_total:
            hits.total, hits.aggregations = responses[-1].hits.total["value"], responses[-1].aggregations
        return hits

    def _hit(self, document: StoredDocument, score: float) -> Hit:
        fields, hidden = self._options.fields, self._ranking.snapshot.hidden_fields
        field = self._ranking.snapshot.field_of(document.index)
        passages = passages_in(field, document, score) if self._options.passages else ()
        hit = to_hit(document, score, lambda key: key not in hidden or key in (fields or ()), passages)
        if fields is not None and self._fetched_fields() != fields:
            return replace(hit, source=selected(hit.source, fields))
        return hit

    def _fetched_fields(self) -> Sequence[str] | None:
        """The source fields to ask for, or None for all."""
        fields, wants_passages = self._options.fields, self._options.passages
        if fields is None:
            return None
        # The cluster takes ten times as long to filter passages out of a source as to send them.
        if self._field.passages and (fields or wants_passages) and not self._is_standalone:
            return None
        return [*fields, *self._field.text_fields] if wants_passages else fields

    def _fitting_plan(self) -> plans.Plan | None:
        """A plan gives way to exact search for anything that it was not measured on."""
        options, ranking = self._options, self._ranking
        is_narrowed = options.post_filter or options.routing or options.lexical_query
        if options.mode != "sparse" or options.exact or not options.is_top_hits or is_narrowed:
            return None
        if ranking.filters and not self._filters_late:
            return None
        by_mode = ranking.snapshot.plans
        found = by_mode.get(options.query_mode or self._field.config.query_mode, [])
        found = by_mode.get(plans.READY_VECTORS, found) if ranking.text is None else found
        share = ranking.filter_share if ranking.filters else 1
        return next((plan for plan in found if plan.covers(options.offset + options.k, share)), None)

    def _with_hit_options(self, body: Body) -> Body:
        ranking, options = self._ranking, self._options
        if (fields := self._fetched_fields()) is not None:
            body["_source"] = list(fields) or False
        elif "." in ranking.snapshot.field.name:
            body["_source"] = {"excludes": [ranking.snapshot.field.name]}
        if options.sort:
            body |= {"sort": options.sort, "track_scores": True}
        if options.search_after:
            body["search_after"] = list(options.search_after)
        if options.collapse:
            body["collapse"] = {"field": options.collapse} if isinstance(options.collapse, str) else options.collapse
        if options.highlight and (shown := ranking.snapshot.lexical_fields.shown):
            body["highlight"] = highlighting(ranking.text or "", ranking.vector, shown, self.finds_accents)
        wants_passages = options.passages and self._field.passages
        return body | self._post_filter(
            passages_clause(self._field, ranking.vector, options.passages) if wants_passages else None
        )

    def _post_filter(self, inner_hits: Clause | None = None) -> Body:
        filters = [*as_filters(self._options.post_filter), *(self._ranking.filters if self._filters_late else ())]
        return after_the_query(filters, inner_hits)

    def _summaries(self) -> Body:
        options = self._options
        return ({"track_total_hits": True} if options.wants_total else {}) | (
            {"aggs": options.aggs} if options.aggs else {}
        )


def query_batches(queries: Iterable[Query], options: SearchOptions) -> Iterator[list[Query]]:
    """As many queries as make a response of reasonable size."""
    if isinstance(queries, str):
        raise InputError("Expected a list of queries. Use search for a single one.")
    hits_each = 2 * rrf.depth_for(options.offset + options.k) if options.is_rrf else max(1, options.k)
    return chunks(queries, max(1, min(_BATCH_QUERIES, _BATCH_HITS // hits_each)))


class SearchBatch:
    """Several searches that share their round trips."""

    def __init__(self, rankings: list[Ranking]):
        self.hits = [Hits() for _ in rankings]
        self._open = dict(enumerate(map(Search, rankings)))
        self._sent: list[list[Body]] = []

    def bodies(self) -> list[Body]:
        """The requests of the next round trip; none once every search has its hits."""
        self._sent = [search.bodies() for search in self._open.values()]
        return [body for bodies in self._sent for body in bodies]

    @property
    def has_empty_result(self) -> bool:
        """Whether some search found nothing, which may mean that the vectors are gone."""
        return not all(hits or hits.total for hits in self.hits)

    def read(self, responses: list[SearchResponse]) -> None:
        """Take the responses to `bodies`, in the same order."""
        remaining = iter(responses)
        for (position, search), bodies in zip(list(self._open.items()), self._sent, strict=True):
            if (hits := search.read([next(remaining) for _ in bodies])) is not None:
                self.hits[position] = hits
                del self._open[position]

    def recover_from(self, error: ClusterError) -> None:
        """Go on without accents in the highlights if the cluster allows no `regexp`. Any other error is raised."""
        searches = [search for search in self._open.values() if search.finds_accents]
        if "allow_expensive_queries" not in str(error) or not searches:
            raise error
        for search in searches:
            search.finds_accents = False
