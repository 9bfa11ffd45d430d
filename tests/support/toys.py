"""Tiny checkpoints, made so that a text's own tokens get most of the weight."""

import string

import torch
import transformers

WORDS = (  # noqa: SIM905
    "cats dogs taxes heart attack doctor river bank money music garden storm train bread castle planet zebra "
    "the and of in about red green blue small large old new fast slow title body first second third"
).split()
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_CHARACTERS = string.ascii_lowercase + string.digits
VOCABULARY = [*SPECIAL, *string.punctuation, "...", *_CHARACTERS, *(f"##{c}" for c in _CHARACTERS), *WORDS]


def bert_tokenizer():
    return transformers.BertTokenizer(vocab={token: i for i, token in enumerate(VOCABULARY)}, model_max_length=512)


def masked_lm(model_type="bert", seed=0, vocab_size=len(VOCABULARY), **settings):  # noqa: B008
    torch.manual_seed(seed)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes["hidden_dim" if model_type == "distilbert" else "intermediate_size"] = 128
    config = transformers.AutoConfig.for_model(model_type, vocab_size=vocab_size, **sizes | settings)
    model = transformers.AutoModelForMaskedLM.from_config(config).eval()
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if name.endswith("bias"):
                tensor.normal_(0, 0.02)
            elif name.endswith(("transform.dense.weight", "vocab_transform.weight", "head.dense.weight")):
                tensor += torch.eye(*tensor.shape)
            elif tensor.ndim == 2 and "embeddings" not in name:
                tensor.normal_(0, 0.04)
        model.get_input_embeddings().weight.normal_(0, 0.2)
        if model.get_output_embeddings().bias is not None:
            model.get_output_embeddings().bias -= 5
    return model


def cross_encoder():
    return transformers.BertForSequenceClassification(masked_lm(num_labels=1, initializer_range=0.3).config)


def generator():
    """Writes whole words of the vocabulary, at random."""
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    ends = {"pad_token_id": 0, "decoder_start_token_id": 0, "eos_token_id": SPECIAL.index("[SEP]")}
    torch.manual_seed(0)
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=len(VOCABULARY), **sizes | ends))
    model.generation_config.suppress_tokens = list(range(len(VOCABULARY) - len(WORDS)))
    return model


def save(folder, model=None, tokenizer=None):
    (model or masked_lm()).save_pretrained(folder)
    (tokenizer or bert_tokenizer()).save_pretrained(folder)
    return folder
