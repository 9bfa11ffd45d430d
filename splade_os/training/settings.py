"""The settings of a training run: their defaults, their checks and the presets."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from splade_os.errors import InputError

Recipe = Literal["splade-max", "splade-doc", "splade-sum"]
Loss = Literal["ranking", "margin_mse"]
Regulariser = Literal["flops", "l1"]
Precision = Literal["fp32", "bf16", "fp16"]

_Count = Annotated[int, Meta(ge=1)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Positive = Annotated[float, Meta(gt=0, le=1e6)]
_Strength = Annotated[float, Meta(ge=0, le=1e6)]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of a run, which `train` documents. Those left at None follow from the base model and the triples."""

    recipe: Recipe | None = None
    loss: Loss | None = None
    regulariser: Regulariser = "flops"
    lambda_query: _Strength | None = None
    lambda_document: _Strength | None = None
    epochs: _Positive = 1.0
    steps: _Count | None = None
    batch_size: _Count = 16
    gradient_accumulation: _Count = 1
    learning_rate: _Positive | None = None
    warmup: _Share = 0.04
    ramp: _Share = 1 / 3
    max_gradient_norm: _Strength = 1.0
    max_length: int | None = None
    precision: Precision | None = None
    validation_queries: Annotated[int, Meta(ge=0)] = 500
    checkpoint_steps: _Count | None = None
    most_terms: _Count = 3000
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0


PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "steps": 150_000,
        "batch_size": 124,
        "learning_rate": 2e-5,
        "warmup": 6_000 / 150_000,
        "ramp": 50_000 / 150_000,
        "max_gradient_norm": 0,
        "max_length": 256,
    }
}

# The SPLADE authors' values, for queries and documents. Squared margins are far larger than a cross-entropy.
_LAMBDAS = {"ranking": (3e-4, 1e-4), "margin_mse": (0.5, 0.4)}
_PAPER_LEARNING_RATE, _PAPER_WIDTH = 2e-5, 768


def settings_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the preset and the settings out of a function's arguments, leaving out those that are None."""
    names = ("preset", *Settings.__struct_fields__)
    return {name: arguments[name] for name in names if arguments.get(name) is not None}


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Check settings by name, and apply any `preset` among them. A value may be text, as typed on a command line."""
    overrides = dict(values)
    preset = overrides.pop("preset", None)
    if unknown := sorted(overrides.keys() - set(Settings.__struct_fields__)):
        raise InputError(f"There is no setting {unknown[0]!r}. Use one of {', '.join(Settings.__struct_fields__)}.")
    if preset is not None and preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Use one of {', '.join(PRESETS)}.")
    if overrides.get("steps") and "epochs" in overrides:
        raise InputError("Give the length of the run as steps or as epochs, not both.")
    chosen = PRESETS.get(preset or "", {}) | ({"steps": None} if "epochs" in overrides else {}) | overrides
    try:
        return msgspec.convert(chosen, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"Unusable training setting: {error}. See docs/training.md for the choices.") from error


def usual_learning_rate(width: int) -> float:
    """Return the default learning rate: the paper's at a width of 768, rising to 2.5e-4 at a width of 128."""
    return float(f"{_PAPER_LEARNING_RATE * (_PAPER_WIDTH / width) ** 1.4:.1e}")


def completed(settings: Settings, *, has_margins: bool, width: int, steps_an_epoch: float) -> Settings:
    """Fill in the settings that depend on the triples and on the base model's width."""
    loss = settings.loss or ("margin_mse" if has_margins else "ranking")
    if loss == "margin_mse" and not has_margins:
        raise InputError(
            "MarginMSE needs a teacher's margin on every triple. Use `splade-os distill`, or loss=ranking."
        )
    defaults = {
        "loss": loss,
        "lambda_query": _LAMBDAS[loss][0],
        "lambda_document": _LAMBDAS[loss][1],
        "learning_rate": usual_learning_rate(width),
        "steps": max(1, round(settings.epochs * steps_an_epoch)),
    }
    return msgspec.structs.replace(settings, **{k: v for k, v in defaults.items() if getattr(settings, k) is None})
