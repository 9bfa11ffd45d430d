from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import print_json, print_table, say


@click.command("status")
@options.index_name
@options.as_json
@options.connection
def command(*, name: str, as_json: bool, client: Any) -> None:
    """Show each vector field's model, and how many documents are current, stale and missing.

    Example: splade-os status articles
    """
    from dataclasses import asdict

    from splade_os.index.sparse_index import SparseIndex

    index = SparseIndex.open(client, name)
    fields = index.status()
    if as_json:
        print_json({"index": name, "documents": index.cluster.count(name), "fields": list(map(asdict, fields))})
        return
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
