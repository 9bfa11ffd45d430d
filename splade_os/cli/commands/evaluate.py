from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.progress import interruptible
from splade_os.cli.terminal import note, print_json, print_table, say

_COUNTS = ("won", "lost")


@click.command("evaluate")
@options.index_name
@options.judgments("test")
@click.option("--measure", "measures", multiple=True, help="Any ir_measures name. [default: nDCG@10, RR@10, R@100]")
@click.option("--mode", "modes", type=options.MODE, multiple=True, help="The first is the baseline. [default: all]")
@options.ranking
@options.exact_search
@click.option("--drop-own-document", is_flag=True, help="Leave out the document that is the query itself.")
@click.option("--with-run", type=options.FILE, multiple=True, help="A TREC run to compare as well.")
@click.option("--runs", type=click.Path(path_type=Path, file_okay=False), help="Write TREC runs to this folder.")
@click.option("--per-query", type=options.FILE, help="Write each query's scores to this CSV file.")
@click.option("--sweep", multiple=True, metavar="KIND:VALUE", help="Compare levels of pruning instead of modes.")
@click.option("--plot", type=options.FILE, help="Draw the sweep to this .png, .svg or .pdf file.")
@options.as_json
@options.stored_index
def command(*, open_index: options.OpenIndex, judged: Any, **asked: Any) -> None:
    """Compare BM25, SPLADE and hybrid search on judged queries.

    Example: splade-os evaluate articles --queries queries.jsonl --qrels qrels/test.tsv
    """
    index = open_index(exact=asked["exact"])
    if missing := index.count_missing():
        note(f"Warning: about {missing:,} documents have no vector yet, which holds SPLADE's scores down.")
    shared = {"measures": asked["measures"], "exact": asked["exact"], **asked["ranking"]}
    table = (_sweep if asked["sweep"] or asked["plot"] else _compare)(index, judged, shared, asked)
    rows = {
        key: {column: int(value) if column in _COUNTS else value for column, value in row.dropna().items()}
        for key, row in table.iterrows()
    }
    if asked["as_json"]:
        print_json(rows)
        return
    print_table(["", *rows], [[column, *(row.get(column, "") for row in rows.values())] for column in table.columns])
    if "won" in table:
        say(f"\nwon, lost and p_value (paired t-test) are on {table.columns[0]}, against {table.index[0]}.")


def _compare(index: Any, judged: Any, shared: dict[str, Any], asked: dict[str, Any]) -> Any:
    from splade_os.evaluation.comparison import compare
    from splade_os.formats.files import write_csv
    from splade_os.formats.judgments import read_run, write_run

    others = {str(file): read_run(file) for file in asked["with_run"]}
    result = compare(
        index, *judged, modes=asked["modes"], drop_own_document=asked["drop_own_document"], other_runs=others, **shared
    )
    if folder := asked["runs"]:
        folder.mkdir(parents=True, exist_ok=True)
        for mode, run in result.runs.items():
            write_run(folder / f"{mode}.run", run, mode)
    if asked["per_query"]:
        write_csv(result.per_query.reset_index(), asked["per_query"])
    return result.summary


def _sweep(index: Any, judged: Any, shared: dict[str, Any], asked: dict[str, Any]) -> Any:
    from splade_os.evaluation.sweep import plot_sweep, sweep

    unfit = [key for key in ("modes", "with_run", "runs", "per_query", "drop_own_document") if asked[key]]
    if unfit or "filter" in shared or not asked["sweep"]:
        raise click.UsageError(
            "A sweep needs --sweep levels, and takes no modes, filter, runs, --per-query or --drop-own-document."
        )
    if asked["plot"] and asked["plot"].suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError("The plot's name must end in .png, .svg or .pdf.")
    with interruptible():
        table = sweep(index, *judged, levels=asked["sweep"], **shared)
    if asked["plot"]:
        plot_sweep(table, asked["plot"])
    return table
