import json
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.progress import settle_in, watched_job
from splade_os.cli.terminal import print_json, say
from splade_os.errors import ClusterError


@click.command("backfill")
@options.index_name
@options.field
@click.option("--follow", is_flag=True, help="Keep up with new and changed documents until stopped.")
@click.option("--delay", type=options.POSITIVE, metavar="SECONDS", help="Leave a document alone so long after a write.")
@options.source
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve /health and Prometheus /metrics there.")
@click.option("--metrics-host", default="127.0.0.1", show_default=True, help="The address to serve them on.")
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
    delay: float | None,
    source: str | None,
    metrics_port: int | None,
    metrics_host: str,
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
    from splade_os.cluster.cluster import Cluster
    from splade_os.cluster.connection import connect
    from splade_os.formats.readers.records import RecordReader
    from splade_os.index.mapping.catalog import read_indexes
    from splade_os.index.mapping.names import DEFAULT_FIELD
    from splade_os.index.mapping.setup.inheritance import open_source
    from splade_os.index.mapping.setup.resolution import resolve_field
    from splade_os.index.mapping.setup.source_fields import source_fields, usual_source_fields
    from splade_os.index.mapping.unmapped import require_no_unmapped_vectors
    from splade_os.workers.running import run
    from splade_os.workers.tasks import BackfillTask, on_first_device

    cluster = Cluster(connect(**connection))
    indexes = read_indexes(cluster, name)
    if not (source or any(index.meta.fields for index in indexes)):
        # Before a model is fetched for it.
        require_no_unmapped_vectors(cluster, indexes[-1], field or DEFAULT_FIELD)
    vector_field = resolve_field(
        name,
        indexes,
        field=field,
        text_fields=text_fields,
        choose_text_fields=lambda named: named or usual_source_fields(source_fields(cluster, name, indexes)),
        settings=settings,
        runtime=on_first_device(runtime),
        source=open_source(cluster, source, field).field if source else None,
    )
    ids = [record["_id"] for record in RecordReader([retry]) if "_id" in record] if retry else None
    task = BackfillTask(
        connection=connection,
        name=name,
        field=vector_field,
        is_field_named=field is not None,
        options={"follow": follow, "delay": delay or 0, "ids": ids, "versioning": versioning, **throttle},
        source=(source, field) if source else None,
        is_watched=metrics_port is not None,
        part=part,
        runtime=runtime,
    )
    if dry_run:
        estimate = task.open_index().estimate_backfill(source=task.open_source(), versioning=versioning, **throttle)
        (print_json if as_json else _print_estimate)(estimate)
        return
    if follow:
        settle_in()
    total = part.share_of(_count(cluster, name) if ids is None else len(ids))
    with watched_job("backfill", lambda: total, failures, as_json) as report, ExitStack() as stack:
        if metrics_port:
            from splade_os.service.job_metrics import serving_metrics

            stack.enter_context(serving_metrics(report, metrics_host, metrics_port, delay or 0))
        run(task, report, ray)


def _count(cluster: Any, name: str) -> int | None:
    """For the progress bar only. It fails where an index behind the name is closed, which a follower passes over."""
    try:
        return cluster.count(name)
    except ClusterError:
        return None


def _print_estimate(estimate: dict[str, Any]) -> None:
    say("All checks passed, and nothing was changed. The mapping would gain, beside a record in _meta:")
    say(json.dumps(estimate["mapping"], indent=2))
    say(f"To encode: {'about ' * estimate['sampled']}{estimate['to_encode']:,} of {estimate['documents']:,} documents.")
    say(f"Time: about {timedelta(seconds=round(estimate['estimated_seconds']))} of encoding on this machine.")
    say(f"Size: about {estimate['estimated_bytes'] / 2**20:,.1f} MiB more for each copy of the index.")
    say("\nWhat changes for you:")
    for effect in estimate["effects"]:
        say(f"- {effect}")
