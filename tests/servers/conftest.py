"""Servers that are assembled from their makers' parts: `make test-servers`."""

import uuid
from contextlib import ExitStack

import pytest

from splade_os import connect
from tests.support import servers


@pytest.fixture(scope="package")
def assembled():
    """Gives the running server of a name. One runs at a time."""
    running = {}
    with ExitStack() as stack:

        def start(name):
            if name not in running:
                stack.close()
                running.clear()
                running[name] = stack.enter_context(servers.running(name))
            return running[name]

        yield start


@pytest.fixture
def server(request, assembled):
    """The server that a module names in SERVER, or a test in its parameter."""
    return assembled(getattr(request, "param", None) or request.module.SERVER)


@pytest.fixture
def client(server):
    return connect(**server.connection)


@pytest.fixture
def name(client):
    prefix = f"articles-{uuid.uuid4().hex[:12]}"
    yield prefix
    for index in client.indices.get(index=f"{prefix}*"):
        client.indices.delete(index=index)


@pytest.fixture
def log_in(monkeypatch):
    """Makes commands use this connection."""

    def use(connection):
        for key, value in connection.items():
            monkeypatch.setenv(f"SPLADE_OS_{key.upper()}", value)
        return connect(**connection)

    return use
