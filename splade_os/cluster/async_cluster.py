"""Calls through an `AsyncOpenSearch` client, with the same retries and errors."""

import asyncio
from typing import Any

from opensearchpy import exceptions

from splade_os.cluster.calls import Call
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.failures import Backoff, from_exception
from splade_os.errors import ClusterError


class AsyncCluster:
    """`Cluster`'s counterpart for an `AsyncOpenSearch` client."""

    def __init__(self, client: Any):
        self.client = client
        self._transport = client.transport

    async def call(self, call: Call) -> Any:
        """Send a request, and retry it a few times while the cluster is busy."""
        backoff = Backoff(0)
        while True:
            try:
                return await self.attempt(call)
            except ClusterError as error:
                await asyncio.sleep(backoff.pause_after(error))

    async def attempt(self, call: Call) -> Any:
        """Send a request once."""
        # The transport makes its connections only once an event loop runs.
        await self._transport._async_call()
        connection = self._transport.get_connection()
        try:
            _, _, text = await call.perform(connection)
        except exceptions.TransportError as error:
            raise from_exception(error, self._transport, connection) from None
        return call.read(text, connection.host)


class BlockingCluster(Cluster):
    """Lets code that was written for `Cluster` use an async client. Call it from a thread other than the loop's."""

    def __init__(self, cluster: AsyncCluster, loop: asyncio.AbstractEventLoop):
        super().__init__(cluster.client)
        self._cluster = cluster
        self._loop = loop

    def attempt(self, call: Call) -> Any:
        """Send a request once on the event loop, and wait for its answer."""
        return asyncio.run_coroutine_threadsafe(self._cluster.attempt(call), self._loop).result()
