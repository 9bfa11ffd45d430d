"""What listens on a port: the `serve` application, and a job's health and metrics."""

from typing import Any


def __getattr__(name: str) -> Any:
    # On first use, as a job's metrics must not need the `serve` extra.
    if name == "create_app":
        from splade_os.service.app import create_app

        return create_app
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
