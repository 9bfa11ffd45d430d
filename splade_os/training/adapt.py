"""Fine-tuning a model on an index's own documents, with no judgments."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from splade_os.encoding.encoder import Location
from splade_os.encoding.runtime import Runtime
from splade_os.errors import InputError
from splade_os.extras import require_extra
from splade_os.index.sparse_index import SparseIndex
from splade_os.training.data.corpus import Corpus
from splade_os.training.defaults import CORPUS_SIZE, DEFAULT_GENERATOR, DEFAULT_TEACHER, QUERY_COUNT
from splade_os.training.launcher import require_one_process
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
def adapt(
    index: SparseIndex | Corpus,
    output: Location,
    *,
    queries: Iterable[str] | None = None,
    query_count: int = QUERY_COUNT,
    base_model: Location | None = None,
    teacher: Location = DEFAULT_TEACHER,
    generator: Location | None = DEFAULT_GENERATOR,
    corpus_size: int = CORPUS_SIZE,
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
) -> dict[str, Any]:
    """Fine-tune an index's model with no labels. Called again with the same arguments, it resumes.

    The model learns from hybrid search, and then from triples. A cross-encoder labels those and grades the result, so
    both are model-labelled. The settings are those of `train`, with other defaults, and apply to both stages. Needs
    the torch extra.

    Args:
        index: The index whose documents are used. It is only read. If it has no SPLADE vectors, pass a `Corpus`.
        output: A new folder for the model, or the folder of a run to resume.
        queries: Query texts from a log. They make up at most half of `query_count`, and the rest come from documents.
        query_count: The most queries to use.
        base_model: The model to start from: a hub id or a folder. By default the index's.
        teacher: The cross-encoder that labels.
        generator: The sequence-to-sequence model that writes queries. With None, they are only cut from the text.
        corpus_size: The most documents in the temporary indexes.

    Returns:
        The contents of `adaptation.json`: nDCG@10 `before` and `after`, and whether the new model is `recommended`.
    """
    overrides = settings_among(locals())
    parse_settings(overrides)
    if isinstance(queries, str | Mapping):
        raise InputError("queries must be a list of texts. For a file, pass read_queries(path).values().")
    require_extra("torch", "Training")
    require_one_process("adapt")
    from splade_os.training.pipelines.adaptation import run_adaptation

    runtime = Runtime(device=device, threads=threads, trust_remote_code=trust_remote_code)
    return run_adaptation(
        Corpus.of(index),
        Path(output),
        queries,
        query_count,
        base_model,
        teacher,
        generator,
        corpus_size,
        overrides,
        runtime,
    )
