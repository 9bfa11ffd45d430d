from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from splade_os.cli import options
from splade_os.cli.progress import interruptible
from splade_os.cli.search_options import search_options
from splade_os.cli.terminal import note, print_json, print_table, say

if TYPE_CHECKING:
    from pandas import DataFrame

    from splade_os.evaluation.comparison import Comparison

_COUNTS = ("won", "lost", "matches")


@click.command("evaluate")
@options.index_name
@options.judgments("test")
@click.option("--measure", "measures", multiple=True, help="Any ir_measures name. [default: nDCG@10, RR@10, R@100]")
@click.option("--mode", "modes", type=options.MODE, multiple=True, help="The first is the baseline. [default: all]")
@search_options(["filter", "query_mode", "exact", "lexical_query", "fusion", "weight", "cutoff"])
@click.option(
    "--fit-weight", is_flag=True, help="Choose --weight on half of the queries, and report on the other half."
)
@click.option("--drop-own-document", is_flag=True, help="Leave out the document that is the query itself.")
@click.option("--with-run", type=options.FILE, multiple=True, help="A TREC run to compare as well.")
@click.option("--runs", type=click.Path(path_type=Path, file_okay=False), help="Write TREC runs to this folder.")
@click.option("--per-query", type=options.FILE, help="Write each query's scores to this CSV file.")
@click.option("--sweep", multiple=True, metavar="KIND:VALUE", help="Compare levels of pruning instead of modes.")
@click.option("--plot", type=options.FILE, help="Draw the sweep to this .png, .svg or .pdf file.")
@options.as_json
@options.stored_index
def command(
    *,
    open_index: options.OpenIndex,
    judged: Any,
    measures: tuple[str, ...],
    modes: tuple[str, ...],
    search: dict[str, Any],
    fit_weight: bool,
    drop_own_document: bool,
    with_run: tuple[Path, ...],
    runs: Path | None,
    per_query: Path | None,
    sweep: tuple[str, ...],
    plot: Path | None,
    as_json: bool,
) -> None:
    """Compare BM25, SPLADE and hybrid search on judged queries.

    Example: splade-os evaluate articles --queries queries.jsonl --qrels qrels/test.tsv
    """
    from splade_os.evaluation import sweep as pruning
    from splade_os.evaluation.comparison import compare
    from splade_os.formats.judgments import read_run

    if sweep or plot:
        _check_sweep(
            sweep,
            plot,
            any(
                [
                    modes,
                    search.keys() & {"filter", "lexical_query", "cutoff"},
                    fit_weight,
                    with_run,
                    runs,
                    per_query,
                    drop_own_document,
                ]
            ),
        )
    index, (queries, qrels) = open_index(exact=search.get("exact", False)), judged
    if missing := index.count_missing():
        note(f"Warning: about {missing:,} documents have no vector yet, which holds SPLADE's scores down.")
    if sweep:
        with interruptible():
            table = pruning.sweep(
                index, queries, qrels, levels=sweep, measures=measures, query_mode=search.get("query_mode")
            )
        if plot:
            pruning.plot_sweep(table, plot)
    else:
        other_runs = {str(file): read_run(file) for file in with_run}
        result = compare(
            index,
            queries,
            qrels,
            modes=modes,
            measures=measures,
            drop_own_document=drop_own_document,
            other_runs=other_runs,
            fit_weight=fit_weight,
            **search,
        )
        _save(result, runs, per_query)
        table = result.summary
    _print(table, as_json)


def _check_sweep(levels: tuple[str, ...], plot: Path | None, has_other_options: bool) -> None:
    if has_other_options or not levels:
        raise click.UsageError(
            "A sweep needs --sweep levels, and takes no modes, filter, lexical query, cutoff, runs or per-query output."
        )
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError("The plot's name must end in .png, .svg or .pdf.")


def _save(result: Comparison, runs: Path | None, per_query: Path | None) -> None:
    from splade_os.formats.files import write_csv
    from splade_os.formats.judgments import write_run

    if runs:
        runs.mkdir(parents=True, exist_ok=True)
        for mode, run in result.runs.items():
            write_run(runs / f"{mode}.run", run, mode)
    if per_query:
        write_csv(result.per_query.reset_index(), per_query)


def _print(table: DataFrame, as_json: bool) -> None:
    rows = {
        key: {column: int(value) if column in _COUNTS else value for column, value in row.dropna().items()}
        for key, row in table.iterrows()
    }
    if as_json:
        print_json(rows)
        return
    print_table(["", *rows], [[column, *(row.get(column, "") for row in rows.values())] for column in table.columns])
    if "won" in table:
        say(f"\nwon, lost and p_value (paired t-test) are on {table.columns[0]}, against {table.index[0]}.")
    if "weight" in table:
        say("The weight was chosen on half of the queries. Every figure above is from the other half.")
