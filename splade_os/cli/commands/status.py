from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import print_json, print_table, say
from splade_os.errors import IndexStateError


@click.command("status")
@options.index_name
@click.option("--check", is_flag=True, help="Exit with 1 if vectors are missing or stale.")
@click.option(
    "--max-share", type=click.FloatRange(0, 1), metavar="SHARE", help="Check, and allow this share of the documents."
)
@click.option("--field", help="Only this vector field. [default: all]")
@options.as_json
@options.connection
def command(*, name: str, check: bool, max_share: float | None, field: str | None, as_json: bool, client: Any) -> None:
    """Show each vector field's model, and how many documents are current, stale and missing.

    Example: splade-os status articles
    """
    from dataclasses import asdict

    from splade_os.index.sparse_index import SparseIndex

    index = SparseIndex.open(client, name, field=field)
    fields = [each for each in index.status() if field is None or each.field == index.field.name]
    if as_json:
        print_json({"index": name, "documents": index.cluster.count(name), "fields": list(map(asdict, fields))})
    else:
        _print(name, fields)
    for each in fields if check or max_share is not None else ():
        if not SparseIndex.open(client, name, field=each.field).is_current(max_share or 0):
            share = f"More than {100 * max_share:g}% of the" if max_share else "Some"
            raise IndexStateError(
                f"{share} documents have no current vector in {each.field!r}. Run `splade-os backfill {name} "
                f"--field {each.field}`, or check its follower."
            )


def _print(name: str, fields: list[Any]) -> None:
    print_table(
        ["field", "model", "text", "current", "stale", "missing", "no text"],
        [
            [
                f.field + " (default)" * f.default,
                f.model,
                ", ".join(f.text_fields) + " (passages)" * f.has_passages,
                f.current,
                f.stale,
                f.missing,
                f.no_text,
            ]
            for f in fields
        ],
    )
    if any(field.sampled for field in fields):
        say("The counts are scaled from a random sample.")
    for field in fields:
        if field.stale or field.missing:
            say(f"To catch up: splade-os backfill {name} --field {field.field}")
