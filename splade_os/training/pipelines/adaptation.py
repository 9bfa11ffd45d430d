"""The stages of adaptation: queries, mining, the teacher's labels, two rounds of training and the verdict."""

import logging
import math
import random
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from splade_os.encoding.checkpoint.files import read_json
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.errors import InputError, ModelUnavailableError
from splade_os.streams import chunks
from splade_os.training.data.corpus import Corpus
from splade_os.training.data.dataset import TrainingData
from splade_os.training.data.pseudo_queries import PseudoQuery, draw_pseudo_queries
from splade_os.training.data.unlabelled import confirmed, proposed
from splade_os.training.defaults import DEFAULT_GENERATOR
from splade_os.training.engine.generator import QUERIES_A_TEXT, Generator
from splade_os.training.engine.teacher import Teacher
from splade_os.training.output.runs import RunFolder
from splade_os.training.pipelines import stages
from splade_os.training.pipelines.single_model import load_base, train_model
from splade_os.training.pipelines.verdict import Rankings, rankings_of, verdict
from splade_os.training.settings import parse_settings, usual_learning_rate

log = logging.getLogger(__name__)

_FEWEST_QUERIES, _MOST_HELD_OUT, _ONE_QUERY_IN = 20, 500, 4
_TEXTS_A_PART = 192
_SETTINGS: dict[str, Any] = {"loss": "ranking", "validation_queries": 0}
# Made-up queries harm real ones if they are fitted closely, or with the teacher's margins.
_ON_TRIPLES = {"lambda_query": 1e-2, "lambda_document": 5e-3, "base_share": 0.5}
_TRIPLES_RATE_SHARE = 1 / 8
_IMITATION = {"lambda_query": 1e-3, "lambda_document": 1e-3, "temperature": 2.5, "base_share": 0, "sampled_terms": 1024}
_IMITATION_RATE_SHARE, _IMITATION_PASSES = 2 / 3, 2.2
# In a sample much smaller than its collection, few texts have real neighbours.
_MOST_TEXTS_IMITATED, _MOST_IMITATION_STEPS = 10_000, 280


