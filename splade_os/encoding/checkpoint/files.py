"""The files of a checkpoint, in a folder or on the Hugging Face hub."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from splade_os.cache import cache_folder, save_atomically
from splade_os.errors import ModelError, ModelUnavailableError

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*SparseStaticEmbedding/*", "*IDF/*"]
_LONGEST_WAIT_SECONDS = 86_400


class ModelFiles:
    """A checkpoint's files. Weights are fetched only when needed, so `terms` and `idf` queries never download them."""

    def __init__(self, name: str | os.PathLike[str], revision: str | None = None):
        folder = Path(name).expanduser()
        self.name, self.revision = str(name), revision
        if folder.is_dir():
            self.folder = folder.resolve()
            self.name, self.revision = str(self.folder), None
        elif self.name.startswith((".", "/", "~")) or self.name.count("/") > 1:
            raise ModelUnavailableError(
                f"There is no model folder at {name}. Give --model a checkpoint's folder or a hub id."
            )
        else:
            self.folder = self._snapshot()
            # The hub's cache names each snapshot after its commit.
            self.revision = self.folder.name

    def find(self, *parts: str) -> Path | None:
        """The path of a file in the checkpoint, or None if there is no such file."""
        path = self.folder.joinpath(*parts)
        return path if path.is_file() else None

    def json(self, *parts: str) -> Any:
        """The parsed file, or None if the checkpoint has no such file."""
        path = self.find(*parts)
        return None if path is None else read_json(path)

    def weights(self, folder: str) -> list[Path]:
        """The weight files in one of the checkpoint's folders, downloaded if need be. Safetensors are preferred."""
        for fetch in (False, True) if self.revision else (False,):
            for name in _WEIGHT_FILES:
                index = self.json(folder, f"{name}.index.json")
                shards = sorted(set(index["weight_map"].values())) if index else [name]
                if fetch:
                    self._download([str(PurePosixPath(folder, shard)) for shard in shards])
                if all(self.find(folder, shard) for shard in shards):
                    return [self.folder / folder / shard for shard in shards]
        raise ModelError(f"{self.name} has no weights: it needs {' or '.join(_WEIGHT_FILES)}.")

    def _snapshot(self) -> Path:
        """A commit fetched once is found again without the network, or the hub client's slow import."""
        with suppress(OSError, ValueError):
            known = Path(self._note(self.revision).read_text())
            if known.name == self.revision and known.is_dir():
                return known
        folder = self._download(_SMALL_FILES)
        save_atomically(self._note(folder.name), bytes(folder))
        return folder

    def _note(self, revision: str | None) -> Path:
        return cache_folder() / "snapshots" / digest([self.name, revision])

    def _download(self, patterns: list[str]) -> Path:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import constants, snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        # Behind a mirror this is often set to decades, which the hub's HTTP library cannot wait for.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT_SECONDS)
        if not sys.stderr.isatty():
            disable_progress_bars()
        try:
            return Path(snapshot_download(self.name, revision=self.revision, allow_patterns=patterns))
        except Exception as error:  # the client passes on its HTTP library's errors
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ModelUnavailableError(
                f"Cannot get {self.name} from the Hugging Face hub ({cause}). Check the name and your "
                "access (HF_TOKEN), or give --model a folder."
            ) from error


def read_json(path: Path) -> Any:
    """Parse a model's JSON file, or raise `ModelError`."""
    try:
        return msgspec.json.decode(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {path} ({error}). Fetch or save the file again.") from error


def digest(value: Any) -> str:
    """A short, stable hash of any JSON value."""
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:16]
