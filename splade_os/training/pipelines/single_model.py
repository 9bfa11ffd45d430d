"""From triples and a base checkpoint to a trained folder."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import torch

from splade_os.encoding.checkpoint.layout import Tower, read_checkpoint
from splade_os.encoding.config import NO_PRUNING
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime, best_device
from splade_os.training.data.dataset import TrainingData
from splade_os.training.engine.loop import History, fit
from splade_os.training.engine.objective import SpladeObjective
from splade_os.training.engine.student import Student
from splade_os.training.launcher import is_main_process, process_count
from splade_os.training.output.card import plot_history, write_card
from splade_os.training.output.runs import RunFolder
from splade_os.training.output.saving import save_model
from splade_os.training.settings import Settings, completed

log = logging.getLogger(__name__)


def train_model(
    data: TrainingData,
    base: SpladeEncoder,
    output: Path,
    settings: Settings,
    runtime: Runtime,
    *,
    model_labelled: bool = False,
) -> dict[str, Any]:
    """Train or resume one model, and return the contents of its `training.json`.

    `base` comes from `load_base`. `model_labelled` makes the model card say that a model chose the positives.
    """
    settings = settings_for(data, base.document_model.tower, settings)
    head = {name: getattr(base.config, name) for name in ("pooling", "activation", "query_mode")}
    run = RunFolder(output, "training", [base.config.signature(), head, settings, data.digest, process_count()])
    if record := run.finished():
        log.info("%s is trained already.", output)
        return record
    student = Student(base)
    run.claim()
    result = fit(SpladeObjective(student, settings), data, settings, run.work, runtime)
    model = base.config.model
    record = {
        "base_model": model.name if model.revision else Path(model.name).name,
        "head": head,
        "settings": msgspec.to_builtins(settings) | {"max_length": base.config.max_length},
        "triples": data.size,
        "validation_queries": len(data.held_out),
        "step": result.step,
        "before": _validation(result.history, 0),
        "after": _validation(result.history, result.step),
        "history": result.history,
    }
    if not is_main_process():
        return record
    save_model(student, result.checkpoint, run.path)
    plot_history(result.history, run.path / "training.png")
    write_card(run.path, record, model_labelled)
    return run.finish(record)


def validate(model: Location, data: TrainingData, settings: Settings, runtime: Runtime) -> dict[str, float]:
    """Measure any model on the queries that `data` holds out."""
    if not data.held_out:
        return {}
    objective = SpladeObjective(Student(load_base(model, settings, runtime)), settings)
    objective.model.to(runtime.device or best_device())
    with torch.no_grad():
        return objective.validate(data.held_out)


def load_base(model: Location | SpladeEncoder, settings: Settings, runtime: Runtime) -> SpladeEncoder:
    """Load the model to start from, set up for the recipe. Its activation and any table of query weights are kept."""
    if isinstance(model, SpladeEncoder):
        options = model.config.options({})
    else:
        options = {"model": model, "query_mode": read_checkpoint(model).query_mode}
    options |= {"truncate": True, "prune": NO_PRUNING} | (
        {"max_length": settings.max_length} if settings.max_length else {}
    )
    mode = options["query_mode"]
    changes: dict[str | None, dict[str, Any]] = {
        None: {},
        "splade-max": {"pooling": "max", "query_mode": "expand"},
        "splade-sum": {"pooling": "sum", "query_mode": "expand"},
        "splade-doc": {"query_mode": "terms" if mode == "expand" else mode},
    }
    return SpladeEncoder.from_pretrained(**options | changes[settings.recipe], **asdict(runtime))


def settings_for(data: TrainingData, base: Tower, settings: Settings) -> Settings:
    """Fill in the loss, the lambdas, the learning rate and the steps for these triples and this model."""
    steps = data.size / (settings.batch_size * settings.gradient_accumulation * process_count())
    return completed(settings, has_margins=data.has_margins, width=base.width, steps_an_epoch=steps)


def _validation(history: History, step: int) -> dict[str, float]:
    figures = (item for entry in history if entry["step"] == step for item in entry.items())
    return {name.removeprefix("validation_"): value for name, value in figures if name.startswith("validation_")}
