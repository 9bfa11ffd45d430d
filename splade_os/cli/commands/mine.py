from pathlib import Path
from typing import Any

import click

from splade_os.cli import options, training_options
from splade_os.cli.terminal import note, print_json
from splade_os.training.defaults import DEPTH


@click.command("mine")
@options.index_name
@options.judgments("train")
@click.option("-o", "--output", type=options.FILE, required=True, help="JSON Lines file of triples to write, or -.")
@click.option("--mode", type=click.Choice(["bm25", "sparse"], case_sensitive=False), default="bm25", show_default=True)
@training_options.negatives
@click.option("--depth", type=click.IntRange(1, 10_000), default=DEPTH, show_default=True, help="Hits to draw from.")
@click.option("--seed", type=int, default=0, show_default=True)
@options.as_json
@training_options.corpus
def command(*, corpus: Any, judged: Any, output: Path, runtime: Any, as_json: bool, **asked: Any) -> None:
    """Write training triples, with hard negatives from a search of INDEX.

    Example: splade-os mine articles --queries queries.jsonl --qrels qrels/train.tsv -o triples.jsonl
    """
    from splade_os.formats.triples import write_triples
    from splade_os.training.data.mining import mine

    if str(output) == "-" and as_json:
        raise click.UsageError("The triples and --json cannot share standard output. Give -o a file.")
    count = write_triples(output, mine(corpus, *judged, **asked))
    note(f"Wrote {count:,} triples to {output}.")
    if as_json:
        print_json({"triples": count})
