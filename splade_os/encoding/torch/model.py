"""Any masked language model through transformers, split at its vocabulary projection."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

from splade_os.encoding.checkpoint.layout import Tower
from splade_os.encoding.torch.threads import avoid_inherited_threads
from splade_os.errors import ModelError

_ROLES = {
    "AutoModelForMaskedLM": "masked language model",
    "AutoModelForSequenceClassification": "cross-encoder",
    "AutoModelForSeq2SeqLM": "query generator",
}


def load_masked_lm(tower: Tower, trust_remote_code: bool) -> Any:
    """Load a masked language model in fp32. One without a trained head is refused."""
    model, missing = load_model(transformers.AutoModelForMaskedLM, tower, trust_remote_code)
    if missing:
        raise ModelError(
            f"{tower.files.name} has no trained masked-LM head: it lacks {', '.join(missing[:3])}. Its vectors "
            "would be random. Choose a SPLADE checkpoint."
        )
    return model


def load_model(
    kind: Any, tower: Tower, trust_remote_code: bool, num_labels: int | None = None
) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that the checkpoint lacks."""
    files, config = tower.files, {"num_labels": num_labels} if num_labels else {}
    if tower.config.get("model_type") == "new":
        # It fills its rotary tables when it is constructed, which transformers 5 does without real memory.
        raise ModelError(
            f"{files.name} is a GTE model with code of its own, which was written for transformers 4 and cannot be "
            "trusted to give right vectors under transformers 5. Use doc-v3-distill, or a checkpoint of type gte."
        )
    files.weights(tower.folder)
    avoid_inherited_threads()
    transformers.logging.disable_progress_bar()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        model, loading = kind.from_pretrained(
            files.name if trust_remote_code else files.folder,
            revision=files.revision,
            subfolder=tower.folder,
            dtype=torch.float32,
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
            **config,
        )
    except Exception as error:  # transformers raises many kinds for a bad checkpoint
        if "auto_map" in tower.config and not trust_remote_code:
            raise ModelError(
                f"{files.name} needs code of its own to run. Read that code, then pass --trust-remote-code."
            ) from error
        cause = str(error).strip().partition("\n")[0]
        role = _ROLES[kind.__name__]
        raise ModelError(f"Cannot load {files.name} as a {role} ({cause}). Choose another checkpoint.") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    return model.eval(), sorted(loading["missing_keys"])


def attention_for_any_shape() -> AbstractContextManager[None]:
    """Keep attention off cuDNN. Newer GPUs prefer it, but it builds a plan for each new shape of a batch."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def hidden_states(model: Any, ids: torch.Tensor, mask: torch.Tensor | None, wrapper: Any = None) -> torch.Tensor:
    """What the vocabulary projection would read; it is given no rows. `wrapper` runs the model across processes."""
    captured = []

    def capture(_: Any, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor]:
        captured.append(inputs[0])
        return (inputs[0][..., :0, :],)

    with model.get_output_embeddings().register_forward_pre_hook(capture), attention_for_any_shape():
        (wrapper or model)(input_ids=ids, attention_mask=mask)
    return captured[0]


def ends_in_projection(model: Any) -> bool:
    """Whether the logits are just the output embedding applied to `hidden_states`."""
    projection = model.get_output_embeddings()
    ids = torch.arange(5, 13, device=model.device).reshape(2, 4)
    try:
        with torch.no_grad():
            split, whole = projection(hidden_states(model, ids, None)), model(input_ids=ids).logits
    except AttributeError, IndexError, RuntimeError:
        return False
    return type(projection) is torch.nn.Linear and split.shape == whole.shape and split.allclose(whole, atol=1e-4)


def pad(windows: list[list[int]], pad_id: int, device: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids, and a mask of the real positions."""
    lengths = np.array([len(window) for window in windows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(mask.shape, pad_id)
    ids[mask] = np.concatenate(windows)
    return torch.from_numpy(ids).to(device), torch.from_numpy(mask).to(device)
