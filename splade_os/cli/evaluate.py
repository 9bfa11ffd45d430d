from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import print_json, print_table


@click.command("evaluate")
@options.index_name
@click.option("--queries", type=options.FILE, required=True, help="Queries with ids.")
@click.option("--qrels", type=options.FILE, required=True, help="Judgments, in BEIR or TREC form.")
@click.option("--measure", "measures", multiple=True, help="Any ir_measures name. [default: nDCG@10, RR@10, R@100]")
@click.option("--mode", "modes", type=click.Choice(["sparse", "bm25"]), multiple=True, help="[default: all]")
@options.query_mode
@options.field
@options.model_location
@options.runtime
@options.as_json
@options.connection
def command(
    *,
    name: str,
    queries: Path,
    qrels: Path,
    measures: tuple[str, ...],
    modes: tuple[str, ...],
    query_mode: str | None,
    field: str | None,
    model: str | None,
    runtime: dict[str, Any],
    as_json: bool,
    client: Any,
) -> None:
    """Run judged queries through INDEX and measure the rankings.

    Example: splade-os evaluate articles --queries queries.jsonl --qrels qrels/test.tsv
    """
    from splade_os.evaluation.comparison import evaluate
    from splade_os.formats.judgments import read_qrels, read_queries
    from splade_os.index.sparse_index import SparseIndex

    index = SparseIndex.open(client, name, field=field, model=model, **runtime)
    table = evaluate(
        index, read_queries(queries), read_qrels(qrels), modes=modes, measures=measures, query_mode=query_mode
    )
    if as_json:
        print_json(table.to_dict("index"))
    else:
        print_table(["", *table.index], table.T.itertuples())
