from pathlib import Path
from typing import Any

import click

from splade_os.cli import options, training_options
from splade_os.cli.progress import interruptible
from splade_os.cli.terminal import note, print_json


@click.command("train")
@click.argument("triples", nargs=-1, required=True, type=options.FILE)
@training_options.base_model
@training_options.output
@training_options.settings
@options.layout
@options.runtime
@options.as_json
def command(
    *,
    triples: tuple[Path, ...],
    base_model: str,
    output: Path,
    settings: dict[str, Any],
    layout: dict[str, Any],
    runtime: dict[str, Any],
    as_json: bool,
) -> None:
    """Train or fine-tune a SPLADE model. Run again, it resumes.

    TRIPLES are JSON Lines with query, positive and negative, or MS MARCO's TSV.

    Example: splade-os train triples.jsonl --base-model distilbert/distilbert-base-uncased -o my-model
    """
    from splade_os.training.launcher import is_main_process
    from splade_os.training.train import train

    with interruptible():
        record = train(triples, base_model, output, **settings, **runtime, **layout)
        if is_main_process():
            (print_json if as_json else training_options.print_before_and_after)(record)
            note(f"The model is in {output}. Use it with --model.")
