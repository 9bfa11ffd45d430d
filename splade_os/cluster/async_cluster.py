"""Calls through an `AsyncOpenSearch` client, with the same retries and errors."""

import asyncio
from typing import Any

from opensearchpy import exceptions

from splade_os.cluster.calls import Call
from splade_os.cluster.failures import Backoff, from_exception
from splade_os.errors import ClusterError


class AsyncCluster:
    def __init__(self, client: Any):
        self._transport = client.transport

    async def call(self, call: Call) -> Any:
        backoff = Backoff(0)
        while True:
            try:
                return await self.attempt(call)
            except ClusterError as error:
                await asyncio.sleep(backoff.pause_after(error))

    async def attempt(self, call: Call) -> Any:
        # The transport makes its connections only once an event loop runs.
        await self._transport._async_call()
        connection = self._transport.get_connection()
        try:
            _, _, text = await call.perform(connection)
        except exceptions.TransportError as error:
            raise from_exception(error, self._transport, connection) from None
        return call.read(text, connection.host)
