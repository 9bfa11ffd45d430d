from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.progress import watched_job
from splade_os.cli.targets import Target, require_id_field, text_fields_among
from splade_os.errors import InputError


@click.command("index")
@options.index_name
@options.files
@options.field
@options.id_field
@options.layout
@options.group(
    "vectors",
    {
        "scale": {"type": options.POSITIVE, "help": "Divide the weights of ready vectors by this."},
        "vector_keys": {"type": click.Choice(["tokens", "ids"]), "help": "What ready vectors are keyed by."},
    },
)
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
    id_field: str | None,
    layout: dict[str, Any],
    vectors: dict[str, Any],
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
    from splade_os.formats.documents import ENCODING_KEY, field_names, require_text_fields
    from splade_os.formats.readers.records import RecordReader
    from splade_os.index.write.vector_files import read_origin
    from splade_os.workers.running import run
    from splade_os.workers.tasks import IndexTask

    target = Target(connection, name, field, missing_ok=True)
    known = [*target.field_names, *text_fields, *filter(None, [id_field])]
    reader = RecordReader(files, id_field=id_field, known_fields=known, **layout)
    first = reader.peek()
    found = field_names(first)
    has_vectors = isinstance(first[0].get("vector"), dict)
    if "model" not in settings and any(isinstance(r.get("vector"), dict) and ENCODING_KEY not in r for r in first):
        raise InputError("These vectors do not name their model, and queries must use the same one. Give --model.")

    def choose_text_fields() -> list[str]:
        if has_vectors and found <= {"id", "_id", "vector"}:
            return list(text_fields) or ["title", "text"]
        return text_fields_among(found, text_fields)

    origin = read_origin(first[0][ENCODING_KEY]) if ENCODING_KEY in first[0] else None
    written = target.index_for_writing(text_fields, choose_text_fields, settings, runtime, origin).field
    if not has_vectors and not found & set(written.text_fields):
        require_text_fields(written.text_fields, found)
    require_id_field(id_field, found)
    asked = {"id_field": id_field, **vectors, **throttle}
    task = IndexTask(
        reader=reader, connection=connection, name=name, field=written, options=asked, part=part, runtime=runtime
    )
    with watched_job("index", lambda: part.share_of(reader.estimated_total()), failures, as_json) as report:
        run(task, report, ray)
