"""The two stages of distillation."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from splade_os.encoding.checkpoint.layout import read_checkpoint
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.formats.judgments import Qrels
from splade_os.formats.triples import Triple
from splade_os.training.data.corpus import Corpus
from splade_os.training.data.dataset import TrainingData
from splade_os.training.data.mining import mine
from splade_os.training.engine.loop import fit
from splade_os.training.engine.teacher import Teacher
from splade_os.training.output.runs import RunFolder
from splade_os.training.pipelines import stages
from splade_os.training.pipelines.single_model import load_base, settings_for, train_model, validate
from splade_os.training.settings import Settings
from splade_os.vectors import Query

log = logging.getLogger(__name__)


def run_distillation(
    corpus: Corpus,
    queries: Mapping[str, Query],
    qrels: Qrels,
    base_model: Location,
    output: Path,
    teacher_name: Location | None,
    corpus_size: int,
    negatives: int,
    settings: Settings,
    runtime: Runtime,
) -> dict[str, Any]:
    """Run or resume both stages. `distill` documents the arguments and the result."""
    base = load_base(base_model, settings, runtime)
    inputs = [
        corpus.name,
        corpus.text_fields,
        queries,
        dict(qrels),
        base.config.signature(),
        str(teacher_name),
        settings,
    ]
    run = RunFolder(output, "distillation", [*inputs, corpus_size, negatives])
    if record := run.finished():
        return record
    # Loaded now, so that an unusable teacher is refused before any training.
    teacher = Teacher.load(teacher_name, runtime) if teacher_name else None
    run.claim()
    mined = partial(mine, corpus, queries, qrels, negatives=negatives, seed=settings.seed)

    log.info("Stage 1: a retriever%s, on BM25 triples.", "" if teacher else " and a cross-encoder")
    data = stages.training_data([stages.saved_triples(run.work / "bm25.jsonl", mined)], settings)
    train_model(data, base, run.work / "retriever", replace(settings, lambda_query=None, lambda_document=None), runtime)
    teacher = teacher or Teacher.load(train_teacher(data, base_model, run.work / "teacher", settings, runtime), runtime)

    def harder_triples() -> Iterator[Triple]:
        encoder = SpladeEncoder.from_pretrained(
            run.work / "retriever", max_length=base.config.max_length, truncate=True, **asdict(runtime)
        )
        judged = [text for key in qrels if isinstance(text := queries.get(key), str)]
        texts = _documents_to_mine(corpus, judged, corpus_size)
        with corpus.temporary(texts, encoder, stages.temporary_name(run.work)) as candidates:
            yield from mined(mode="sparse", candidates=candidates)

    log.info("Stage 2: a fresh model, on the retriever's negatives and the teacher's margins.")
    parts = stages.labelled(stages.saved_triples(run.work / "sparse.jsonl", harder_triples), teacher)
    data = stages.training_data(parts, settings)
    student = train_model(data, base, run.path, settings, runtime)
    summary = {name: student[name] for name in ("step", "validation_queries", "before", "after")}
    # With few triples the first stage's model can be the better one, so it is measured too, and kept.
    summary["retriever"] = validate(run.work / "retriever", data, settings, runtime)
    for name in ("retriever",) if teacher_name else ("retriever", "teacher"):
        shutil.copytree(run.work / name, run.path / name, dirs_exist_ok=True)
    return run.finish({**summary, "labels": "model-labelled"})


def train_teacher(data: TrainingData, base_model: Location, output: Path, settings: Settings, runtime: Runtime) -> Path:
    """Train or resume a cross-encoder from `base_model`, and return its folder."""
    tower = read_checkpoint(base_model).documents
    settings = settings_for(data, tower, settings)
    run = RunFolder(output, "training", [tower.fingerprint, settings, data.digest])
    if not run.finished():
        run.claim()
        teacher = Teacher.untrained(tower, settings.seed, runtime)
        result = fit(teacher, data, settings, run.work, runtime)
        teacher.save(result.checkpoint, output)
        run.finish({"step": result.step, "history": result.history})
    return output


def _documents_to_mine(corpus: Corpus, queries: list[str], size: int) -> dict[str, str]:
    """A random sample of a large index holds few hard negatives, so up to half of it is what BM25 finds."""
    sample = corpus.sample(size + 1, 0)
    if len(sample) <= size:
        return sample
    queries = queries[: size // 2]
    rankings = corpus.search(queries, min(100, size // 2 // len(queries)), "bm25")
    return dict(islice((corpus.texts(key for ranking in rankings for key in ranking) | sample).items(), size))
