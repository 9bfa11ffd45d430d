from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import excerpt, note, print_json, print_table


@click.command("search")
@options.index_name
@click.argument("query")
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="How many hits.")
@click.option("--offset", type=click.IntRange(0), default=0, help="How many hits to pass over.")
@options.filter_clause
@click.option(
    "--mode", type=click.Choice(["sparse", "bm25"], case_sensitive=False), default="sparse", show_default=True
)
@options.query_mode
@click.option("--exact", is_flag=True, help="Encode in full fp32 precision.")
@click.option("--print-query", is_flag=True, help="Print the request instead of sending it.")
@options.field
@options.model_location
@options.runtime
@options.as_json
@options.connection
def command(
    *,
    name: str,
    query: str,
    exact: bool,
    print_query: bool,
    field: str | None,
    model: str | None,
    runtime: dict[str, Any],
    as_json: bool,
    client: Any,
    **request: Any,
) -> None:
    """Search INDEX.

    Example: splade-os search articles "heart attack" --filter '{"term": {"year": 2020}}'
    """
    from splade_os.formats.documents import text_of
    from splade_os.index.sparse_index import SparseIndex

    index = SparseIndex.open(client, name, field=field, model=model, exact=exact, **runtime)
    if print_query:
        print_json(index.request(query, **request))
        return
    hits = index.search(query, **request)
    if request["mode"] != "bm25" and (missing := index.count_missing()):
        note(f"Warning: the backfill is incomplete. About {missing:,} documents have no vector yet.")
    if as_json:
        print_json({"hits": [{"id": hit.id, "score": hit.score, "source": hit.source} for hit in hits]})
    elif hits:
        texts = [text_of(hit.source, index.field.text_fields) or str(hit.source) for hit in hits]
        print_table(
            ["score", "id", "text"],
            [[hit.score, hit.id, excerpt(text)] for hit, text in zip(hits, texts, strict=True)],
        )
    else:
        note("No hits.")
