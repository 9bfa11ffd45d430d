"""The training loop. Precision, accumulation, checkpoints and processes are the work of transformers' Trainer."""

import json
import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
import transformers
from torch import Tensor

from splade_os.encoding.runtime import Runtime, best_device, usable_cores
from splade_os.errors import InputError, TrainingError
from splade_os.formats.triples import Triple
from splade_os.training.data.dataset import TrainingData
from splade_os.training.launcher import is_main_process
from splade_os.training.settings import Settings

log = logging.getLogger(__name__)

_CHECKPOINTS_A_RUN, _MOST_STEPS_A_CHECKPOINT = 6, 2000
_SPREAD_OF_A_QUERY = 0.5
_LOGS_A_RUN, _MOST_STEPS_A_LOG = 30, 100

History = list[dict[str, float]]


class Objective(Protocol):
    """What `fit` trains: a model, its loss and its checks. No checkpoint before `first_step_to_keep` is chosen."""

    model: Any
    first_step_to_keep: int

    def loss(self, batch: Sequence[Triple], step: int, wrapper: Any = None) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss of a batch, and the figures to log. `wrapper` runs the model across processes."""

    def validate(self, held_out: dict[str, list[Triple]]) -> dict[str, float]:
        """Measure the model on the held-out triples. The first figure chooses the checkpoint; higher is better."""

    def check(self, figures: dict[str, float], step: int) -> None:
        """Raise if the run cannot end well."""


@dataclass(frozen=True)
class FitResult:
    """The best checkpoint of a run, its step, and every figure that was logged."""

    checkpoint: Path
    step: int
    history: History


def fit(objective: Objective, data: TrainingData, settings: Settings, folder: Path, runtime: Runtime) -> FitResult:
    """Train, resuming from the last whole checkpoint in `folder`, and return the best checkpoint."""
    trainer = _Trainer(objective, data, _arguments(settings, folder, runtime, bool(data.held_out)))
    last, state = last_checkpoint(folder)
    if last:
        log.info("Resuming from step %d.", state.global_step)
    elif data.held_out:
        trainer.before = trainer.validated(0)
    if not last or state.global_step < trainer.args.max_steps:
        try:
            trainer.train(resume_from_checkpoint=last and str(last))
        except torch.OutOfMemoryError as error:
            raise TrainingError(
                "The GPU is out of memory. Lower --batch-size, and raise gradient_accumulation."
            ) from error
        state = trainer.state
    trainer.accelerator.wait_for_everyone()
    step = state.best_global_step or state.global_step
    return FitResult(folder / f"checkpoint-{step}", step, state.log_history)


def training_threads(runtime: Runtime) -> int:
    """This process's CPU threads. Processes on one machine share its cores."""
    return runtime.threads or max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def last_checkpoint(folder: Path) -> tuple[Path | None, Any]:
    """Return the last whole checkpoint and its state. The state is written last, so one that was cut off has none."""
    for file in sorted(folder.glob("checkpoint-*/trainer_state.json"), key=_step, reverse=True):
        try:
            return file.parent, transformers.TrainerState.load_from_json(file)
        except json.JSONDecodeError:
            continue
    return None, None


def _step(state_file: Path) -> int:
    return int(state_file.parent.name.rpartition("-")[2])


def _arguments(settings: Settings, folder: Path, runtime: Runtime, validates: bool) -> Any:
    device, steps = runtime.device or best_device(), settings.steps or 1
    if device not in ("cpu", best_device()):
        raise InputError(f"Cannot train on {device!r}. Use --device cpu, or choose GPUs with CUDA_VISIBLE_DEVICES.")
    torch.set_num_threads(training_threads(runtime))
    precision = settings.precision or ("fp32" if device != "cuda" else "bf16" if _has_bf16() else "fp16")
    interval = settings.checkpoint_steps or min(math.ceil(steps / _CHECKPOINTS_A_RUN), _MOST_STEPS_A_CHECKPOINT)
    arguments = transformers.TrainingArguments(
        output_dir=str(folder),
        use_cpu=device == "cpu",
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        seed=settings.seed,
        max_steps=steps,
        per_device_train_batch_size=settings.batch_size,
        gradient_accumulation_steps=settings.gradient_accumulation,
        learning_rate=settings.learning_rate,
        warmup_steps=round(settings.warmup * steps),
        max_grad_norm=settings.max_gradient_norm,
        logging_steps=min(math.ceil(steps / _LOGS_A_RUN), _MOST_STEPS_A_LOG),
        logging_nan_inf_filter=False,
        eval_strategy="steps" if validates else "no",
        eval_steps=interval,
        save_steps=interval,
        save_total_limit=3,
        metric_for_best_model="choice" if validates else None,
        report_to="none",
        log_level="error",
        disable_tqdm=True,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        accelerator_config={"dispatch_batches": False},
        ddp_find_unused_parameters=False,
        # A step runs the model several times, and a broadcast between them would change tensors in use.
        ddp_broadcast_buffers=False,
    )
    if arguments.n_gpu > 1:
        log.info("Training on one GPU. To use all %d, start this command with `accelerate launch`.", arguments.n_gpu)
        arguments._n_gpu = 1
    return arguments


