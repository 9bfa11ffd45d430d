"""Training one model on triples."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.extras import require_extra
from splade_os.formats.files import DEFAULT_ENCODING
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.readers.schemas import TRIPLES
from splade_os.training.data.dataset import survey
from splade_os.training.settings import (
    Loss,
    Precision,
    Recipe,
    Regulariser,
    parse_settings,
    settings_among,
    takes_settings,
)


@takes_settings
def train(
    triples: Location | Iterable[Location],
    base_model: Location | SpladeEncoder,
    output: Location,
    *,
    preset: Literal["paper"] | None = None,
    recipe: Recipe | None = None,
    loss: Loss | None = None,
    temperature: float | None = None,
    shared_negatives: bool | None = None,
    regulariser: Regulariser | None = None,
    lambda_query: float | None = None,
    lambda_document: float | None = None,
    sampled_terms: int | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    gradient_accumulation: int | None = None,
    learning_rate: float | None = None,
    warmup: float | None = None,
    ramp: float | None = None,
    max_gradient_norm: float | None = None,
    dropout: bool | None = None,
    base_share: float | None = None,
    max_length: int | None = None,
    precision: Precision | None = None,
    validation_queries: int | None = None,
    checkpoint_steps: int | None = None,
    most_terms: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    threads: int | None = None,
    trust_remote_code: bool = False,
    encoding: str = DEFAULT_ENCODING,
    delimiter: str | None = None,
    columns: str | None = None,
) -> dict[str, Any]:
    """Train or fine-tune a SPLADE model. Called again with the same arguments, it resumes. Needs the torch extra.

    A training setting left at None takes its default, which docs/training.md lists.

    Args:
        triples: One or more files of triples, as `mine` writes them or in MS MARCO's TSV.
        base_model: A masked language model or a SPLADE model: a hub id, a folder or an encoder.
        output: A new folder for the model, or the folder of a run to resume.
        encoding: The text encoding of the files.
        delimiter: The character between a table's cells, or `tab`. Detected by default.
        columns: The column names of a table with no header, joined with commas.

    Returns:
        The contents of `training.json`: the settings, the held-out figures `before` and `after`, and the `history`.
    """
    settings = parse_settings(settings_among(locals()))
    require_extra("torch", "Training")
    files = [triples] if isinstance(triples, str | os.PathLike) else triples
    reader = RecordReader(files, TRIPLES, encoding=encoding, delimiter=delimiter, columns=columns)
    from splade_os.training.pipelines.single_model import load_base, train_model

    runtime = Runtime(device=device, threads=threads, trust_remote_code=trust_remote_code)
    base = load_base(base_model, settings, runtime)
    return train_model(survey(reader, settings.validation_queries), base, Path(output), settings, runtime)