def run_adaptation(
    corpus: Corpus,
    output: Path,
    query_log: Iterable[str] | None,
    query_count: int,
    base_model: Location | None,
    teacher_name: Location,
    generator_name: Location | None,
    corpus_size: int,
    overrides: dict[str, Any],
    runtime: Runtime,
) -> dict[str, Any]:
    """Run or resume every stage. `adapt` documents the arguments; `overrides` are the settings that the user chose."""
    start = _starting_encoder(corpus, base_model, runtime)
    rate = _TRIPLES_RATE_SHARE * usual_learning_rate(start.document_model.tower.width)
    settings = parse_settings(_SETTINGS | _ON_TRIPLES | {"learning_rate": rate} | overrides)
    # The new model has to beat the one that serves, wherever its training starts.
    present = corpus.sparse.encoder if corpus.sparse else start
    all_logged = sorted({text.strip() for text in query_log or ()} - {""})
    models = [start.config, present.config, str(teacher_name), str(generator_name)]
    inputs = [corpus.name, corpus.text_fields, all_logged, query_count, corpus_size, settings]
    run = RunFolder(output, "adaptation", [*inputs, *models])
    if record := run.finished():
        return record
    base, teacher = load_base(start, settings, runtime), Teacher.load(teacher_name, runtime)
    generator = _generator(generator_name, runtime)
    sample = run.work / "sample.json"
    texts = read_json(sample) if sample.exists() else corpus.sample(corpus_size, settings.seed)
    logged = random.Random(settings.seed).sample(all_logged, min(query_count // 2, len(all_logged)))
    spans = list(islice(draw_pseudo_queries(texts, settings.seed), query_count))
    if (count := min(query_count, len(logged) + len(spans))) < _FEWEST_QUERIES:
        raise InputError(f"Adapting needs {_FEWEST_QUERIES} different queries, not {count}. Give --queries more.")
    run.claim()
    stages.saved(sample, lambda: texts)

    written = _written(generator, texts, (query_count - len(logged)) // 2, run.work, settings.seed) if generator else []
    held_out, training = _split([PseudoQuery(text) for text in logged], written + spans, query_count, settings.seed)
    name, triples = stages.temporary_name(run.work), run.work / "mined.jsonl"

    def mine_and_rank() -> Rankings:
        with corpus.temporary(texts, present, name) as copy:
            stages.saved_triples(triples, lambda: proposed(copy, texts, training, settings.seed))
            return rankings_of(copy, held_out)

    before = stages.saved(run.work / "before.json", mine_and_rank)
    labelled = stages.triples_in(stages.labelled(triples, teacher))
    kept = stages.saved_triples(run.work / "confirmed.jsonl", lambda: confirmed(labelled, set(logged)))
    if not kept.stat().st_size:
        raise InputError("Search and the teacher bore out no query. Check --text-field, or name another --teacher.")
    data = stages.training_data([kept], settings)
    imitator = _imitator(base, data, list(islice(texts.values(), _MOST_TEXTS_IMITATED)), run.work, overrides, runtime)
    log.info("Training on the triples that the teacher bore out.")
    train_model(data, imitator, run.path, settings, runtime, model_labelled=True, origin=base)
    encoding = {key: getattr(start.config, key) for key in ("max_length", "truncate", "prune")}
    with corpus.temporary(texts, SpladeEncoder.from_pretrained(run.path, **encoding, **asdict(runtime)), name) as copy:
        after = rankings_of(copy, held_out)
    used = {each.query for each in stages.triples_in([kept])}
    kinds = {"logged": set(logged), "generated": {each.query for each in written}}
    counts = {kind: len(used & queries) for kind, queries in kinds.items()}
    counts["cut_from_text"] = len(used.difference(*kinds.values()))
    return run.finish(verdict(teacher, held_out, texts, before, after) | {"encoding": encoding, "queries": counts})


def _imitator(
    base: SpladeEncoder, data: TrainingData, texts: list[str], work: Path, overrides: dict[str, Any], runtime: Runtime
) -> SpladeEncoder:
    """The base model, trained to rank these texts as hybrid search does."""
    log.info("Learning from hybrid search on %s documents.", f"{len(texts):,}")
    rate = _IMITATION_RATE_SHARE * usual_learning_rate(base.document_model.tower.width)
    settings = parse_settings(_SETTINGS | _IMITATION | {"learning_rate": rate} | overrides)
    steps = min(math.ceil(_IMITATION_PASSES * len(texts) / (2 * settings.batch_size)), _MOST_IMITATION_STEPS)
    settings = replace(settings, steps=settings.steps or steps, max_length=base.config.max_length)
    train_model(data, base, work / "imitator", settings, runtime, collection=texts)
    return load_base(work / "imitator", settings, runtime)


def _starting_encoder(corpus: Corpus, base_model: Location | None, runtime: Runtime) -> SpladeEncoder:
    if base_model:
        return SpladeEncoder.from_pretrained(base_model, **asdict(runtime))
    if corpus.sparse is None:
        raise InputError(f"{corpus.name} has no SPLADE model to adapt. Backfill it first, or give --base-model.")
    return corpus.sparse.encoder


def _generator(name: Location | None, runtime: Runtime) -> Generator | None:
    try:
        return Generator(name, runtime) if name else None
    except ModelUnavailableError as error:
        if name != DEFAULT_GENERATOR:
            raise
        log.warning("%s Queries are cut from the text instead.", error)
        return None


def _written(generator: Generator, texts: dict[str, str], count: int, work: Path, seed: int) -> list[PseudoQuery]:
    """Up to `count` queries. They are saved in parts, so an interruption loses little."""
    # Spans are cut from the first documents, so these start from the last.
    keys, queries = islice(reversed(texts), math.ceil(count / QUERIES_A_TEXT)), list[PseudoQuery]()
    for at, part in enumerate(chunks(keys, _TEXTS_A_PART)):
        write = partial(generator.queries, [texts[key] for key in part], seed + at)
        for key, found in zip(part, stages.saved(work / f"generated-{at}.json", write), strict=True):
            queries += [PseudoQuery(text, key) for text in found if text]
        log.info("The generator has written %s queries.", f"{len(queries):,}")
    return queries


def _split(
    logged: list[PseudoQuery], made_up: list[PseudoQuery], count: int, seed: int
) -> tuple[list[PseudoQuery], list[PseudoQuery]]:
    """The held-out queries and the others, `count` distinct ones in all. Real queries judge best, so they go first."""
    distinct: dict[str, PseudoQuery] = {}
    for each in logged + made_up:
        distinct.setdefault(each.query, each)
    made_up = list(distinct.values())[len(logged) : count]
    random.Random(seed).shuffle(made_up)
    size = min(_MOST_HELD_OUT, (len(logged) + len(made_up)) // _ONE_QUERY_IN)
    queries = logged[: len(logged) // 2] + made_up + logged[len(logged) // 2 :]
    return queries[:size], queries[size:]
