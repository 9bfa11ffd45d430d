"""What a training run can be asked for."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from splade_os.errors import InputError

_Count = Annotated[int, Meta(ge=1)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Positive = Annotated[float, Meta(gt=0, le=1e6)]
_Strength = Annotated[float, Meta(ge=0, le=1e6)]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """docs/training.md explains each. Those left at None follow from the base model and the triples."""

    recipe: Literal["splade-max", "splade-doc", "splade-sum"] | None = None
    loss: Literal["ranking", "margin_mse"] | None = None
    regulariser: Literal["flops", "l1"] = "flops"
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
    precision: Literal["fp32", "bf16", "fp16"] | None = None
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

# The authors', for queries and documents. Squared margins are far larger than a cross-entropy.
_LAMBDAS = {"ranking": (3e-4, 1e-4), "margin_mse": (0.5, 0.4)}
_PAPER_LEARNING_RATE, _PAPER_WIDTH = 2e-5, 768


def parse_settings(preset: str | None = None, **given: Any) -> Settings:
    """Values may be text, as typed on a command line."""
    if unknown := sorted(given.keys() - set(Settings.__struct_fields__)):
        raise InputError(f"There is no setting {unknown[0]!r}. Use one of {', '.join(Settings.__struct_fields__)}.")
    if preset is not None and preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Use one of {', '.join(PRESETS)}.")
    if given.get("steps") and "epochs" in given:
        raise InputError("Give the length of the run as steps or as epochs, not both.")
    chosen = PRESETS.get(preset or "", {}) | ({"steps": None} if "epochs" in given else {}) | given
    try:
        return msgspec.convert(chosen, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"Unusable training setting: {error}. See docs/training.md for the choices.") from error


def usual_learning_rate(width: int) -> float:
    """The paper's at its width. A narrower model needs, and bears, larger steps: 2.5e-4 did best at 128."""
    return float(f"{_PAPER_LEARNING_RATE * (_PAPER_WIDTH / width) ** 1.4:.1e}")


def completed(settings: Settings, *, has_margins: bool, width: int, steps_an_epoch: float) -> Settings:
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
