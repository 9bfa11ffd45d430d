from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.jobs import watched_job


@click.command("remove")
@options.index_name
@click.option("--field", help="The vector field. Needed if the index has ever had several.")
@options.versioning
@options.pace
@options.failures
@options.as_json
@options.connection
def command(
    *,
    name: str,
    field: str | None,
    versioning: Any,
    pace: dict[str, Any],
    failures: Path | None,
    as_json: bool,
    client: Any,
) -> None:
    """Take a field's vectors out of every document of INDEX.

    Example: splade-os remove articles --field splade
    """
    from splade_os.cluster.cluster import Cluster
    from splade_os.cluster.writer import Pace
    from splade_os.index.job import Job
    from splade_os.index.removal import remove_vectors

    total = Cluster(client).count(name)
    with watched_job("remove", lambda: total, failures, as_json) as report:
        remove_vectors(Job(Cluster(client).for_job(), name, report, Pace(**pace)), field, versioning)
