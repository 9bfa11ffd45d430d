"""From triples and a base checkpoint to a trained folder."""

import logging
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import torch

from splade_os.encoding.checkpoint.layout import Tower, read_checkpoint
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime, best_device
from splade_os.errors import InputError
from splade_os.training.data.dataset import TrainingData, survey
from splade_os.training.engine.loop import History, fit, is_main_process, process_count
from splade_os.training.engine.objective import SpladeObjective
from splade_os.training.engine.student import Student
from splade_os.training.output.card import plot_history, write_card
from splade_os.training.output.runs import RunFolder
from splade_os.training.output.saving import save_model
from splade_os.training.settings import Settings, completed, parse_settings

log = logging.getLogger(__name__)


def train(
    triples: Location | Iterable[Location],
    base_model: Location | SpladeEncoder,
    output: Location,
    *,
    runtime: Runtime | None = None,
    layout: dict[str, str] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train, or resume, and return what `training.json` records. `settings` are a `preset` and those of `Settings`."""
    asked, runtime = parse_settings(**settings), runtime or Runtime()
    base = load_base(base_model, asked, runtime)
    files = [Path(triples)] if isinstance(triples, str | os.PathLike) else list(map(Path, triples))
    data, chosen = planned(files, layout or {}, asked, base.document_model.tower)
    head = {name: getattr(base.config, name) for name in ("pooling", "activation", "query_mode")}
    run = RunFolder(Path(output), "training", [base.config.signature(), head, chosen, data.digest, process_count()])
    if record := run.finished():
        log.info("%s is trained already.", output)
        return record
    student = Student(base)
    run.claim()
    fitted = fit(SpladeObjective(student, chosen), data, chosen, run.work, runtime)
    model = base.config.model
    record = {
        "base_model": model.name if model.revision else Path(model.name).name,
        "head": head,
        "settings": msgspec.to_builtins(chosen) | {"max_length": base.config.max_length},
        "triples": data.size,
        "validation_queries": len(data.held_out),
        "step": fitted.step,
        "before": _validation(fitted.history, 0),
        "after": _validation(fitted.history, fitted.step),
        "history": fitted.history,
    }
    if not is_main_process():
        return record
    save_model(student, fitted.checkpoint, run.path)
    plot_history(fitted.history, run.path / "training.png")
    write_card(run.path, record)
    return run.finish(record)


def validate(model: Location, files: list[Path], settings: Settings, runtime: Runtime) -> dict[str, float]:
    """Any model's figures on the queries that a run on these triples holds out."""
    held_out = survey(files, {}, settings.validation_queries).held_out
    objective = SpladeObjective(Student(load_base(model, settings, runtime)), settings)
    objective.model.to(runtime.device or best_device())
    with torch.no_grad():
        return objective.validate(held_out) if held_out else {}


def load_base(model: Location | SpladeEncoder, settings: Settings, runtime: Runtime) -> SpladeEncoder:
    """A recipe changes only what it must: the activation stays, and so does a table of query weights."""
    if isinstance(model, SpladeEncoder):
        given = model.config.options({"prune": None})
    else:
        given = {"model": model, "query_mode": read_checkpoint(model).query_mode}
    given |= {"truncate": True} | ({"max_length": settings.max_length} if settings.max_length else {})
    mode = given["query_mode"]
    changes: dict[str | None, dict[str, Any]] = {
        None: {},
        "splade-max": {"pooling": "max", "query_mode": "expand"},
        "splade-sum": {"pooling": "sum", "query_mode": "expand"},
        "splade-doc": {"query_mode": "terms" if mode == "expand" else mode},
    }
    return SpladeEncoder.from_pretrained(**given | changes[settings.recipe], **asdict(runtime))


def planned(files: list[Path], layout: dict[str, str], asked: Settings, base: Tower) -> tuple[TrainingData, Settings]:
    if any(str(file) == "-" or file.is_fifo() for file in files):
        raise InputError("Training reads its triples more than once, so they cannot come from a pipe. Give a file.")
    data = survey(files, layout, asked.validation_queries)
    steps = data.size / (asked.batch_size * asked.gradient_accumulation * process_count())
    return data, completed(asked, has_margins=data.has_margins, width=base.width, steps_an_epoch=steps)


def _validation(history: History, step: int) -> dict[str, float]:
    figures = (item for entry in history if entry["step"] == step for item in entry.items())
    return {name.removeprefix("validation_"): value for name, value in figures if name.startswith("validation_")}
