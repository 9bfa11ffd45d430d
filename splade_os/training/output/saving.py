"""A trained model as a folder that this package, transformers and sentence-transformers all load."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from splade_os.encoding.checkpoint.idf import read_idf
from splade_os.encoding.checkpoint.layout import QUERY_MODE_KEY, Tower
from splade_os.training.engine.student import Student

_MODULES = "sentence_transformers.sparse_encoder.models"
_POOLING, _STATIC = "1_SpladePooling", "query_0_SparseStaticEmbedding"
_SILENT_BIAS = -100.0


def load_tokenizer(tower: Tower, trust_remote_code: bool) -> Any:
    """Load a checkpoint's tokenizer as a transformers object, which can save itself."""
    return transformers.AutoTokenizer.from_pretrained(
        tower.files.folder, subfolder=tower.folder, trust_remote_code=trust_remote_code
    )


def save_model(student: Student, folder: Path) -> None:
    """Write the student to `folder`, in sentence-transformers' layout."""
    source, config = student.base.document_model, student.config
    model = student.masked_lm.cpu()
    if (bias := model.get_output_embeddings().bias) is not None:
        # Training gave special tokens no weight. This way other programs give them none either.
        bias.data[~student.is_term.cpu()] = _SILENT_BIAS
    model.save_pretrained(folder)
    tokenizer = load_tokenizer(source.tower, source.runtime.trust_remote_code)
    tokenizer.save_pretrained(folder)
    table = read_idf(student.base.idf_file, source.tokenizer.tokens) if student.base.idf_file else None
    if table:
        _write(folder / "idf.json", table)
    _write(folder / "sentence_bert_config.json", {"max_seq_length": config.max_length})
    _write(
        folder / "config_sentence_transformers.json",
        {"model_type": "SparseEncoder", "similarity_fn_name": "dot", QUERY_MODE_KEY: config.query_mode},
    )
    _write(
        folder / _POOLING / "config.json",
        {"pooling_strategy": config.pooling, "activation_function": config.activation},
    )
    route = {"": f"{_MODULES}.MLMTransformer", _POOLING: f"{_MODULES}.SpladePooling"}
    if not student.expands_queries:
        _save_query_route(student, table if config.query_mode == "idf" else None, tokenizer, folder / _STATIC)
        router = {
            "types": route | {_STATIC: f"{_MODULES}.SparseStaticEmbedding"},
            "structure": {"query": [_STATIC], "document": list(route)},
            "parameters": {"default_route": "document", "allow_empty_key": True},
        }
        _write(folder / "router_config.json", router)
        route = {"": "sentence_transformers.models.Router"}
    modules = [{"idx": at, "name": str(at), "path": path, "type": route[path]} for at, path in enumerate(route)]
    _write(folder / "modules.json", modules)


def _save_query_route(student: Student, table: dict[str, float] | None, tokenizer: Any, folder: Path) -> None:
    tokens = student.base.document_model.tokenizer.tokens
    weights = torch.tensor([table.get(token, 0.0) if table else 1.0 for token in tokens])
    _write(folder / "config.json", {"frozen": True})
    save_file({"weight": weights.clip(min=0) * student.is_term.cpu()[: len(tokens)]}, folder / "model.safetensors")
    tokenizer.save_pretrained(folder)


def _write(file: Path, value: Any) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(value, indent=2))
