from pathlib import Path
from typing import Any

import click

from splade_os.cli import options, training_options
from splade_os.cli.progress import interruptible
from splade_os.cli.terminal import note, print_json


@click.command("distill")
@options.index_name
@options.judgments("train")
@training_options.base_model
@training_options.output
@click.option("--teacher", help="A ready cross-encoder. [default: train one from the base model]")
@training_options.negatives
@training_options.corpus_size
@training_options.settings
@options.as_json
@training_options.corpus
def command(*, corpus: Any, judged: Any, output: Path, settings: dict[str, Any], as_json: bool, **asked: Any) -> None:
    """Train DistilSPLADE-max on the documents of INDEX, which is only read. Run again, it resumes.

    Example: splade-os distill articles --queries q.tsv --qrels train.tsv --base-model my-model -o distilled
    """
    from splade_os.training.settings import parse_settings

    parse_settings(**settings)
    from splade_os.training.distill import distill

    with interruptible():
        record = distill(corpus, judged[0], judged[1], output=output, **asked, **settings)
        (print_json if as_json else training_options.print_before_and_after)(record)
        note(f"The model is in {output}. Use it with --model.")
        if record["after"] and record["retriever"]["nDCG@10"] > record["after"]["nDCG@10"]:
            note(f"The first stage's model, in {output / 'retriever'}, did better. Distillation needs many triples.")
