"""Running the service, in one process or in several that share a port."""

import os
import socket
import tempfile
from collections.abc import Callable
from functools import partial

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from splade_os.errors import InputError
from splade_os.index.sparse_index import SparseIndex
from splade_os.service.app import create_app
from splade_os.service.request_metrics import SHARED_FOLDER_VARIABLE

# A worker that is loading its model answers its supervisor late.
_WORKER_PATIENCE_SECONDS = 120


def serve(
    open_index: Callable[[], SparseIndex], host: str, port: int, workers: int, on_ready: Callable[[], None]
) -> None:
    """Serve until a signal comes.

    Args:
        open_index: Opens the index, once here and once in each worker. It must be picklable.
        host: The address to listen on.
        port: The port.
        workers: How many processes answer requests.
        on_ready: Is called when the index has been opened and the port is bound.
    """
    # Also with workers: an error is then reported once, and the fast path is cached for all of them.
    app = _warm_app(open_index)
    options = {"log_config": None, "access_log": False, "timeout_worker_healthcheck": _WORKER_PATIENCE_SECONDS}
    with _listening(host, port) as listener:
        on_ready()
        if workers == 1:
            uvicorn.Server(uvicorn.Config(app, **options)).run([listener])  # type: ignore[arg-type]
            return
        del app
        with tempfile.TemporaryDirectory(prefix="splade-os-metrics-") as folder:
            os.environ[SHARED_FOLDER_VARIABLE] = folder
            config = uvicorn.Config(partial(_warm_app, open_index), factory=True, workers=workers, **options)  # type: ignore[arg-type]
            Multiprocess(config, sockets=[listener]).run()


def _warm_app(open_index: Callable[[], SparseIndex]) -> FastAPI:
    index = open_index()
    if index.field.config.query_mode == "expand":
        index.encoder.prepare()
    index.vector("warm up")
    return create_app(index)


def _listening(host: str, port: int) -> socket.socket:
    try:
        family, *_ = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --host or --port."
        ) from None
    # Connections inherit it. Without it, an answer's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
