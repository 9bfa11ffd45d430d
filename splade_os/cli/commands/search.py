import json
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.search_options import search_options
from splade_os.cli.terminal import excerpt, note, print_json, print_table, say

_PASSAGE_CHARACTERS = 800


@click.command("search")
@options.index_name
@click.argument("query")
@search_options()
@click.option("--print-query", is_flag=True, help="Print the request instead of sending it.")
@options.as_json
@options.stored_index
def command(
    *, query: str, search: dict[str, Any], print_query: bool, as_json: bool, open_index: options.OpenIndex
) -> None:
    """Search INDEX.

    Example: splade-os search articles "heart attack" --filter '{"term": {"year": 2020}}'
    """
    index = open_index(exact=search.get("exact", False))
    if print_query:
        bodies = index.requests(query, **search)
        print_json(bodies[0] if len(bodies) == 1 else bodies)
        return
    if index.field.passages and not as_json:
        search = {"passages": 1} | search
    hits = index.search(query, **search)
    if search.get("mode") != "bm25" and (missing := index.count_missing()):
        note(f"Warning: the backfill is incomplete. About {missing:,} documents have no vector yet.")
    summaries = {} if hits.total is None else {"total": hits.total, "aggregations": hits.aggregations}
    if as_json:
        print_json({"hits": [_as_json(hit) for hit in hits], **summaries})
        return
    if hits:
        header = ["score", "id", *["sort"] * bool(hits[0].sort), "text"]
        rows = [
            [hit.score, hit.id, *[json.dumps(hit.sort)] * bool(hit.sort), _preview(hit, index.field)] for hit in hits
        ]
        print_table(header, rows)
    elif hits.total is None:
        note("No hits.")
    if hits.total is not None:
        say("\n" * bool(hits) + f"{hits.total:,} documents match.")
    for name, result in hits.aggregations.items():
        say(f"{name}: {_summary(result)}")


def _summary(aggregation: dict[str, Any]) -> str:
    buckets = aggregation.get("buckets")
    if not isinstance(buckets, list):
        return json.dumps(aggregation, ensure_ascii=False)
    return ", ".join(f"{each.get('key_as_string', each.get('key'))} ({each['doc_count']:,})" for each in buckets)


def _as_json(hit: Any) -> dict[str, Any]:
    inner = {name: [_as_json(each) for each in group] for name, group in hit.inner_hits.items()}
    passages = [passage.to_dict() for passage in hit.passages]
    extras = {"highlights": hit.highlights, "sort": hit.sort, "inner_hits": inner, "passages": passages}
    return {"id": hit.id, "score": hit.score, "source": hit.source} | {
        key: each for key, each in extras.items() if each
    }


def _preview(hit: Any, field: Any) -> str:
    import html
    import re

    fragments = " … ".join(fragment for each in hit.highlights.values() for fragment in each)
    if hit.passages and not fragments:
        return "\n\n".join(excerpt(passage.visible_text, _PASSAGE_CHARACTERS) for passage in hit.passages)
    return excerpt(
        html.unescape(re.sub("</?em>", "*", fragments)) or field.text_of_record(hit.source) or str(hit.source)
    )
