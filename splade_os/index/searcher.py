"""The searching half of `SparseIndex`."""

from collections.abc import Iterable, Sequence
from typing import Any

from splade_os.cluster.cluster import Cluster
from splade_os.encoding.encoder import SpladeEncoder
from splade_os.errors import InputError
from splade_os.index.mapping import catalog
from splade_os.index.mapping.schema import VectorField
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.mapping.watcher import FieldWatcher
from splade_os.index.queries import Clause, Filter
from splade_os.index.search.execution import Body, SearchBatch, query_batches, query_vectors, searches
from splade_os.index.search.explanation import Explanation, explain
from splade_os.index.search.hits import Hit
from splade_os.index.search.options import SearchOptions, takes_search_options
from splade_os.index.search.tuning import Tuning, tune
from splade_os.vectors import Query, Vector


class Searcher:
    """Searches one vector field of an index, an alias or a pattern. Get one from `SparseIndex.open`."""

    def __init__(self, cluster: Cluster, snapshot: FieldSnapshot):
        self.cluster = cluster
        self.name = snapshot.name
        self._watcher = FieldWatcher(snapshot)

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
        mode: str = "sparse",
        filter: Filter = None,
        query_mode: str | None = None,
        exact: bool = False,
        fields: Sequence[str] | None = None,
        highlight: bool = False,
        sort: Any = None,
        lexical_query: Clause | None = None,
        fusion: str = "scores",
        weight: float = 0.5,
    ) -> list[Hit]:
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
        mode: str = "sparse",
        filter: Filter = None,
        query_mode: str | None = None,
        exact: bool = False,
        fields: Sequence[str] | None = None,
        highlight: bool = False,
        sort: Any = None,
        lexical_query: Clause | None = None,
        fusion: str = "scores",
        weight: float = 0.5,
    ) -> list[list[Hit]]:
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

    def query(self, query: Query, *, filter: Filter = None, query_mode: str | None = None) -> Clause:
        """Return a clause that scores the exact dot product, to put inside your own request.

        Args:
            query: A text, or a map from term to weight.
            filter: A clause, or a list of clauses, that every hit must match.
            query_mode: `expand`, `terms` or `idf`. By default, the index's.
        """
        snapshot = self._searchable()
        return snapshot.sparse_query(query_vectors(snapshot, [query], query_mode)[0], filter)

    @takes_search_options
    def request(
        self,
        query: Query,
        k: int = 10,
        *,
        offset: int = 0,
        mode: str = "sparse",
        filter: Filter = None,
        query_mode: str | None = None,
        exact: bool = False,
        fields: Sequence[str] | None = None,
        highlight: bool = False,
        sort: Any = None,
        lexical_query: Clause | None = None,
        fusion: str = "scores",
        weight: float = 0.5,
    ) -> Body:
        """Return a whole search body, with any tuned plan, for any client to send.

        Args:
            query: A text, or a map from term to weight.
        """
        options = SearchOptions.among(locals())
        if mode == "hybrid":
            raise InputError("A hybrid search has two bodies. Use requests() or search().")
        return searches(self._searchable(), [query], options)[0].standalone_body()

    @takes_search_options
    def requests(
        self,
        query: Query,
        k: int = 10,
        *,
        offset: int = 0,
        mode: str = "sparse",
        filter: Filter = None,
        query_mode: str | None = None,
        exact: bool = False,
        fields: Sequence[str] | None = None,
        highlight: bool = False,
        sort: Any = None,
        lexical_query: Clause | None = None,
        fusion: str = "scores",
        weight: float = 0.5,
    ) -> list[Body]:
        """Return the bodies that `search` sends in one round trip: two for a hybrid search, else one.

        Args:
            query: A text, or a map from term to weight.
        """
        return searches(self._searchable(), [query], SearchOptions.among(locals()))[0].bodies

    def tune(
        self, queries: Iterable[Query] | None = None, *, query_mode: str | None = None, dry_run: bool = False
    ) -> Tuning:
        """Find and store the fastest search plan that returns 99% of the exact top ten.

        Args:
            queries: At least 40 real queries. By default, a few words are picked from random documents.
            query_mode: The query mode to tune. By default, the index's.
            dry_run: Measure, and store nothing.
        """
        tuning = tune(self.cluster.for_job(), self._searchable(), queries, query_mode, dry_run)
        self._watcher.adopt(self.snapshot.updated(catalog.read_indexes(self.cluster, self.name)))
        return tuning

    def explain(self, query: Query, document_id: str | int, *, query_mode: str | None = None) -> Explanation:
        """Split a document's score by term, or say why it did not match.

        Args:
            query: A text, or a map from term to weight.
            document_id: The document's `_id`.
            query_mode: `expand`, `terms` or `idf`. By default, the index's.
        """
        snapshot = self._searchable()
        vector = query_vectors(snapshot, [query], query_mode)[0]
        return explain(self.cluster, snapshot, query if isinstance(query, str) else "", vector, str(document_id))

    def check_health(self) -> None:
        """Raise a `SpladeError` unless the cluster answers and every index behind the name has its vectors."""
        self._watcher.check_health(self.cluster)

    def _search(self, queries: Iterable[Query], options: SearchOptions) -> list[list[Hit]]:
        hits: list[list[Hit]] = []
        for part in query_batches(queries, options):
            batch = SearchBatch(searches(self._searchable(), part, options))
            while bodies := batch.bodies():
                batch.read(self.cluster.search_all(self.name, bodies))
            if not all(batch.hits):
                # No hits may mean that the vectors are gone.
                self._searchable(is_urgent=True)
            hits += batch.hits
        return hits

    def _searchable(self, is_urgent: bool = False) -> FieldSnapshot:
        self._keep_up(is_urgent)
        return self._watcher.searchable()

    def _keep_up(self, is_urgent: bool = False) -> None:
        if self._watcher.take_turn(is_urgent):
            self._watcher.reread(self.cluster)
