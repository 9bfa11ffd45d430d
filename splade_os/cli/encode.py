from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.jobs import watched_job
from splade_os.cli.targets import peek, text_fields_among


@click.command("encode")
@options.files
@click.option("-o", "--output", type=options.FILE, required=True, help="JSON Lines file to write, or -.")
@click.option("--queries", is_flag=True, help="The records are queries.")
@options.id_field
@options.encoding
@options.failures
@options.as_json
def command(
    *,
    files: tuple[Path, ...],
    output: Path,
    queries: bool,
    id_field: str | None,
    text_fields: tuple[str, ...],
    settings: dict[str, Any],
    exact: bool,
    runtime: dict[str, Any],
    failures: Path | None,
    as_json: bool,
) -> None:
    """Write each record with its vector. It needs no cluster.

    Example: splade-os encode corpus.jsonl -o vectors.jsonl
    """
    from splade_os.encoding.encoder import SpladeEncoder
    from splade_os.formats.documents import field_names
    from splade_os.formats.files import create
    from splade_os.formats.records import RecordReader
    from splade_os.index.vector_files import Origin, encoded_lines

    reader = RecordReader(files, "queries.jsonl" if queries else "corpus.jsonl")
    if str(output) == "-" and as_json:
        raise click.UsageError("The vectors and --json cannot share standard output. Give -o a file.")
    if output.is_file() and any(path.exists() and output.samefile(path) for path in reader.paths):
        raise click.UsageError("The output would replace an input. Give -o another file.")
    first, records = peek(reader)
    paths = text_fields_among(field_names(first), text_fields)
    encoder = SpladeEncoder.from_pretrained(**settings, **runtime, exact=exact)
    origin = Origin(paths, encoder.recipe, queries)
    with watched_job("encode", reader.estimated_total, failures, as_json) as report, create(output) as file:
        for line in encoded_lines(records, encoder, origin, id_field, report):
            file.write(line)
