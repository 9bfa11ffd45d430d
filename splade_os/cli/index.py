from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.jobs import watched_job
from splade_os.cli.targets import index_for_writing, peek, text_fields_among
from splade_os.errors import InputError


@click.command("index")
@options.index_name
@options.files
@options.field
@options.id_field
@click.option("--scale", type=options.POSITIVE, help="Divide the weights of ready vectors by this.")
@options.encoding
@options.pace
@options.failures
@options.as_json
@options.connection
def command(
    *,
    name: str,
    files: tuple[Path, ...],
    field: str | None,
    id_field: str | None,
    scale: float | None,
    text_fields: tuple[str, ...],
    settings: dict[str, Any],
    exact: bool,
    runtime: dict[str, Any],
    pace: dict[str, Any],
    failures: Path | None,
    as_json: bool,
    client: Any,
) -> None:
    """Encode documents and write them to INDEX, creating it if needed.

    Run again, it encodes only text that has changed.

    Example: splade-os index articles corpus.jsonl --text-field title --text-field body
    """
    from splade_os.formats.documents import ENCODING_KEY, field_names, require_text_fields
    from splade_os.formats.records import RecordReader
    from splade_os.index.vector_files import read_origin

    reader = RecordReader(files)
    first, records = peek(reader)
    found = field_names(first)
    has_vectors = isinstance(first[0].get("vector"), dict)
    if "model" not in settings and any(isinstance(r.get("vector"), dict) and ENCODING_KEY not in r for r in first):
        raise InputError("These vectors do not name their model, and queries must use the same one. Give --model.")

    def choose_text_fields() -> list[str]:
        if has_vectors and found <= {"id", "_id", "vector"}:
            return list(text_fields) or ["title", "text"]
        return text_fields_among(found, text_fields)

    index = index_for_writing(
        client,
        name,
        field,
        text_fields=text_fields,
        choose_text_fields=choose_text_fields,
        settings=settings,
        runtime={**runtime, "exact": exact},
        origin=read_origin(first[0][ENCODING_KEY]) if ENCODING_KEY in first[0] else None,
    )
    if not has_vectors and not found & set(index.field.text_fields):
        require_text_fields(index.field.text_fields, found)
    if id_field and id_field not in found:
        raise InputError(f"No record has the id field {id_field!r}. Fields found: {', '.join(sorted(found))}.")
    with watched_job("index", reader.estimated_total, failures, as_json) as report:
        index.add(records, id_field=id_field, scale=scale, report=report, **pace)
