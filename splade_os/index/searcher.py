"""The searching half of `SparseIndex`."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from splade_os.cluster.cluster import Cluster
from splade_os.encoding.encoder import SpladeEncoder
from splade_os.errors import ClusterError
from splade_os.index.mapping import catalog
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.mapping.watcher import FieldWatcher
from splade_os.index.queries import Clause, Filter
from splade_os.index.search.execution import Body, Search, SearchBatch, query_batches
from splade_os.index.search.explanation import Explanation, explain
from splade_os.index.search.hits import Hits
from splade_os.index.search.hybrid.calibration import Calibration
from splade_os.index.search.options import SearchOptions, takes_search_options
from splade_os.index.search.ranking import Ranking, query_vectors, rankings
from splade_os.index.search.selectivity import Selectivity
from splade_os.index.search.tuning import Tuning, tune
from splade_os.vectors import Query, Vector


class Searcher:
    """Searches one vector field of an index, an alias or a pattern. Get one from `SparseIndex.open`."""

    def __init__(self, cluster: Cluster, snapshot: FieldSnapshot):
        self.cluster = cluster
        self.name = snapshot.name
        self._watcher = FieldWatcher(snapshot)
        self._calibration = Calibration()
        self._selectivity = Selectivity()

    @property
    def snapshot(self) -> FieldSnapshot:
        """What the mappings said when they were last read."""
        return self._watcher.snapshot

    @property
    def field(self) -> VectorField:
        """The vector field, with its `name`, its `text_fields` and its encoder's `config`."""
        return self.snapshot.field

    @property
    def encoder(self) -> SpladeEncoder:
        """The encoder that makes this field's vectors."""
        return self.snapshot.field_encoder.encoder()

    @takes_search_options
    def search(
        self,
        query: Query,
        k: int = 10,
        *,
        offset: int = 0,
        mode: str | None = None,
        filter: Filter = None,
        query_mode: str | None = None,
        exact: bool = False,
        fields: Sequence[str] | None = None,
        passages: int = 0,
        highlight: bool = False,
        sort: Any = None,
        lexical_query: Clause | None = None,
        fusion: str = SearchOptions.fusion,
        weight: float = SearchOptions.weight,
        cutoff: bool | float | None = None,
        aggs: dict[str, Any] | None = None,
        total: bool = False,
        collapse: str | dict[str, Any] | None = None,
        search_after: Sequence[Any] | None = None,
        post_filter: Filter = None,
        routing: str | None = None,
    ) -> Hits:
        """Return the best documents for a query, best first.

        Args:
            query: A text, or a map from term to weight.
        """
        return self._search([query], SearchOptions.among(locals()))[0]

    @takes_search_options
    def search_many(
        self,
        queries: Iterable[Query],
        k: int = 10,
        *,
        offset: int = 0,
        mode: str | None = None,
        filter: Filter = None,
        query_mode: str | None = None,
        exact: bool = False,
        fields: Sequence[str] | None = None,
        passages: int = 0,
        highlight: bool = False,
        sort: Any = None,
        lexical_query: Clause | None = None,
        fusion: str = SearchOptions.fusion,
        weight: float = SearchOptions.weight,
        cutoff: bool | float | None = None,
        aggs: dict[str, Any] | None = None,
        total: bool = False,
        collapse: str | dict[str, Any] | None = None,
        search_after: Sequence[Any] | None = None,
        post_filter: Filter = None,
        routing: str | None = None,
    ) -> list[Hits]:
        """Return the hits of each query. They are encoded in batches, and sent many to a request.

        Args:
            queries: Texts, or maps from term to weight.
        """
        return self._search(queries, SearchOptions.among(locals()))

    def vector(self, query: Query, *, query_mode: str | None = None) -> Vector:
        """Return a query's map from term to weight.

        Args:
            query: A text, or a map to check.
            query_mode: `expand`, `terms` or `idf`. By default, the index's.
        """
        return query_vectors(self._searchable(), [query], query_mode)[0]

    @takes_search_options
    def query(
        self,
        query: Query,
        *,
        mode: str | None = None,
        filter: Filter = None,
        query_mode: str | None = None,
        lexical_query: Clause | None = None,
        weight: float = SearchOptions.weight,
        cutoff: bool | float | None = None,
    ) -> Clause:
        """Return one clause that ranks by the query, to put anywhere inside your own request.

        Pass `cutoff=True` if that request sorts, counts or aggregates.

        Args:
            query: A text, or a map from term to weight.
        """
        return self._rankings([query], SearchOptions.among(locals()))[0].clause()

    @takes_search_options
    def request(
        self,
        query: Query,
        k: int = 10,
        *,
        offset: int = 0,
        mode: str | None = None,
        filter: Filter = None,
        query_mode: str | None = None,
        exact: bool = False,
        fields: Sequence[str] | None = None,
        passages: int = 0,
        highlight: bool = False,
        sort: Any = None,
        lexical_query: Clause | None = None,
        fusion: str = SearchOptions.fusion,
        weight: float = SearchOptions.weight,
        cutoff: bool | float | None = None,
        aggs: dict[str, Any] | None = None,
        total: bool = False,
        collapse: str | dict[str, Any] | None = None,
        search_after: Sequence[Any] | None = None,
        post_filter: Filter = None,
        routing: str | None = None,
        final: bool = False,
    ) -> Body:
        """Return a whole search body, with any tuned plan, for any client to send. Its hits leave the vectors out.

        Args:
            query: A text, or a map from term to weight.
            final: You will add nothing to the body. A broad filter then becomes its `post_filter`, which is several
                times faster, but which an aggregation would ignore.
        """
        return Search(self._rankings([query], SearchOptions.among(locals()), final)[0]).standalone_body()

    @takes_search_options
    def requests(
        self,
        query: Query,
        k: int = 10,
        *,
        offset: int = 0,
        mode: str | None = None,
        filter: Filter = None,
        query_mode: str | None = None,
        exact: bool = False,
        fields: Sequence[str] | None = None,
        passages: int = 0,
        highlight: bool = False,
        sort: Any = None,
        lexical_query: Clause | None = None,
        fusion: str = SearchOptions.fusion,
        weight: float = SearchOptions.weight,
        cutoff: bool | float | None = None,
        aggs: dict[str, Any] | None = None,
        total: bool = False,
        collapse: str | dict[str, Any] | None = None,
        search_after: Sequence[Any] | None = None,
        post_filter: Filter = None,
        routing: str | None = None,
    ) -> list[Body]:
        """Return the bodies that `search` sends in one round trip: one, or several for rank fusion.

        Args:
            query: A text, or a map from term to weight.
        """
        return Search(self._rankings([query], SearchOptions.among(locals()), is_final=True)[0]).bodies()

    def tune(
        self, queries: Iterable[Query] | None = None, *, query_mode: str | None = None, dry_run: bool = False
    ) -> Tuning:
        """Find and store the fastest search plans that return 99% of the exact top 10, 25 and 100.

        Args:
            queries: At least 40 real queries. By default, a few words are picked from random documents.
            query_mode: The query mode to tune. By default, the index's.
            dry_run: Measure, and store nothing.
        """
        tuning = tune(self.cluster.for_job(), self._searchable(), queries, query_mode, dry_run)
        self._watcher.adopt(self.snapshot.updated(catalog.read_indexes(self.cluster, self.name)))
        return tuning

    @takes_search_options
    def explain(
        self,
        query: Query,
        document_id: str | int,
        other_id: str | int | None = None,
        *,
        mode: str | None = None,
        filter: Filter = None,
        query_mode: str | None = None,
        lexical_query: Clause | None = None,
        weight: float = SearchOptions.weight,
        cutoff: bool | float | None = None,
    ) -> Explanation:
        """Split a document's score by term, or say why it did not match.

        Args:
            query: A text, or a map from term to weight.
            document_id: The document's `_id`.
            other_id: The `_id` of a second document, to compare it with.
        """
        (ranking,) = self._rankings([query], SearchOptions.among(locals()))
        return explain(self.cluster, ranking, str(document_id), None if other_id is None else str(other_id))

    def check_health(self) -> None:
        """Raise a `SpladeError` unless the cluster answers and every index behind the name has its vectors."""
        self._watcher.check_health(self.cluster)

    def _search(self, queries: Iterable[Query], options: SearchOptions) -> list[Hits]:
        hits: list[Hits] = []
        for part in query_batches(queries, options):
            batch = SearchBatch(self._rankings(part, options, is_final=True))
            while bodies := batch.bodies():
                try:
                    batch.read(self.cluster.search_all(self.name, bodies, options.url_parameters))
                except ClusterError as error:
                    batch.recover_from(error)
            if batch.has_empty_result:
                self._searchable(is_urgent=True)
            hits += batch.hits
        return hits

    def _rankings(self, queries: Sequence[Query], options: SearchOptions, is_final: bool = False) -> list[Ranking]:
        snapshot = self._searchable()
        find_factor = partial(self._calibration.factor, self.cluster, snapshot)
        find_share = partial(self._selectivity.share, self.cluster, self.name) if is_final else None
        return rankings(snapshot, queries, options, find_factor, find_share)

    def _searchable(self, is_urgent: bool = False) -> FieldSnapshot:
        self._keep_up(is_urgent)
        return self._watcher.searchable()

    def _keep_up(self, is_urgent: bool = False) -> None:
        if self._watcher.take_turn(is_urgent):
            self._watcher.reread(self.cluster)
