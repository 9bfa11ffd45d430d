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
from splade_os.training.settings import Precision, Recipe, Regulariser, parse_settings, settings_among
from splade_os.vectors import Query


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
    regulariser: Regulariser | None = None,
    lambda_query: float | None = None,
    lambda_document: float | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    gradient_accumulation: int | None = None,
    learning_rate: float | None = None,
    warmup: float | None = None,
    ramp: float | None = None,
    max_gradient_norm: float | None = None,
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
    """Train a model in the paper's two stages. Called again with the same arguments, it resumes. Needs the torch extra.

    The first stage trains a retriever on BM25 negatives. The second trains a fresh model on that retriever's negatives,
    with a cross-encoder's margins. The settings are those of `train`, and apply to every model unless noted.

    Args:
        index: The index whose documents are used. It is only read. If it has no SPLADE vectors, pass a `Corpus`.
        queries: Each query's text by id, as from `read_queries`.
            None if the judgments have the texts.
        qrels: The judgments, as from `read_qrels`.
        base_model: The model that each stage starts from: a hub id or a folder.
        output: A new folder for the model, or the folder of a run to resume.
        teacher: A trained cross-encoder. By default one is trained from the base model.
        corpus_size: The most documents in the temporary index that the second stage mines.
        negatives: Triples for each relevant document.
        preset: `paper` starts from the paper's settings. Other settings override it.
        recipe: `splade-max`, `splade-sum` or `splade-doc`. By default the base model keeps its pooling and query mode.
        regulariser: The sparsity penalty: `flops` or `l1`.
        lambda_query: The weight of that penalty on queries, in the second stage. Higher gives fewer terms.
        lambda_document: The weight of that penalty on documents, in the second stage.
        epochs: The length of the run, in passes over the triples.
        steps: The length of the run in steps, in place of `epochs`.
        batch_size: Triples in a batch, in each process.
        gradient_accumulation: Batches in a step.
        learning_rate: The peak learning rate. By default it follows the model's width.
        warmup: The share of the run in which the learning rate rises.
        ramp: The share of the run in which the lambdas rise.
        max_gradient_norm: Gradients are clipped to this norm. 0 turns clipping off.
        max_length: Tokens read from the start of each text.
        precision: `fp32`, `bf16` or `fp16`. By default half precision on a CUDA GPU.
        validation_queries: The most queries to hold out for choosing a checkpoint. 0 trains on all.
        checkpoint_steps: Steps between checkpoints.
        most_terms: Stop the run if documents keep more terms than this.
        seed: The seed of every random choice.
        device: `cpu`, `cuda` or `mps`. By default a GPU if there is one.
        threads: CPU threads. By default all that this process may use.
        trust_remote_code: Run code that comes with a checkpoint.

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
