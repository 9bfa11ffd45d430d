"""Searching through an `AsyncOpenSearch` client."""

import asyncio
from collections.abc import Iterable
from typing import Any

from splade_os.cluster.async_cluster import AsyncCluster
from splade_os.cluster.calls import Call, path, search_call
from splade_os.cluster.failures import unless_transient
from splade_os.encoding.encoder import Location
from splade_os.index.mapping import catalog
from splade_os.index.mapping.snapshot import FieldSnapshot, OpenOptions
from splade_os.index.search.execution import SearchBatch, query_batches, searches
from splade_os.index.search.hits import Hit
from splade_os.index.search.options import SearchOptions
from splade_os.vectors import Query


class AsyncSparseIndex:
    """`SparseIndex`'s searches. Models load and run in a thread, so the event loop stays free."""

    def __init__(self, cluster: AsyncCluster, snapshot: FieldSnapshot):
        self._cluster = cluster
        self._snapshot = snapshot

    @classmethod
    async def open(
        cls, client: Any, name: str, *, field: str | None = None, model: Location | None = None, **runtime: Any
    ) -> "AsyncSparseIndex":
        cluster = AsyncCluster(client)
        indexes = catalog.indexes_in(await cluster.call(Call("GET", path(name, "_mapping"))), name)
        return cls(
            cluster, await asyncio.to_thread(FieldSnapshot.stored, name, indexes, OpenOptions(field, model, runtime))
        )

    async def search(self, query: Query, k: int = 10, **options: Any) -> list[Hit]:
        return (await self.search_many([query], k, **options))[0]

    async def search_many(self, queries: Iterable[Query], k: int = 10, **options: Any) -> list[list[Hit]]:
        asked, hits = SearchOptions(k, **options), []
        if self._snapshot.is_old:
            self._snapshot = self._snapshot.touched()
            with unless_transient():
                mappings = await self._cluster.attempt(Call("GET", path(self._snapshot.name, "_mapping")))
                self._snapshot = await asyncio.to_thread(
                    self._snapshot.updated, catalog.indexes_in(mappings, self._snapshot.name)
                )
        self._snapshot.require_not_removed()
        for batch in query_batches(queries, asked):
            rounds = SearchBatch(await asyncio.to_thread(searches, self._snapshot, batch, asked))
            while bodies := rounds.bodies():
                rounds.read(await self._cluster.call(search_call(self._snapshot.name, bodies)))
            hits += rounds.hits
        return hits
