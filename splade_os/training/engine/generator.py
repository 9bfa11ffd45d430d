"""The language model that writes queries for documents."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from splade_os.encoding.checkpoint.files import ModelFiles
from splade_os.encoding.checkpoint.layout import Tower
from splade_os.encoding.encoder import Location
from splade_os.encoding.runtime import Runtime, best_device, usable_cores
from splade_os.encoding.torch.model import attention_for_any_shape, load_model
from splade_os.errors import ModelError
from splade_os.streams import chunks
from splade_os.training.defaults import DEFAULT_GENERATOR
from splade_os.training.output.saving import load_tokenizer

# People search with statements and titles as well as with questions.
_PROMPTS = ("Write a question about this text.\n\n{}", "Summarize this text in one sentence.\n\n{}")
QUERIES_A_TEXT = 2
_TOKENS_READ, _TOKENS_WRITTEN = 128, 22
_LIKELIEST_TOKENS = 10
_CPU_TEXTS, _GPU_TEXTS = 48, 256


class Generator:
    """A sequence-to-sequence model that follows instructions, such as Flan-T5, from the hub or a folder."""

    def __init__(self, name: Location, runtime: Runtime):
        tower = Tower(ModelFiles(name))
        if not tower.config.get("is_encoder_decoder"):
            raise ModelError(f"{name} is no sequence-to-sequence model. Try --generator {DEFAULT_GENERATOR}.")
        model, _ = load_model(transformers.AutoModelForSeq2SeqLM, tower, runtime.trust_remote_code)
        self._model = model.to(runtime.device or best_device())
        self._tokenizer = load_tokenizer(tower, runtime.trust_remote_code)
        self._threads = runtime.threads or usable_cores()

    def queries(self, texts: Sequence[str], seed: int) -> list[list[str]]:
        """Write a few queries for each text. The same texts and seed give the same queries."""
        torch.set_num_threads(self._threads)
        torch.manual_seed(seed)
        prompts = (_PROMPTS[at % len(_PROMPTS)].format(text) for at, text in enumerate(texts))
        size = _CPU_TEXTS if self._model.device.type == "cpu" else _GPU_TEXTS
        with attention_for_any_shape():
            written = [query for part in chunks(prompts, size) for query in self._write(part)]
        return list(chunks(written, QUERIES_A_TEXT))

    @torch.no_grad()
    def _write(self, prompts: list[str]) -> list[str]:
        inputs = self._tokenizer(prompts, padding=True, truncation=True, max_length=_TOKENS_READ, return_tensors="pt")
        ids, mask = (inputs[name].to(self._model.device) for name in ("input_ids", "attention_mask"))
        states = self._model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
        tokens = self._model.generate(
            encoder_outputs=transformers.modeling_outputs.BaseModelOutput(states.repeat_interleave(QUERIES_A_TEXT, 0)),
            attention_mask=mask.repeat_interleave(QUERIES_A_TEXT, 0),
            logits_processor=[_draw_a_token],
            do_sample=False,
            num_beams=1,
            max_new_tokens=_TOKENS_WRITTEN,
        )
        return [text.strip() for text in self._tokenizer.batch_decode(tokens, skip_special_tokens=True)]


def _draw_a_token(_: Any, logits: Tensor) -> Tensor:
    """Top-k sampling. transformers' own draws a random number for every token of the vocabulary, which is slow."""
    highest, tokens = logits.topk(min(_LIKELIEST_TOKENS, logits.shape[1]))
    return torch.zeros_like(logits).scatter_(1, tokens.gather(1, torch.multinomial(highest.softmax(1), 1)), 1.0)
