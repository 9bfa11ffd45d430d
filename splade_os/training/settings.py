"""The settings of a training run: their defaults, their checks and the presets."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from splade_os.docstrings import with_descriptions
from splade_os.errors import InputError

Recipe = Literal["splade-max", "splade-doc", "splade-sum"]
Loss = Literal["ranking", "margin_mse", "combined"]
Regulariser = Literal["flops", "l1"]
Precision = Literal["fp32", "bf16", "fp16"]

_Count = Annotated[int, Meta(ge=1)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Positive = Annotated[float, Meta(gt=0, le=1e6)]
_Strength = Annotated[float, Meta(ge=0, le=1e6)]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of a run, described below. Those left at None follow from the base model and the triples."""

    preset: Literal["paper"] | None = None
    recipe: Recipe | None = None
    loss: Loss | None = None
    temperature: _Positive | None = None
    shared_negatives: bool = True
    regulariser: Regulariser = "flops"
    lambda_query: _Strength | None = None
    lambda_document: _Strength | None = None
    sampled_terms: Annotated[int, Meta(ge=0)] = 2048
    epochs: _Positive = 1.0
    steps: _Count | None = None
    batch_size: _Count = 16
    gradient_accumulation: _Count = 1
    learning_rate: _Positive | None = None
    warmup: _Share = 0.04
    ramp: _Share = 1 / 3
    max_gradient_norm: _Strength = 1.0
    dropout: bool = False
    base_share: _Share | None = None
    max_length: int | None = None
    precision: Precision | None = None
    validation_queries: Annotated[int, Meta(ge=0)] = 500
    checkpoint_steps: _Count | None = None
    most_terms: _Count = 3000
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0


_DESCRIPTIONS = {
    "preset": "`paper` starts from the paper's settings. Other settings override it.",
    "recipe": "`splade-max`, `splade-sum` or `splade-doc`. By default the base model keeps its pooling and query mode.",
    "loss": "`ranking`, `margin_mse` or `combined`. By default `combined` if every triple has a margin.",
    "temperature": "The ranking loss divides scores by this. By default it follows the base model's scores.",
    "shared_negatives": "Whether each query is also ranked against the other triples' negatives in its batch.",
    "regulariser": "The sparsity penalty: `flops` or `l1`.",
    "lambda_query": "The weight of that penalty on queries. Higher gives fewer terms.",
    "lambda_document": "The weight of that penalty on documents.",
    "sampled_terms": "How many random terms stand for the vocabulary in the documents' penalty. 0 uses all of it.",
    "epochs": "The length of the run, in passes over the triples.",
    "steps": "The length of the run in steps, in place of `epochs`.",
    "batch_size": "Triples in a batch, in each process.",
    "gradient_accumulation": "Batches in a step.",
    "learning_rate": "The peak learning rate. By default it follows the model's width.",
    "warmup": "The share of the run in which the learning rate rises.",
    "ramp": "The share of the run in which the lambdas rise.",
    "max_gradient_norm": "Gradients are clipped to this norm. 0 turns clipping off.",
    "dropout": "Whether to train with the model's dropout.",
    "base_share": "The share of the base model's weights in the final average. By default 0.25 of a SPLADE model.",
    "max_length": "Tokens read from the start of each text.",
    "precision": "`fp32`, `bf16` or `fp16`. By default half precision on a CUDA GPU.",
    "validation_queries": "The most queries to hold out for choosing a checkpoint. 0 trains on all.",
    "checkpoint_steps": "Steps between checkpoints.",
    "most_terms": "Stop the run if documents keep more terms than this.",
    "seed": "The seed of every random choice.",
    "device": "`cpu`, `cuda` or `mps`. By default a GPU if there is one.",
    "threads": "CPU threads. By default all that this process may use.",
    "trust_remote_code": "Run code that comes with a checkpoint.",
}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "steps": 150_000,
        "batch_size": 124,
        "learning_rate": 2e-5,
        "warmup": 6_000 / 150_000,
        "ramp": 50_000 / 150_000,
        "max_gradient_norm": 0,
        "max_length": 256,
        "temperature": 1,
        "shared_negatives": False,
        "sampled_terms": 0,
        "dropout": True,
        "base_share": 0,
    }
}

