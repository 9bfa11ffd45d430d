from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.progress import watched_job


@click.command("index")
@options.index_name
@options.files
@options.field
@options.source
@options.id_field
@options.layout
@options.group(
    "vectors",
    {
        "scale": {"type": options.POSITIVE, "help": "Divide the weights of ready vectors by this."},
        "vector_keys": {"type": click.Choice(["tokens", "ids"]), "help": "What ready vectors are keyed by."},
    },
)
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
    files: tuple[Path, ...],
    field: str | None,
    source: str | None,
    id_field: str | None,
    layout: dict[str, Any],
    vectors: dict[str, Any],
    versioning: str,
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
    """Encode documents and write them to INDEX, creating it if needed.

    FILE is JSON Lines, JSON, CSV, TSV, Parquet, a folder, a pattern or -. Run again, it encodes only text that has
    changed.

    Example: splade-os index articles corpus.jsonl --text-field title --text-field body
    """
    from splade_os.cluster.cluster import Cluster
    from splade_os.cluster.connection import connect
    from splade_os.formats.readers.records import RecordReader
    from splade_os.index.mapping.catalog import read_indexes
    from splade_os.index.mapping.setup.inheritance import open_source
    from splade_os.index.mapping.setup.resolution import resolve_field_of_records
    from splade_os.workers.running import run
    from splade_os.workers.tasks import IndexTask, on_first_device

    cluster = Cluster(connect(**connection))
    indexes = read_indexes(cluster, name, missing_ok=True)
    inherited = open_source(cluster, source, field).field if source else None
    known = [*(key for index in indexes for key in index.fields), *text_fields, *filter(None, [id_field])]
    known += inherited.text_fields if inherited else []
    reader = RecordReader(files, id_field=id_field, known_fields=known, **layout)
    vector_field = resolve_field_of_records(
        reader.peek(),
        name,
        indexes,
        field=field,
        id_field=id_field,
        text_fields=text_fields,
        settings=settings,
        runtime=on_first_device(runtime),
        source=inherited,
    )
    task = IndexTask(
        reader=reader,
        connection=connection,
        name=name,
        field=vector_field,
        options={"id_field": id_field, "versioning": versioning, **vectors, **throttle},
        source=(source, field) if source else None,
        part=part,
        runtime=runtime,
    )
    with watched_job("index", lambda: part.share_of(reader.estimated_total()), failures, as_json) as report:
        run(task, report, ray)
