import click

from splade_os.cli import options
from splade_os.cli.terminal import note
from splade_os.extras import require_extra


@click.command("serve")
@options.index_name
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The service has no authentication of its own.")
@options.stored_index
def command(*, port: int, host: str, open_index: options.OpenIndex) -> None:
    """Serve query clauses and term-weight maps for INDEX over HTTP. It returns no documents.

    Example: splade-os serve articles --port 8000
    """
    require_extra("serve", "The service")
    import uvicorn

    from splade_os.service import create_app

    index = open_index()
    if index.field.config.query_mode == "expand":
        index.encoder.prepare()
    index.vector("warm up")
    note(f"Serving {index.name}. The API is described at http://{host}:{port}/docs")
    uvicorn.run(create_app(index), host=host, port=port, log_level="warning")
