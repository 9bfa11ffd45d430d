"""DistilSPLADE-max: training from a cross-encoder's scores."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from splade_os.encoding.encoder import Location
from splade_os.encoding.runtime import Runtime
from splade_os.extras import require_extra
from splade_os.formats.judgments import Qrels, judged_queries
from splade_os.index.sparse_index import SparseIndex
from splade_os.training.data.corpus import Corpus
from splade_os.training.defaults import CORPUS_SIZE, NEGATIVES
from splade_os.training.launcher import require_one_process
from splade_os.training.settings import Precision, Recipe, Regulariser, parse_settings, settings_among, takes_settings
from splade_os.vectors import Query


@takes_settings
def distill(
    index: SparseIndex | Corpus,
    queries: Mapping[str, Query] | None,
    qrels: Qrels,
    base_model: Location,
    output: Location,
    *,
    teacher: Location | None = None,
    corpus_size: int = CORPUS_SIZE,
    negatives: int = NEGATIVES,
    preset: Literal["paper"] | None = None,
    recipe: Recipe | None = None,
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
    """Train a model in two stages. Called again with the same arguments, it resumes. Needs the torch extra.

    The first stage trains a retriever on BM25 negatives. The second trains it further on its own hardest negatives,
    with a cross-encoder's margins. The settings are those of `train`, and apply to both stages unless noted.

    Args:
        index: The index whose documents are used. It is only read. If it has no SPLADE vectors, pass a `Corpus`.
        queries: Each query's text by id, as from `read_queries`.
            None if the judgments have the texts.
        qrels: The judgments, as from `read_qrels`.
        base_model: The model to start from: a hub id or a folder.
        output: A new folder for the model, or the folder of a run to resume.
        teacher: A trained cross-encoder. By default an English one from the hub. If that does not suit the texts, or
            with the `paper` preset, one is trained from the base model.
        corpus_size: The most documents in the temporary index that the second stage mines.
        negatives: Triples for each relevant document.
        lambda_query: The weight of the sparsity penalty on queries, in the second stage. Higher gives fewer terms.
        lambda_document: The weight of that penalty on documents, in the second stage.

    Returns:
        The contents of `distillation.json`: the held-out figures `before` and `after`, and those of the `retriever`.
    """
    settings = parse_settings(settings_among(locals()))
    require_extra("torch", "Training")
    require_one_process("distill")
    from splade_os.training.pipelines.distillation import run_distillation

    runtime = Runtime(device=device, threads=threads, trust_remote_code=trust_remote_code)
    queries = judged_queries(queries, qrels)
    return run_distillation(
        Corpus.of(index), queries, qrels, base_model, Path(output), teacher, corpus_size, negatives, settings, runtime
    )
