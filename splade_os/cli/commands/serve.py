from functools import partial
from typing import TYPE_CHECKING, Any

import click

from splade_os.cli import options
from splade_os.cli.logs import Style, log_style, show_logs
from splade_os.cli.progress import settle_in
from splade_os.cli.terminal import note
from splade_os.extras import require_extra

if TYPE_CHECKING:
    from splade_os.index.sparse_index import SparseIndex


@click.command("serve")
@options.index_name
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The service has no authentication of its own.")
@click.option("--workers", type=click.IntRange(1, 256), default=1, show_default=True, help="Processes; one a core.")
@options.field
@options.model_location
@options.runtime
@options.connection_settings
def command(
    *,
    name: str,
    port: int,
    host: str,
    workers: int,
    field: str | None,
    model: str | None,
    runtime: dict[str, Any],
    connection: dict[str, Any],
) -> None:
    """Serve query clauses and vectors for INDEX over HTTP. It returns no stored document.

    Example: splade-os serve articles --port 8000
    """
    require_extra("serve", "The service")
    from splade_os.encoding.runtime import usable_cores
    from splade_os.service.server import serve

    settle_in()
    opening = {"field": field, "model": model, "threads": max(1, usable_cores() // workers)} | runtime
    ready = partial(note, f"Serving {name}. The API is described at http://{host}:{port}/docs")
    serve(partial(_open_index, connection, name, opening, log_style()), host, port, workers, ready)


def _open_index(connection: dict[str, Any], name: str, opening: dict[str, Any], style: Style) -> SparseIndex:
    from splade_os.cluster.connection import connect
    from splade_os.index.sparse_index import SparseIndex

    # A worker starts afresh.
    show_logs(style)
    return SparseIndex.open(connect(**connection), name, **opening)