def _has_bf16() -> bool:
    return torch.cuda.is_bf16_supported(including_emulation=False)


class _Stream(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __init__(self, data: TrainingData, seed: int):
        self._data, self._seed = data, seed

    def __iter__(self) -> Iterator[Triple]:
        return self._data.endless(self._seed)


class _Trainer(transformers.Trainer):  # type: ignore[misc]
    """Batches stay text until they are used, so a resumed run passes over the earlier ones quickly."""

    def __init__(self, objective: Objective, data: TrainingData, arguments: Any):
        stream = _Stream(data, arguments.seed)
        super().__init__(objective.model, arguments, lambda batch: {"triples": batch}, stream, eval_dataset=stream)
        self.remove_callback(transformers.PrinterCallback)
        self.before: dict[str, float] | None = None
        self._objective, self._held_out = objective, data.held_out
        self._figures: defaultdict[str, list[Tensor]] = defaultdict(list)
        self._logged_at = 0.0

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> Tensor:
        self._logged_at = self._logged_at or time.monotonic()
        with self.accelerator.autocast():
            loss, figures = self._objective.loss(inputs["triples"], self.state.global_step, model)
        for name, value in figures.items():
            self._figures[name].append(value.detach())
        return loss

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        step, started = self.state.global_step, time.monotonic()
        figures = self.validated(step)
        self._record(figures)
        # Not counted in the time that steps take.
        self._logged_at += time.monotonic() - started
        # A later checkpoint has learnt more at a calmer rate, so an earlier one must beat it by more than chance.
        chance = _SPREAD_OF_A_QUERY / math.sqrt(len(self._held_out))
        quality = next(iter(figures.values())) + chance * step / self.args.max_steps
        self.control.should_evaluate = False
        return {"eval_choice": quality if step >= self._objective.first_step_to_keep else -1.0}

    def validated(self, step: int) -> dict[str, float]:
        self.model.eval()
        with torch.no_grad(), self.accelerator.autocast():
            figures = self._objective.validate(self._held_out)
        self._report(f"Step {step:,}, held out", figures)
        return {f"validation_{name}": value for name, value in figures.items()} | {"step": step}

    def log(self, logs: dict[str, float], *_: Any, **__: Any) -> None:
        self.control.should_log = False
        if not self._figures:
            return
        step = self.state.global_step
        figures = {name: torch.stack(values).mean().item() for name, values in self._figures.items()}
        batches = len(next(iter(self._figures.values()))) / self.args.gradient_accumulation_steps
        left = round((time.monotonic() - self._logged_at) / batches * (self.args.max_steps - step) / 60)
        self._figures.clear()
        self._logged_at = time.monotonic()
        self._report(f"Step {step:,} of {self.args.max_steps:,} ({left:,} min left)", figures)
        self._record(figures | {"step": step})
        if not all(map(math.isfinite, figures.values())):
            raise TrainingError(f"The loss is no longer finite at step {step}. Lower the learning rate.")
        self._objective.check(figures, step)

    def _record(self, figures: dict[str, float]) -> None:
        """In the Trainer's state, which each checkpoint holds."""
        self.state.log_history += [self.before, figures] if self.before else [figures]
        self.before = None

    def _report(self, heading: str, figures: dict[str, float]) -> None:
        if is_main_process():
            log.info("%s: %s", heading, ", ".join(f"{name} {_short(value)}" for name, value in figures.items()))


def _short(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
