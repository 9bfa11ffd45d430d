from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import note


@click.command("switch")
@options.index_name
@click.argument("field")
@click.option("--force", is_flag=True, help="Even if the field's backfill is incomplete.")
@options.query_side
@options.connection
def command(*, name: str, field: str, force: bool, settings: dict[str, Any], client: Any) -> None:
    """Make FIELD the vector field that searches of INDEX use by default.

    The options also change how its queries are encoded, or record that its model has moved.

    Example: splade-os switch articles splade_v2
    """
    from splade_os.encoding.encoder import SpladeEncoder
    from splade_os.index.sparse_index import SparseIndex

    index = SparseIndex.open(client, name, field=field)
    if settings:
        encoder = SpladeEncoder.from_pretrained(**index.field.config.options(settings))
        index = SparseIndex.prepare(client, name, encoder, index.field.weighted_fields, field=field)
    index.make_default(force=force)
    note(f"Searches of {name} now use {field}.")