# For queries and documents. Squared margins are far larger than a cross-entropy, and need more against them.
_AUTHORS_LAMBDAS = {"ranking": (3e-4, 1e-4), "margin_mse": (0.5, 0.4)}
_LAMBDAS = {"ranking": (3e-3, 1e-3), "combined": (1.5e-2, 4e-3)}
# An untrained model has thousands of terms a text to lose. In fewer steps than these, that takes higher lambdas.
_STEPS_TO_THIN_OUT, _HIGHEST_HASTE = 10_000, 20
_PAPER_LEARNING_RATE, _PAPER_WIDTH, _NARROWEST = 2e-5, 768, 128
_SCORE_A_DEGREE, _HIGHEST_TEMPERATURE = 10, 3.0
# An untrained masked LM gives thousands of terms, and has no ranking that is worth keeping a share of.
_BASE_SHARE, _MOST_TERMS_OF_A_RETRIEVER = 0.25, 1500


def takes_settings[Function: Callable[..., Any]](function: Function) -> Function:
    """Add the description of each training setting that a function takes to its docstring."""
    return with_descriptions(function, _DESCRIPTIONS)


def settings_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the settings out of a function's arguments, leaving out those that are None."""
    return {name: arguments[name] for name in Settings.__struct_fields__ if arguments.get(name) is not None}


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Check settings by name, and apply any `preset` among them. A value may be text, as typed on a command line."""
    overrides = dict(values)
    preset = overrides.get("preset")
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
    """Return the default learning rate: the paper's at a width of 768, rising to 6e-4 at 128 or less."""
    return float(f"{_PAPER_LEARNING_RATE * (_PAPER_WIDTH / max(width, _NARROWEST)) ** 1.9:.1e}")


def completed(settings: Settings, *, has_margins: bool, width: int, steps_an_epoch: float) -> Settings:
    """Fill in the settings that depend on the triples and on the base model's width."""
    with_margins: Loss = "margin_mse" if settings.preset == "paper" else "combined"
    loss = settings.loss or (with_margins if has_margins else "ranking")
    if loss != "ranking" and not has_margins:
        raise InputError(
            "MarginMSE needs a teacher's margin on every triple. Use `splade-os distill`, or loss=ranking."
        )
    defaults = {
        "loss": loss,
        "learning_rate": usual_learning_rate(width),
        "steps": max(1, round(settings.epochs * steps_an_epoch)),
    }
    return _with_defaults(settings, defaults)


def suited_to_base(settings: Settings, *, score: float, terms: float) -> Settings:
    """Fill in the settings that depend on the base model's typical `score` of a positive, and `terms` a document."""
    # Against scores of 30, a plain softmax is sure of nearly every triple, and the few others jolt the model about.
    temperature = min(max(round(score / _SCORE_A_DEGREE, 1), 1.0), _HIGHEST_TEMPERATURE)
    is_retriever = terms <= _MOST_TERMS_OF_A_RETRIEVER
    defaults = {"temperature": temperature, "base_share": _BASE_SHARE if is_retriever else 0.0}
    defaults["lambda_query"], defaults["lambda_document"] = _lambdas(settings, is_retriever)
    return _with_defaults(settings, defaults)


def _lambdas(settings: Settings, is_retriever: bool) -> tuple[float, ...]:
    loss = settings.loss or "ranking"
    if loss == "margin_mse" or (loss, settings.preset) == ("ranking", "paper"):
        return _AUTHORS_LAMBDAS[loss]
    haste = 1 if is_retriever else min(max(_STEPS_TO_THIN_OUT / (settings.steps or 1), 1), _HIGHEST_HASTE)
    return tuple(round(haste * each, 5) for each in _LAMBDAS[loss])


def _with_defaults(settings: Settings, defaults: Mapping[str, Any]) -> Settings:
    return msgspec.structs.replace(settings, **{k: v for k, v in defaults.items() if getattr(settings, k) is None})
