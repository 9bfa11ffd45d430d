"""DistilSPLADE-max: the paper's two stages."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.errors import InputError
from splade_os.formats.judgments import Qrels
from splade_os.formats.triples import Triple
from splade_os.training import stages
from splade_os.training.data.corpus import Corpus
from splade_os.training.data.mining import mine
from splade_os.training.defaults import CORPUS_SIZE, NEGATIVES
from splade_os.training.engine.teacher import Teacher, train_teacher
from splade_os.training.output.runs import RunFolder
from splade_os.training.settings import parse_settings
from splade_os.training.train import load_base, train, validate
from splade_os.vectors import Query

log = logging.getLogger(__name__)

_FOR_THE_LAST_STAGE = ("lambda_query", "lambda_document")


def distill(
    corpus: Corpus,
    queries: Mapping[str, Query],
    qrels: Qrels,
    base_model: Location,
    output: Location,
    *,
    teacher: Location | None = None,
    corpus_size: int = CORPUS_SIZE,
    negatives: int = NEGATIVES,
    runtime: Runtime | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Without a `teacher`, one is trained. `settings` are as for `train`; the lambdas are those of MarginMSE."""
    asked, runtime = parse_settings(**settings), runtime or Runtime()
    stages.require_one_process("distill")
    if asked.loss:
        raise InputError("Each stage of distillation has its own loss. Leave that setting out.")
    base = load_base(base_model, asked, runtime)
    inputs = [corpus.name, corpus.text_fields, queries, qrels, base.config.signature(), str(teacher), asked]
    run = RunFolder(Path(output), "distillation", [*inputs, corpus_size, negatives])
    if record := run.finished():
        return record
    ready = Teacher.load(teacher, runtime) if teacher else None
    run.claim()
    mining: dict[str, Any] = {"negatives": negatives, "seed": asked.seed}

    log.info("Stage 1: a retriever%s, on BM25 triples.", "" if teacher else " and a cross-encoder")
    first = stages.saved_triples(run.work / "bm25.jsonl", lambda: mine(corpus, queries, qrels, **mining))
    shared = {name: value for name, value in settings.items() if name not in _FOR_THE_LAST_STAGE}
    train(first, base, run.work / "retriever", runtime=runtime, **shared)
    judge = ready or Teacher.load(train_teacher(first, base_model, run.work / "teacher", asked, runtime), runtime)

    def harder() -> Iterator[Triple]:
        encoder = SpladeEncoder.from_pretrained(
            run.work / "retriever", max_length=base.config.max_length, truncate=True, **asdict(runtime)
        )
        texts = _bounded(corpus, [text for key in qrels if isinstance(text := queries.get(key), str)], corpus_size)
        with corpus.temporary(texts, encoder, stages.temporary_name(run.work)) as candidates:
            yield from mine(corpus, queries, qrels, mode="sparse", candidates=candidates, **mining)

    log.info("Stage 2: a fresh model, on the retriever's negatives and the teacher's margins.")
    parts = stages.labelled(stages.saved_triples(run.work / "sparse.jsonl", harder), judge)
    student = train(parts, base, run.path, runtime=runtime, **settings)
    summary = {name: student[name] for name in ("step", "validation_queries", "before", "after")}
    # With few triples the last model can be the worse one, so the first stage's are measured alike, and kept.
    summary["retriever"] = validate(run.work / "retriever", parts, asked, runtime)
    for name in ("retriever",) if teacher else ("retriever", "teacher"):
        shutil.copytree(run.work / name, run.path / name, dirs_exist_ok=True)
    return run.finish({**summary, "labels": "model-labelled"})


def _bounded(corpus: Corpus, queries: list[str], size: int) -> dict[str, str]:
    """A random sample of a large index holds few hard negatives, so half of it is what BM25 finds."""
    sample = corpus.sample(size + 1, 0)
    if len(sample) <= size:
        return sample
    asked = queries[: size // 2]
    rankings = corpus.search(asked, min(100, size // 2 // len(asked)), "bm25")
    return dict(islice((corpus.texts(key for ranking in rankings for key in ranking) | sample).items(), size))
