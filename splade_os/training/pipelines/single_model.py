"""From triples and a base checkpoint to a trained folder."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import torch

from splade_os.encoding.checkpoint.layout import Tower, read_checkpoint
from splade_os.encoding.config import NO_PRUNING
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.encoding.runtime import Runtime, best_device
from splade_os.training.data.dataset import TrainingData
from splade_os.training.engine.guide import HybridGuide
from splade_os.training.engine.loop import History, fit, training_threads
from splade_os.training.engine.objective import ImitationObjective, SpladeObjective
from splade_os.training.engine.student import Student
from splade_os.training.launcher import is_main_process, process_count
from splade_os.training.output.card import plot_history, write_card
from splade_os.training.output.runs import RunFolder
from splade_os.training.output.saving import save_model
from splade_os.training.settings import Settings, completed, suited_to_base

log = logging.getLogger(__name__)

_TRIPLES_PROBED = 32


def train_model(
    data: TrainingData,
    base: SpladeEncoder,
    output: Path,
    settings: Settings,
    runtime: Runtime,
    *,
    model_labelled: bool = False,
    collection: Sequence[str] = (),
    origin: SpladeEncoder | None = None,
) -> dict[str, Any]:
    """Train or resume one model, and return the contents of its `training.json`.

    `base` comes from `load_base`. `model_labelled` makes the model card say that a model chose the positives.
    With texts of a `collection`, the model learns to rank them as a `HybridGuide` does, and not from the triples.
    `origin` is the user's own base model, where `base` is only an earlier stage made from it.
    """
    settings = settings_for(data, base.document_model.tower, settings)
    head = {name: getattr(base.config, name) for name in ("pooling", "activation", "query_mode")}
    run = RunFolder(output, "training", [base.config.signature(), head, settings, data.digest, process_count()])
    if finished := run.finished():
        log.info("%s is trained already.", output)
        return finished
    student = Student(base)
    run.claim()
    settings = _suited(settings, Student(origin) if origin else student, data, runtime)
    objective = SpladeObjective(student, settings, data.widest_margin)
    if collection:
        guide = HybridGuide(base, collection)
        student.scale_terms(guide.rarity)
        objective = ImitationObjective(student, settings, guide)
    result = fit(objective, data, settings, run.work, runtime)
    model = (origin or base).config.model
    record: dict[str, Any] = {
        "base_model": model.name if model.revision else Path(model.name).name,
        "head": head,
        "settings": msgspec.to_builtins(settings) | {"max_length": base.config.max_length},
        "triples": data.size,
        "validation_queries": len(data.held_out),
        "step": result.step,
        "before": _first_validation(result.history),
        "after": {},
        "history": result.history,
    }
    if not is_main_process():
        return record
    student.blend(result.checkpoint, settings.base_share or 0)
    student.absorb_scales()
    record["after"] = _measured(objective, data)
    save_model(student, run.path)
    plot_history(result.history, run.path / "training.png")
    write_card(run.path, record, model_labelled)
    return run.finish(record)


def validate(model: SpladeEncoder, data: TrainingData, settings: Settings, runtime: Runtime) -> dict[str, float]:
    """Measure a model from `load_base` on the queries that `data` holds out."""
    objective = SpladeObjective(Student(model), settings)
    objective.model.to(runtime.device or best_device())
    return _measured(objective, data)


def _measured(objective: SpladeObjective, data: TrainingData) -> dict[str, float]:
    objective.model.eval()
    with torch.no_grad():
        return objective.validate(data.held_out) if data.held_out else {}


def _suited(settings: Settings, student: Student, data: TrainingData, runtime: Runtime) -> Settings:
    torch.set_num_threads(training_threads(runtime))
    triples = list(islice(data.endless(0), _TRIPLES_PROBED))
    with torch.no_grad():
        positives = student.documents([each.positive for each in triples])
        scores = (student.queries([each.query for each in triples]) * positives).sum(1)
    return suited_to_base(settings, score=scores.mean().item(), terms=(positives > 0).sum().item() / len(triples))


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
    """Fill in the loss, the learning rate and the steps for these triples and this model."""
    steps = data.size / (settings.batch_size * settings.gradient_accumulation * process_count())
    return completed(settings, has_margins=data.has_margins, width=base.width, steps_an_epoch=steps)


def _first_validation(history: History) -> dict[str, float]:
    figures = (item for entry in history if entry["step"] == 0 for item in entry.items())
    return {name.removeprefix("validation_"): value for name, value in figures if name.startswith("validation_")}
