import json
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.jobs import watched_job
from splade_os.cli.targets import index_for_writing
from splade_os.cli.terminal import print_json, say


@click.command("backfill")
@options.index_name
@options.field
@click.option("--follow", is_flag=True, help="Keep up with new and changed documents until stopped.")
@click.option("--dry-run", is_flag=True, help="Check and estimate; change nothing.")
@click.option("--retry", type=options.FILE, help="Only the documents in this file of failures.")
@options.versioning
@options.encoding
@options.pace
@options.failures
@options.as_json
@options.connection
def command(
    *,
    name: str,
    field: str | None,
    follow: bool,
    dry_run: bool,
    retry: Path | None,
    versioning: Any,
    text_fields: tuple[str, ...],
    settings: dict[str, Any],
    exact: bool,
    runtime: dict[str, Any],
    pace: dict[str, Any],
    failures: Path | None,
    as_json: bool,
    client: Any,
) -> None:
    """Add vectors to the documents that INDEX already has, while it stays in use.

    Example: splade-os backfill articles --text-field title --text-field body --dry-run
    """
    from splade_os.cluster.cluster import Cluster
    from splade_os.formats.documents import usual_text_fields
    from splade_os.formats.records import RecordReader
    from splade_os.index.catalog import read_indexes
    from splade_os.index.installation import source_fields

    cluster = Cluster(client)
    indexes = read_indexes(cluster, name)

    def choose_text_fields() -> list[str]:
        found = source_fields(cluster, name, indexes)
        return list(text_fields) or [path for path in usual_text_fields(found) if path in found]

    index = index_for_writing(
        client,
        name,
        field,
        text_fields=text_fields,
        choose_text_fields=choose_text_fields,
        settings=settings,
        runtime={**runtime, "exact": exact},
    )
    if dry_run:
        estimate = index.estimate_backfill(versioning=versioning, **pace)
        (print_json if as_json else _print_estimate)(estimate)
        return
    ids = [record["_id"] for record in RecordReader([retry]) if "_id" in record] if retry else None
    total = cluster.count(name) if ids is None else len(ids)
    with watched_job("backfill", lambda: total, failures, as_json) as report:
        index.backfill(follow=follow, ids=ids, versioning=versioning, report=report, **pace)


def _print_estimate(estimate: dict[str, Any]) -> None:
    say("All checks passed, and nothing was changed. The mapping would gain, beside a record in _meta:")
    say(json.dumps(estimate["mapping"], indent=2))
    say(f"To encode: {'about ' * estimate['sampled']}{estimate['to_encode']:,} of {estimate['documents']:,} documents.")
    say(f"Time: about {timedelta(seconds=round(estimate['estimated_seconds']))} of encoding on this machine.")
    say(f"Size: about {estimate['estimated_bytes'] / 2**20:,.1f} MiB more for each copy of the index.")
    say("To keep the vectors out of your own responses, add this to your searches (not to the mapping):")
    say(json.dumps(estimate["hide_from_responses"]))
