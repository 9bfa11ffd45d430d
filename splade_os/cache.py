"""Where downloaded and prepared things are kept."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from splade_os.atomic import atomic_write


def cache_folder() -> Path:
    """`SPLADE_OS_CACHE`, or else this package's folder in the user's cache."""
    return Path(os.environ.get("SPLADE_OS_CACHE") or user_cache_path("splade-os")).absolute()


def save_atomically(path: Path, content: bytes) -> None:
    """Write a cache entry with `atomic_write`. Errors are ignored: a cache that cannot be written only costs time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)


def save_checked(path: Path, content: bytes) -> None:
    """Cache the content behind its checksum."""
    save_atomically(path, hashlib.sha256(content).digest() + content)


def load_checked(path: Path) -> bytes | None:
    """What `save_checked` wrote, or None if it is absent or damaged."""
    with suppress(OSError), path.open("rb") as file:
        checksum, content = file.read(hashlib.sha256().digest_size), file.read()
        if hashlib.sha256(content).digest() == checksum:
            return content
    return None
