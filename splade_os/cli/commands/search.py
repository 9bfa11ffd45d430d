from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import excerpt, note, print_json, print_table


@click.command("search")
@options.index_name
@click.argument("query")
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="How many hits.")
@click.option("--offset", type=click.IntRange(0), default=0, help="How many hits to pass over.")
@click.option("--mode", type=options.MODE, default="sparse", show_default=True)
@options.ranking
@options.json_option("--lexical-query", "Your own query clause, in place of the built-in BM25 one.")
@options.json_option("--sort", "A sort, in place of the score.")
@click.option("--select", multiple=True, metavar="FIELD", help="A source field to return; repeat for more.")
@click.option("--highlight", is_flag=True, help="Return the fragments that match.")
@options.exact_search
@click.option("--print-query", is_flag=True, help="Print the request instead of sending it.")
@options.as_json
@options.stored_index
def command(
    *,
    query: str,
    exact: bool,
    print_query: bool,
    ranking: dict[str, Any],
    select: tuple[str, ...],
    as_json: bool,
    open_index: options.OpenIndex,
    k: int,
    offset: int,
    mode: str,
    lexical_query: Any,
    sort: Any,
    highlight: bool,
) -> None:
    """Search INDEX.

    Example: splade-os search articles "heart attack" --filter '{"term": {"year": 2020}}'
    """
    index = open_index(exact=exact)
    request = {"k": k, "offset": offset, "mode": mode, "lexical_query": lexical_query, "sort": sort}
    request |= {**ranking, "highlight": highlight, "exact": exact, "fields": select or None}
    if print_query:
        bodies = index.requests(query, **request)
        print_json(bodies[0] if len(bodies) == 1 else bodies)
        return
    hits = index.search(query, **request)
    if mode != "bm25" and (missing := index.count_missing()):
        note(f"Warning: the backfill is incomplete. About {missing:,} documents have no vector yet.")
    if as_json:
        print_json({"hits": [_as_json(hit) for hit in hits]})
    elif hits:
        print_table(
            ["score", "id", "text"], [[hit.score, hit.id, _preview(hit, index.field.text_fields)] for hit in hits]
        )
    else:
        note("No hits.")


def _as_json(hit: Any) -> dict[str, Any]:
    highlights = {"highlights": hit.highlights} if hit.highlights else {}
    return {"id": hit.id, "score": hit.score, "source": hit.source, **highlights}


def _preview(hit: Any, text_fields: list[str]) -> str:
    import html
    import re

    from splade_os.formats.documents import text_of

    fragments = " … ".join(fragment for each in hit.highlights.values() for fragment in each)
    return excerpt(
        html.unescape(re.sub("</?em>", "*", fragments)) or text_of(hit.source, text_fields) or str(hit.source)
    )
