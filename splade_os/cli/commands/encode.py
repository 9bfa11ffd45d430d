from copy import copy
from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.progress import watched_job


@click.command("encode")
@options.files
@click.option("-o", "--output", type=options.FILE, required=True, help="A JSON Lines or Parquet file to write, or -.")
@click.option("--queries", is_flag=True, help="The records are queries.")
@options.id_field
@options.layout
@options.encoding
@options.spread
@options.failures
@options.as_json
def command(
    *,
    files: tuple[Path, ...],
    output: Path,
    queries: bool,
    id_field: str | None,
    layout: dict[str, Any],
    text_fields: tuple[str, ...],
    settings: dict[str, Any],
    runtime: dict[str, Any],
    part: Any,
    ray: str | None,
    failures: Path | None,
    as_json: bool,
) -> None:
    """Write each record with its vector. It needs no cluster, and resumes when run again.

    Example: splade-os encode corpus.jsonl -o vectors.jsonl
    """
    from splade_os.formats.documents import field_names
    from splade_os.formats.readers.records import RecordReader
    from splade_os.formats.readers.schemas import DOCUMENTS, QUERIES
    from splade_os.index.mapping.field_encoder import FieldEncoder
    from splade_os.index.mapping.schema import Origin
    from splade_os.index.mapping.setup import thresholds
    from splade_os.index.mapping.setup.choices import announced, decided_by_records
    from splade_os.index.mapping.setup.resolution import require_id_field, resolve_field, text_fields_among
    from splade_os.workers.running import run
    from splade_os.workers.tasks import EncodeTask, on_first_device

    known = [*text_fields, *filter(None, [id_field])]
    reader = RecordReader(files, QUERIES if queries else DOCUMENTS, id_field=id_field, known_fields=known, **layout)
    if str(output) == "-" and as_json:
        raise click.UsageError("The vectors and --json cannot share standard output. Give -o a file.")
    if output.is_file() and any(path.exists() and output.samefile(path) for path in reader.paths):
        raise click.UsageError("The output would replace an input. Give -o another file.")
    if output.is_dir() or {".csv", ".tsv"} & set(output.suffixes[-2:]) or ".parquet" in output.suffixes[-2:-1]:
        raise click.UsageError("Give -o a file that ends in .jsonl, .jsonl.gz, .jsonl.zst or .parquet.")
    first = reader.peek()
    found = field_names(first)
    require_id_field(id_field, found)
    field = resolve_field(
        str(output),
        [],
        field=None,
        text_fields=text_fields,
        choose_text_fields=lambda named: text_fields_among(found, named),
        settings=settings | ({"passages": False, "strip_html": False} if queries else {}),
        runtime=on_first_device(runtime),
    )
    # Any vectors that the records bring are replaced, so they have no say.
    texts = [{key: value for key, value in record.items() if key != "vector"} for record in first]
    field = announced(decided_by_records(field, texts))
    if field.config.lacks_thresholds and not queries:
        sample = thresholds.random_records(copy(reader), field) if reader.can_be_read_again else first
        field = thresholds.of_records(FieldEncoder.stored(field, None, on_first_device(runtime)), sample)
    origin = Origin.of(field, queries)
    task = EncodeTask(reader=reader, id_field=id_field, origin=origin, output=output, part=part, runtime=runtime)
    with watched_job("encode", lambda: part.share_of(reader.estimated_total()), failures, as_json) as report:
        run(task, report, ray)
