from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from splade_os.cli import options, training_options
from splade_os.cli.progress import interruptible
from splade_os.cli.terminal import note, print_json
from splade_os.errors import InputError
from splade_os.training.defaults import DEFAULT_TEACHER

if TYPE_CHECKING:
    from splade_os.training.data.corpus import Corpus


@click.command("distill")
@options.index_name
@options.judgments("train")
@training_options.base_model
@training_options.output
@click.option("--teacher", help=f"A ready cross-encoder. [default: {DEFAULT_TEACHER}, if it suits the texts]")
@training_options.negatives
@training_options.corpus_size
@training_options.settings
@options.as_json
@training_options.corpus
def command(
    *,
    corpus: Corpus,
    judged: Any,
    base_model: str,
    output: Path,
    teacher: str | None,
    negatives: int,
    corpus_size: int,
    settings: dict[str, Any],
    runtime: dict[str, Any],
    as_json: bool,
) -> None:
    """Train DistilSPLADE-max on the documents of INDEX, which is only read. Run again, it resumes.

    Example: splade-os distill articles --queries q.tsv --qrels train.tsv --base-model my-model -o distilled
    """
    from splade_os.training.distill import distill

    if "loss" in settings:
        raise InputError("Each stage of distillation has its own loss. Leave that setting out.")
    queries, qrels = judged
    with interruptible():
        record = distill(
            corpus,
            queries,
            qrels,
            base_model,
            output,
            teacher=teacher,
            negatives=negatives,
            corpus_size=corpus_size,
            **settings,
            **runtime,
        )
        (print_json if as_json else training_options.print_before_and_after)(record)
        note(f"The model is in {output}. Use it with --model.")
        if record["after"] and record["retriever"]["nDCG@10"] > record["after"]["nDCG@10"]:
            note(f"The first stage's model, in {output / 'retriever'}, did better. Distillation needs many triples.")
