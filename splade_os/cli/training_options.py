"""Options and output that the training verbs share."""

import functools
from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import print_table
from splade_os.training import defaults


def _settings(set: tuple[str, ...] = (), **from_options: Any) -> dict[str, Any]:
    from splade_os.extras import require_extra
    from splade_os.training.settings import parse_settings

    if malformed := [each for each in set if "=" not in each]:
        raise click.UsageError(f"--set takes NAME=VALUE, not {malformed[0]!r}.")
    pairs = (each.partition("=") for each in set)
    values = {name.strip().replace("-", "_"): value.strip() for name, _, value in pairs} | from_options
    # Checked before anything slow happens. An unknown name could also be taken for another keyword of the verb.
    parse_settings(values)
    require_extra("torch", "Training")
    return values


_SETTINGS: dict[str, dict[str, Any]] = {
    "recipe": {
        "type": click.Choice(["splade-max", "splade-doc", "splade-sum"], case_sensitive=False),
        "help": "[default: as the base model is]",
    },
    "preset": {"type": click.Choice(["paper"]), "help": "Start from the paper's exact settings."},
    "epochs": {"type": float, "help": "Passes over the triples. [default: 1]"},
    "steps": {"type": int, "help": "The length of the run, in place of --epochs."},
    "batch_size": {"type": int, "help": "Triples a step, in each process. [default: 16]"},
    "learning_rate": {"type": float, "help": "[default: by the model's width; 2e-5 for BERT-base]"},
    "lambda_query": {"type": float, "help": "Higher gives queries fewer terms. [default: by the loss and the model]"},
    "lambda_document": {
        "type": float,
        "help": "Higher gives documents fewer terms. [default: by the loss and the model]",
    },
    "max_length": {"type": int, "help": "Tokens read of each text. [default: 256]"},
    "seed": {"type": int, "help": "[default: 0]"},
    "set": {"multiple": True, "default": (), "metavar": "NAME=VALUE", "help": "Any setting of docs/training.md."},
}
settings = options.group("settings", _SETTINGS, _settings)
base_model = click.option("--base-model", required=True, help="A masked LM or a SPLADE model: hub id or folder.")
output = click.option(
    "-o", "--output", type=click.Path(path_type=Path), required=True, help="A new folder, or that of a run to resume."
)
negatives = click.option(
    "--negatives", type=click.IntRange(1), default=defaults.NEGATIVES, show_default=True, help="For each positive."
)
corpus_size = click.option(
    "--corpus-size",
    type=click.IntRange(10),
    default=defaults.CORPUS_SIZE,
    show_default=True,
    help="The most documents in the temporary index.",
)


def corpus(command: options.Command) -> options.Command:
    """Add the options that open an index. The verb gets `corpus`, which need not have vectors, and `runtime`."""

    @functools.wraps(command)
    def run(*, client: Any, name: str, text_fields: Any, field: str, model: str, runtime: Any, **arguments: Any) -> Any:
        from splade_os.training.data.corpus import Corpus

        opened = Corpus.open(client, name, text_fields, field=field, model=model, **runtime)
        return command(corpus=opened, runtime=runtime, **arguments)

    return options.text_fields(options.field(options.model_location(options.runtime(options.connection(run)))))


def print_before_and_after(record: dict[str, Any]) -> None:
    """Print a run's held-out figures, if it held any queries out."""
    if record["after"]:
        columns = [column for column in ("before", "retriever", "after") if column in record]
        rows = [[name, *(record[column][name] for column in columns)] for name in record["after"]]
        print_table(["", *columns], rows, f"On {record['validation_queries']} held-out queries")
