"""What a checkpoint's layout says about its documents and queries."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from splade_os.encoding.checkpoint.files import ModelFiles
from splade_os.errors import ModelError

# A module's class name and its folder.
Module = tuple[str, str]

# Where a trained folder says that its table of ones stands for `terms`.
QUERY_MODE_KEY = "splade_os_query_mode"
_STATIC_KINDS = ("SparseStaticEmbedding", "IDF")


@dataclass(frozen=True)
class Tower:
    """One side of a two-tower retriever: a masked language model's files, with its pooling and activation."""

    files: ModelFiles
    folder: str = ""
    pooling: str = "max"
    activation: str = "relu"

    @cached_property
    def config(self) -> dict[str, Any]:
        """The model's config.json."""
        config = self.files.json(self.folder, "config.json")
        if not isinstance(config, dict):
            raise ModelError(f"{self.files.name} has no config.json. Give --model a masked-LM checkpoint.")
        return config

    @cached_property
    def fingerprint(self) -> str:
        """A short hash of the weights."""
        from splade_os.encoding.checkpoint.tensors import fingerprint

        return fingerprint(self.files.weights(self.folder))

    @property
    def first_position(self) -> int:
        """The first row of the position embeddings that is used. RoBERTa's start after the padding id."""
        is_roberta = self.config.get("model_type") in ("roberta", "xlm-roberta", "camembert")
        return self.config.get("pad_token_id", 1) + 1 if is_roberta else 0

    @property
    def width(self) -> int:
        """The size of a hidden state."""
        return self.config.get("dim") or self.config.get("hidden_size", 768)

    @property
    def longest_input(self) -> int:
        """The most tokens that the model reads at once."""
        return self.config.get("max_position_embeddings", 512) - self.first_position


@dataclass(frozen=True)
class Checkpoint:
    """The models for documents and for queries, which are often the same, and the default way to encode queries."""

    documents: Tower
    queries: Tower
    query_mode: str
    idf_file: Path | None


def read_checkpoint(name: str | os.PathLike[str], revision: str | None = None) -> Checkpoint:
    """Work out a checkpoint's layout from its small files. `name` is a hub id or a folder."""
    files = ModelFiles(name, revision)
    config = files.json("config_sentence_transformers.json") or {}
    if any(config.get("prompts", {}).values()):
        raise ModelError(f"{files.name} puts a prompt before each text, which is not supported. Choose another model.")
    document_route, query_route = _routes(files)
    documents = _tower(files, document_route)
    if not document_route and "doc-v3" in files.name:
        # Early revisions of these models record their double logarithm nowhere.
        documents = replace(documents, activation="log1p_relu")
    idf_file = files.find("idf.json")
    if not query_route:
        return Checkpoint(documents, documents, "idf" if idf_file else "expand", idf_file)
    kind, folder = query_route[0]
    if kind in _STATIC_KINDS and config.get(QUERY_MODE_KEY) == "terms":
        return Checkpoint(documents, documents, "terms", idf_file)
    if kind in _STATIC_KINDS:
        table = files.find(folder, "model.safetensors") or idf_file or files.weights(folder)[0]
        return Checkpoint(documents, documents, "idf", table)
    queries = documents if query_route == document_route else _tower(files, query_route)
    return Checkpoint(documents, queries, "expand", idf_file)


def _routes(files: ModelFiles) -> tuple[list[Module], list[Module]]:
    """The sentence-transformers modules that documents and queries pass through, if any are listed."""
    try:
        modules = [(_class_name(entry["type"]), entry["path"]) for entry in files.json("modules.json") or []]
        root = modules[0][1] if modules else ""
        router = files.json(root, "router_config.json")
        if router is None:
            return modules, modules
        routes = {
            route: [(_class_name(router["types"][name]), str(PurePosixPath(root, name))) for name in names]
            for route, names in router["structure"].items()
        }
        return routes["document"] + modules[1:], routes["query"] + modules[1:]
    except (KeyError, TypeError) as error:
        raise ModelError(
            f"The module list of {files.name} lacks {error}. It needs a query and a document route; "
            "save the model again with sentence-transformers."
        ) from error


def _class_name(dotted: str) -> str:
    return dotted.rpartition(".")[2]


def _tower(files: ModelFiles, route: list[Module]) -> Tower:
    tower = Tower(files)
    for kind, folder in route:
        if kind == "SpladePooling":
            config = files.json(folder, "config.json") or {}
            tower = replace(
                tower,
                pooling=config.get("pooling_strategy", "max"),
                activation=config.get("activation_function", "relu"),
            )
        elif kind not in ("MLMTransformer", "Transformer"):
            raise ModelError(
                f"{files.name} has a {kind} module, so it is no SPLADE model. Choose a checkpoint with a "
                "trained masked-LM head and SPLADE pooling."
            )
        elif files.find(folder, "config.json"):
            tower = replace(tower, folder="" if folder == "." else folder)
    return tower
