from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.progress import watched_job


@click.command("remove")
@options.index_name
@click.option("--field", help="The vector field. Needed if the index has ever had several.")
@options.versioning
@options.throttle
@options.failures
@options.as_json
@options.connection
def command(
    *,
    name: str,
    field: str | None,
    versioning: Any,
    throttle: dict[str, Any],
    failures: Path | None,
    as_json: bool,
    client: Any,
) -> None:
    """Take a field's vectors out of every document of INDEX.

    Example: splade-os remove articles --field splade
    """
    from splade_os.cluster.bulk.writer import Throttle
    from splade_os.cluster.cluster import Cluster
    from splade_os.index.write.context import WriteContext
    from splade_os.index.write.removal import remove_vectors

    total = Cluster(client).count(name)
    with watched_job("remove", lambda: total, failures, as_json) as report:
        remove_vectors(
            WriteContext(Cluster(client).for_job(), name, report, Throttle(**throttle), versioning=versioning), field
        )
