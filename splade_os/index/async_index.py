"""Searching through an `AsyncOpenSearch` client."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from splade_os.cluster.async_cluster import AsyncCluster, BlockingCluster
from splade_os.cluster.calls import search_call
from splade_os.encoding.encoder import Location
from splade_os.encoding.runtime import Runtime
from splade_os.errors import ClusterError
from splade_os.index.mapping.snapshot import FieldSnapshot, OpenOptions
from splade_os.index.mapping.watcher import FieldWatcher
from splade_os.index.queries import Clause, Filter
from splade_os.index.search.execution import SearchBatch, query_batches
from splade_os.index.search.hits import Hits
from splade_os.index.search.hybrid.calibration import Calibration
from splade_os.index.search.options import SearchOptions, takes_search_options
from splade_os.index.search.ranking import rankings
from splade_os.index.search.selectivity import Selectivity
from splade_os.vectors import Query


class AsyncSparseIndex:
    """`SparseIndex`'s searches, for asyncio. Models load and run in a thread, so the event loop stays free."""

    def __init__(self, cluster: AsyncCluster, snapshot: FieldSnapshot):
        self.name = snapshot.name
        self._cluster = cluster
        self._watcher = FieldWatcher(snapshot)
        self._calibration = Calibration()
        self._selectivity = Selectivity()
        self._is_rereading = False

    @classmethod
    async def open(
        cls,
        client: Any,
        name: str,
        *,
        field: str | None = None,
        model: Location | None = None,
        exact: bool = False,
        device: str | None = None,
        threads: int | None = None,
        trust_remote_code: bool = False,
    ) -> AsyncSparseIndex:
        """Open an index that has vectors. The model and its settings come from the index's `_meta`.

        Args:
            client: An `opensearchpy.AsyncOpenSearch`.
            name: An index, an alias or a pattern.
            field: The vector field. Without one, searches follow the index's default field, also when it changes.
            model: Where the index's model lies on this machine, if elsewhere. For a field that another tool
                wrote, the model that made it.
            exact: Encode in full fp32 precision.
            device: `cpu`, `cuda`, `cuda:N` or `mps`. By default a GPU, if one can be used.
            threads: The CPU threads for encoding. By default all that this process may use.
            trust_remote_code: Run code that comes with the checkpoint.
        """
        cluster = AsyncCluster(client)
        blocking = BlockingCluster(cluster, asyncio.get_running_loop())
        opening = OpenOptions(field, model, Runtime(exact, device, threads, trust_remote_code))
        return cls(cluster, await asyncio.to_thread(FieldSnapshot.read, blocking, name, opening))

    @takes_search_options
    async def search(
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
        return (await self._search([query], SearchOptions.among(locals())))[0]

    @takes_search_options
    async def search_many(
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
        return await self._search(queries, SearchOptions.among(locals()))

    async def _search(self, queries: Iterable[Query], options: SearchOptions) -> list[Hits]:
        hits: list[Hits] = []
        for part in query_batches(queries, options):
            snapshot = await self._searchable()
            find_factor = partial(self._calibration.factor, self._blocking(), snapshot)
            find_share = partial(self._selectivity.share, self._blocking(), self.name)
            batch = SearchBatch(await asyncio.to_thread(rankings, snapshot, part, options, find_factor, find_share))
            while bodies := batch.bodies():
                try:
                    batch.read(await self._cluster.call(search_call(self.name, bodies, options.url_parameters)))
                except ClusterError as error:
                    batch.recover_from(error)
            if batch.has_empty_result:
                await self._searchable(is_urgent=True)
            hits += batch.hits
        return hits

    def _blocking(self) -> BlockingCluster:
        return BlockingCluster(self._cluster, asyncio.get_running_loop())

    async def _searchable(self, is_urgent: bool = False) -> FieldSnapshot:
        # One at a time, so that a slow cluster cannot use up the loop's threads.
        if not self._is_rereading and self._watcher.take_turn(is_urgent):
            self._is_rereading = True
            try:
                await asyncio.to_thread(self._watcher.reread, self._blocking())
            finally:
                self._is_rereading = False
        return self._watcher.searchable()
