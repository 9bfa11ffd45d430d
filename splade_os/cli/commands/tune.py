from pathlib import Path

import click

from splade_os.cli import options
from splade_os.cli.terminal import print_json, print_table, say


@click.command("tune")
@options.index_name
@click.option(
    "--queries",
    type=options.FILE,
    help="Real queries: JSON Lines, TSV or one a line. [default: drawn from the documents]",
)
@click.option("--dry-run", is_flag=True, help="Report, and store nothing.")
@options.text_layout
@options.query_mode
@options.as_json
@options.stored_index
def command(
    *,
    queries: Path | None,
    layout: dict[str, str],
    dry_run: bool,
    query_mode: str | None,
    as_json: bool,
    open_index: options.OpenIndex,
) -> None:
    """Find and store the fastest search plans that return 99% of the exact top 10, 25 and 100.

    Example: splade-os tune articles --queries queries.tsv
    """
    from dataclasses import asdict

    from splade_os.formats.judgments import read_queries

    index = open_index()
    log = read_queries(queries, **layout).values() if queries else None
    tuning = index.tune(log, query_mode=query_mode, dry_run=dry_run)
    if as_json:
        print_json(
            {
                **asdict(tuning),
                "verdict": tuning.verdict,
                "stored": bool(tuning.chosen or tuning.deeper) and not dry_run,
            }
        )
        return
    rows = [
        [trial.depth, trial.name, trial.queries, trial.overlap, trial.mean_ms, trial.speedup] for trial in tuning.trials
    ]
    print_table(["hits", "plan", "queries", "overlap", "mean ms", "times faster"], rows)
    say(f"\n{tuning.verdict}" + " Nothing was stored." * dry_run)
    if tuning.pruning:
        say(f"\n{tuning.pruning}")
