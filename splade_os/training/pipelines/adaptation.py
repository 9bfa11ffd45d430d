"""The stages of adaptation: queries, mining, the teacher's labels, training and the verdict."""

import logging
import random
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from splade_os.encoding.checkpoint.files import read_json
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.errors import InputError
from splade_os.evaluation.measures import ndcg_by_query, paired_p_value
from splade_os.formats.triples import Triple
from splade_os.training.data.corpus import Corpus
from splade_os.training.data.mining import mine
from splade_os.training.data.pseudo_queries import PseudoQuery, draw_pseudo_queries
from splade_os.training.engine.teacher import Teacher
from splade_os.training.output.runs import RunFolder
from splade_os.training.pipelines import stages
from splade_os.training.pipelines.single_model import load_base, train_model
from splade_os.training.settings import parse_settings, usual_learning_rate

log = logging.getLogger(__name__)

_FEWEST_QUERIES, _MOST_HELD_OUT, _ONE_QUERY_IN = 20, 120, 5
_NEGATIVES_OF_LOGGED = 3
_DEPTH, _HITS, _TOP_GRADE = 15, 10, 5
# Two-sided, so a model that is no better is recommended one time in ten.
_HIGHEST_P_VALUE = 0.2
# Fitting pseudo-queries closely harms real ones, so training is gentle and uses the teacher's order, not its margins.
_SETTINGS: dict[str, Any] = {"loss": "ranking", "lambda_query": 1e-3, "lambda_document": 1e-3, "validation_queries": 0}
_LEARNING_RATE_SHARE = 0.4

Rankings = list[list[str]]


