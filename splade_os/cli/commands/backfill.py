import json
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.progress import watched_job
from splade_os.cli.targets import Target
from splade_os.cli.terminal import print_json, say


@click.command("backfill")
@options.index_name
@options.field
@click.option("--follow", is_flag=True, help="Keep up with new and changed documents until stopped.")
@click.option("--dry-run", is_flag=True, help="Check and estimate; change nothing.")
@click.option("--retry", type=options.FILE, help="Only the documents in this file of failures.")
@options.versioning
@options.encoding
@options.spread
@options.throttle
@options.failures
@options.as_json
@options.connection_settings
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
    runtime: dict[str, Any],
    part: Any,
    ray: str | None,
    throttle: dict[str, Any],
    failures: Path | None,
    as_json: bool,
    connection: dict[str, Any],
) -> None:
    """Add vectors to the documents that INDEX already has, while it stays in use.

    Example: splade-os backfill articles --text-field title --text-field body --dry-run
    """
    from splade_os.formats.readers.records import RecordReader
    from splade_os.index.mapping.installation import source_fields, usual_source_fields
    from splade_os.workers.running import run
    from splade_os.workers.tasks import BackfillTask

    target = Target(connection, name, field)

    def choose_text_fields() -> list[str]:
        return list(text_fields) or usual_source_fields(source_fields(target.cluster, name, target.indexes))

    index = target.index_for_writing(text_fields, choose_text_fields, settings, runtime)
    if dry_run:
        estimate = index.estimate_backfill(versioning=versioning, **throttle)
        (print_json if as_json else _print_estimate)(estimate)
        return
    ids = [record["_id"] for record in RecordReader([retry]) if "_id" in record] if retry else None
    total = part.share_of(target.cluster.count(name) if ids is None else len(ids))
    asked = {"follow": follow, "ids": ids, "versioning": versioning, **throttle}
    task = BackfillTask(connection=connection, name=name, field=index.field, options=asked, part=part, runtime=runtime)
    with watched_job("backfill", lambda: total, failures, as_json) as report:
        run(task, report, ray)


def _print_estimate(estimate: dict[str, Any]) -> None:
    say("All checks passed, and nothing was changed. The mapping would gain, beside a record in _meta:")
    say(json.dumps(estimate["mapping"], indent=2))
    say(f"To encode: {'about ' * estimate['sampled']}{estimate['to_encode']:,} of {estimate['documents']:,} documents.")
    say(f"Time: about {timedelta(seconds=round(estimate['estimated_seconds']))} of encoding on this machine.")
    say(f"Size: about {estimate['estimated_bytes'] / 2**20:,.1f} MiB more for each copy of the index.")
    say("To keep the vectors out of your own responses, add this to your searches (not to the mapping):")
    say(json.dumps(estimate["hide_from_responses"]))
