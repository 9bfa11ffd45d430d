"""Where downloaded and prepared things are kept."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("SPLADE_OS_CACHE") or user_cache_path("splade-os")).absolute()


def save_atomically(path: Path, content: bytes) -> None:
    """Readers see all of it or none. A cache that cannot be written only costs time."""
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
