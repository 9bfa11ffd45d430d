"""Searching through an `AsyncOpenSearch` client."""

import asyncio
from collections.abc import Iterable
from typing import Any

from splade_os.cluster.async_cluster import AsyncCluster
from splade_os.cluster.calls import Call, path, search_call
from splade_os.cluster.failures import unless_transient
from splade_os.encoding.encoder import Location
from splade_os.index import catalog
from splade_os.index.hits import Hit
from splade_os.index.options import SearchOptions
from splade_os.index.searching import Rounds, query_batches, searches
from splade_os.index.view import Choice, View
from splade_os.vectors import Query


class AsyncSparseIndex:
    """`SparseIndex`'s searches. Models load and run in a thread, so the event loop stays free."""

    def __init__(self, cluster: AsyncCluster, view: View):
        self._cluster = cluster
        self._view = view

    @classmethod
    async def open(
        cls, client: Any, name: str, *, field: str | None = None, model: Location | None = None, **runtime: Any
    ) -> "AsyncSparseIndex":
        cluster = AsyncCluster(client)
        indexes = catalog.indexes_in(await cluster.call(Call("GET", path(name, "_mapping"))), name)
        return cls(cluster, await asyncio.to_thread(View.stored, name, indexes, Choice(field, model, runtime)))

    async def search(self, query: Query, k: int = 10, **options: Any) -> list[Hit]:
        return (await self.search_many([query], k, **options))[0]

    async def search_many(self, queries: Iterable[Query], k: int = 10, **options: Any) -> list[list[Hit]]:
        asked, hits = SearchOptions(k, **options), []
        if self._view.is_old:
            self._view = self._view.touched()
            with unless_transient():
                mappings = await self._cluster.attempt(Call("GET", path(self._view.name, "_mapping")))
                self._view = await asyncio.to_thread(self._view.updated, catalog.indexes_in(mappings, self._view.name))
        self._view.require_not_removed()
        for batch in query_batches(queries, asked):
            rounds = Rounds(await asyncio.to_thread(searches, self._view, batch, asked))
            while bodies := rounds.bodies():
                rounds.read(await self._cluster.call(search_call(self._view.name, bodies)))
            hits += rounds.hits
        return hits
