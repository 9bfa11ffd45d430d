from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import note


@click.command("dashboards")
@options.index_name
@click.option("-o", "--output", type=options.FILE, help="Write the saved objects to this .ndjson file.")
@click.option("--import", "target", metavar="URL", help="Import them into this Dashboards, with the same credentials.")
@click.option("--tenant", help="The tenant to import into, such as global. [default: the user's]")
@options.field
@options.connection_settings
def command(
    *,
    name: str,
    output: Path | None,
    target: str | None,
    tenant: str | None,
    field: str | None,
    connection: dict[str, Any],
) -> None:
    """Make a dashboard of the terms of INDEX, for OpenSearch Dashboards or Kibana.

    Example: splade-os dashboards articles --import http://localhost:5601
    """
    from splade_os.cluster.connection import connect
    from splade_os.formats.files import create
    from splade_os.index.sparse_index import SparseIndex
    from splade_os.inspection.dashboards import import_objects, saved_objects, to_ndjson

    if not output and not target:
        raise click.UsageError("Give -o FILE or --import URL.")
    if tenant and not target:
        raise click.UsageError("--tenant needs --import URL.")
    objects = saved_objects(SparseIndex.open(connect(**connection), name, field=field))
    if output:
        with create(output) as file:
            file.write(to_ndjson(objects))
    if target:
        connection["url"] = target
        import_objects(connect(**connection), objects, tenant)
        note(f"Imported {len(objects)} objects. Open the dashboard {objects[-1]['attributes']['title']!r}.")
