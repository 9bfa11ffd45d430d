"""SPLADE v2 ranking for a stock OpenSearch cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from splade_os.cluster.connection import connect
    from splade_os.encoding.encoder import SpladeEncoder
    from splade_os.errors import SpladeError
    from splade_os.index.async_index import AsyncSparseIndex
    from splade_os.index.sparse_index import SparseIndex

__all__ = ["AsyncSparseIndex", "SparseIndex", "SpladeEncoder", "SpladeError", "connect"]

# Imported on first use, so that the CLI starts quickly.
_MODULES = {
    "AsyncSparseIndex": "index.async_index",
    "SparseIndex": "index.sparse_index",
    "SpladeEncoder": "encoding.encoder",
    "SpladeError": "errors",
    "connect": "cluster.connection",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
