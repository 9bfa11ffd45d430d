from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import note, print_json


@click.command("template")
@options.index_name
@click.option("--install", metavar="NAME", help="Store it in the cluster under this name, instead of printing it.")
@options.field
@options.connection
def command(*, name: str, install: str | None, field: str | None, client: Any) -> None:
    """Print a component template that gives future indexes the vector field of INDEX.

    Example: splade-os template articles --install articles-splade
    """
    from splade_os.cluster.calls import path
    from splade_os.index.sparse_index import SparseIndex

    index = SparseIndex.open(client, name, field=field)
    if install is None:
        print_json(index.component_template())
        return
    index.cluster.request("PUT", path("_component_template", install), index.component_template())
    note(f"Stored the component template {install}. Add it to composed_of in your index template.")
