from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from splade_os.cli import options, training_options
from splade_os.cli.terminal import note, print_json
from splade_os.training.defaults import MINING_DEPTH

if TYPE_CHECKING:
    from splade_os.training.data.corpus import Corpus


@click.command("mine")
@options.index_name
@options.judgments("train")
@click.option("-o", "--output", type=options.FILE, required=True, help="JSON Lines file of triples to write, or -.")
@click.option("--mode", type=click.Choice(["bm25", "sparse"], case_sensitive=False), default="bm25", show_default=True)
@training_options.negatives
@click.option(
    "--depth", type=click.IntRange(1, 10_000), default=MINING_DEPTH, show_default=True, help="Hits to draw from."
)
@click.option("--seed", type=int, default=0, show_default=True)
@options.as_json
@training_options.corpus
def command(
    *,
    corpus: Corpus,
    judged: Any,
    output: Path,
    mode: str,
    negatives: int,
    depth: int,
    seed: int,
    runtime: dict[str, Any],
    as_json: bool,
) -> None:
    """Write training triples, with hard negatives from a search of INDEX.

    Example: splade-os mine articles --queries queries.jsonl --qrels qrels/train.tsv -o triples.jsonl
    """
    from splade_os.formats.triples import write_triples
    from splade_os.training.data.mining import mine

    if str(output) == "-" and as_json:
        raise click.UsageError("The triples and --json cannot share standard output. Give -o a file.")
    queries, qrels = judged
    count = write_triples(output, mine(corpus, queries, qrels, mode=mode, negatives=negatives, depth=depth, seed=seed))
    note(f"Wrote {count:,} triples to {output}.")
    if as_json:
        print_json({"triples": count})