def run_adaptation(
    corpus: Corpus,
    output: Path,
    query_log: Iterable[str] | None,
    query_count: int,
    base_model: Location | None,
    teacher_name: Location,
    corpus_size: int,
    overrides: dict[str, Any],
    runtime: Runtime,
) -> dict[str, Any]:
    """Run or resume every stage. `adapt` documents the arguments; `overrides` are the settings that the user chose."""
    settings, start = parse_settings(overrides), _starting_encoder(corpus, base_model, runtime)
    # The new model has to beat the one that serves, wherever its training starts.
    present = corpus.sparse.encoder if corpus.sparse else start
    logged = None if query_log is None else sorted({text.strip() for text in query_log} - {""})
    inputs = [corpus.name, corpus.text_fields, logged, query_count, start.config, str(teacher_name), corpus_size]
    run = RunFolder(output, "adaptation", [*inputs, settings, *[present.config] * (present is not start)])
    if record := run.finished():
        return record
    base, teacher = load_base(start, settings, runtime), Teacher.load(teacher_name, runtime)
    sample = run.work / "sample.json"
    texts = read_json(sample) if sample.exists() else corpus.sample(corpus_size, settings.seed)
    queries = _queries(texts, logged, query_count, settings.seed)
    run.claim()
    stages.saved(sample, lambda: texts)
    name = stages.temporary_name(run.work)
    split = min(_MOST_HELD_OUT, len(queries) // _ONE_QUERY_IN)
    held_out, triples = queries[:split], run.work / "mined.jsonl"

    def mine_and_rank() -> Rankings:
        with corpus.temporary(texts, present, name) as copy:
            stages.saved_triples(triples, lambda: _triples(copy, queries[split:], settings.seed))
            return _rankings(copy, held_out)

    before = stages.saved(run.work / "before.json", mine_and_rank)
    parts = stages.labelled(triples, teacher)
    confirmed = stages.saved_triples(run.work / "confirmed.jsonl", lambda: _confirmed(parts, may_swap=bool(logged)))
    _fine_tune(confirmed, base, run.path, overrides, runtime)
    kept = {key: getattr(start.config, key) for key in ("max_length", "truncate", "prune")}
    with corpus.temporary(texts, SpladeEncoder.from_pretrained(run.path, **kept, **asdict(runtime)), name) as copy:
        after = _rankings(copy, held_out)
    return run.finish(_verdict(teacher, held_out, texts, before, after) | {"encoding": kept})


def _fine_tune(triples: Path, base: SpladeEncoder, output: Path, overrides: dict[str, Any], runtime: Runtime) -> None:
    rate = round(_LEARNING_RATE_SHARE * usual_learning_rate(base.document_model.tower.width), 12)
    settings = parse_settings(_SETTINGS | {"learning_rate": rate} | overrides)
    train_model(stages.training_data([triples], settings), base, output, settings, runtime, model_labelled=True)


def _starting_encoder(corpus: Corpus, base_model: Location | None, runtime: Runtime) -> SpladeEncoder:
    if base_model:
        return SpladeEncoder.from_pretrained(base_model, **asdict(runtime))
    if corpus.sparse is None:
        raise InputError(f"{corpus.name} has no SPLADE model to adapt. Backfill it first, or give --base-model.")
    return corpus.sparse.encoder


def _queries(documents: dict[str, str], logged: list[str] | None, count: int, seed: int) -> list[PseudoQuery]:
    if logged is None:
        found = list(islice(draw_pseudo_queries(documents, seed), count))
    else:
        found = [PseudoQuery(text, "", "") for text in random.Random(seed).sample(logged, min(count, len(logged)))]
    if len(found) < _FEWEST_QUERIES:
        raise InputError(f"Adapting needs {_FEWEST_QUERIES} different queries, not {len(found)}. Give --queries more.")
    return found


def _triples(copy: Corpus, queries: list[PseudoQuery], seed: int) -> Iterator[Triple]:
    """A logged query's first hit stands in for its positive. If that is wrong, the teacher says so."""
    logged = [each.query for each in queries if not each.source]
    first_hits = dict(zip(logged, copy.search(logged, 1, "hybrid"), strict=True))
    by_text = {each.query: each for each in queries}
    qrels = {text: dict.fromkeys(first_hits.get(text, [each.source]), 1) for text, each in by_text.items()}
    query_texts, negatives = {text: text for text in by_text}, _NEGATIVES_OF_LOGGED if logged else 1
    for triple in mine(copy, query_texts, qrels, mode="hybrid", negatives=negatives, depth=_DEPTH, seed=seed):
        yield replace(triple, positive=by_text[triple.query].rest or triple.positive)


def _confirmed(parts: list[Path], may_swap: bool) -> Iterator[Triple]:
    """Where the teacher prefers the negative, that becomes a logged query's positive. A pseudo-query is dropped."""
    for each in stages.triples_in(parts):
        if (margin := each.margin or 0) > 0:
            yield each
        elif margin and may_swap:
            yield Triple(each.query, each.negative, each.positive, -margin)


def _rankings(copy: Corpus, queries: list[PseudoQuery]) -> Rankings:
    """Any model finds the document that a pseudo-query came from, so that one is left out."""
    found = copy.search([each.query for each in queries], _HITS + 1, "sparse")
    return [[key for key in hits if key != each.source][:_HITS] for each, hits in zip(queries, found, strict=True)]


def _verdict(
    teacher: Teacher, queries: list[PseudoQuery], texts: dict[str, str], *rankings: Rankings
) -> dict[str, Any]:
    """The teacher grades what either model found, so neither has the advantage of having chosen the pool."""
    log.info("The teacher is grading both models on %d held-out queries.", len(queries))
    qrels = {}
    for at, each in enumerate(queries):
        pool = sorted({key for ranking in rankings for key in ranking[at]})
        scores = dict(zip(pool, teacher.scores([(each.query, texts[key]) for key in pool]), strict=True))
        best = sorted(pool, key=scores.__getitem__, reverse=True)[:_TOP_GRADE]
        qrels[str(at)] = {key: _TOP_GRADE - rank for rank, key in enumerate(best)} or {"": 1}
    runs = (
        {str(at): {key: float(_HITS - rank) for rank, key in enumerate(hits)} for at, hits in enumerate(ranking)}
        for ranking in rankings
    )
    before, after = (np.array(ndcg_by_query(qrels, run)) for run in runs)
    p_value = paired_p_value(after - before)
    return {
        "labels": "model-labelled",
        "validation_queries": len(queries),
        "before": {"nDCG@10": float(before.mean())},
        "after": {"nDCG@10": float(after.mean())},
        "won": int((after > before).sum()),
        "lost": int((after < before).sum()),
        "p_value": p_value,
        "recommended": bool(after.mean() > before.mean() and p_value < _HIGHEST_P_VALUE),
    }
