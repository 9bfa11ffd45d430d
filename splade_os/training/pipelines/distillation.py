"""The two stages of distillation."""

import logging
import math
import shutil
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from splade_os.encoding.checkpoint.layout import read_checkpoint
from splade_os.encoding.encoder import Location
from splade_os.encoding.runtime import Runtime
from splade_os.errors import ModelUnavailableError
from splade_os.formats.judgments import Qrels
from splade_os.formats.triples import Triple
from splade_os.training.data.corpus import Corpus
from splade_os.training.data.dataset import TrainingData
from splade_os.training.data.mining import mine
from splade_os.training.defaults import DEFAULT_TEACHER, MINING_DEPTH
from splade_os.training.engine.loop import fit
from splade_os.training.engine.teacher import Teacher
from splade_os.training.output.runs import RunFolder
from splade_os.training.pipelines import stages
from splade_os.training.pipelines.single_model import load_base, settings_for, train_model, validate
from splade_os.training.settings import Settings
from splade_os.vectors import Query

log = logging.getLogger(__name__)

# Only on the very first hits does the teacher say more than "not relevant".
_SPARE_HITS = 2
_RANDOM_DOCUMENTS = 500
_TRIPLES_OF_A_TRIAL, _LEAST_ACCURACY = 100, 0.75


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
    # The teacher judges what the student can see, and no more.
    load_teacher = partial(Teacher.load, runtime=runtime, max_length=base.config.max_length)
    # Loaded now, so that an unusable teacher is refused before any training.
    teacher = load_teacher(teacher_name) if teacher_name else None
    run.claim()
    is_paper, negatives = settings.preset == "paper", _usable_negatives(negatives, qrels, settings)
    mined = partial(mine, corpus, queries, qrels, negatives=negatives, seed=settings.seed)

    log.info("Stage 1: a retriever, on BM25 triples.")
    data = stages.training_data([stages.saved_triples(run.work / "bm25.jsonl", mined)], settings)
    strangers = list(corpus.sample(_RANDOM_DOCUMENTS, settings.seed).values())
    # Stage 2's lambdas suit its loss, not this one.
    first = replace(settings, lambda_query=None, lambda_document=None)
    train_model(data, base, run.work / "retriever", first, runtime)
    if not teacher and not is_paper and not (run.work / "teacher").exists():
        teacher = _default_teacher(load_teacher, data, strangers)
    teacher = teacher or load_teacher(train_teacher(data, base_model, run.work / "teacher", settings, runtime))
    retriever = load_base(run.work / "retriever", replace(settings, max_length=base.config.max_length), runtime)

    def harder_triples() -> Iterator[Triple]:
        judged = [text for key in qrels if isinstance(text := queries.get(key), str)]
        texts = _documents_to_mine(corpus, judged, corpus_size)
        depth = MINING_DEPTH if is_paper else round(_positives(qrels) / len(qrels)) + negatives + _SPARE_HITS
        with corpus.temporary(texts, retriever, stages.temporary_name(run.work)) as candidates:
            yield from mined(mode="sparse", candidates=candidates, depth=depth)

    log.info("Stage 2: on the retriever's negatives, with the teacher's margins.")
    parts = stages.labelled(stages.saved_triples(run.work / "sparse.jsonl", harder_triples), teacher)
    data = stages.training_data(parts, settings)
    # Each stage has learnt to beat its own kind of negatives, so neither kind would compare them fairly.
    data.held_out = _against(strangers, data.held_out)
    student = train_model(data, base if is_paper else retriever, run.path, settings, runtime, origin=base)
    summary = {name: student[name] for name in ("step", "validation_queries", "after")}
    summary["before"] = validate(base, data, settings, runtime)
    summary["retriever"] = validate(retriever, data, settings, runtime)
    for name in ("retriever", "teacher"):
        if (run.work / name).exists():
            shutil.copytree(run.work / name, run.path / name, dirs_exist_ok=True)
    return run.finish({**summary, "labels": "model-labelled"})


def _usable_negatives(negatives: int, qrels: Qrels, settings: Settings) -> int:
    """A run of a fixed length needs no more triples than it will see, and labelling them is slow."""
    if not settings.steps:
        return negatives
    seen = settings.steps * settings.batch_size * settings.gradient_accumulation
    return min(negatives, math.ceil(seen / max(1, _positives(qrels))))


def _positives(qrels: Qrels) -> int:
    return sum(grade > 0 for grades in qrels.values() for grade in grades.values())


def _default_teacher(load: Callable[[str], Teacher], data: TrainingData, strangers: list[str]) -> Teacher | None:
    """The ready teacher, if it can be had and can tell these positives from random documents. It knows only English."""
    try:
        teacher = load(DEFAULT_TEACHER)
    except ModelUnavailableError as error:
        log.warning("%s A teacher is trained from the base model instead.", error)
        return None
    pairs = zip(islice(data.endless(0), _TRIPLES_OF_A_TRIAL), cycle(strangers))
    trial = [replace(triple, negative=text) for triple, text in pairs if text != triple.positive]
    if not trial or teacher.validate({"": trial})["accuracy"] >= _LEAST_ACCURACY:
        return teacher
    log.warning(
        "%s does not understand these texts. A teacher is trained from the base model instead.", DEFAULT_TEACHER
    )
    return None


def _against(strangers: list[str], held_out: dict[str, list[Triple]]) -> dict[str, list[Triple]]:
    """The held-out queries and their positives, with these documents shared out among them as the negatives."""
    texts, count = cycle(strangers), math.ceil(len(strangers) / max(1, len(held_out)))
    return {
        query: [Triple(query, each.positive, next(texts)) for each in islice(cycle(triples), max(count, len(triples)))]
        for query, triples in held_out.items()
    }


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
