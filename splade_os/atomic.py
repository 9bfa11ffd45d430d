"""Writing a file so that readers see all of it or none."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def atomic_write(path: Path, *, keep_partial: bool = False) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` when the block ends without an error.

    Args:
        path: The file to write. Its folder must exist.
        keep_partial: After an error, leave what was written in `<path>.partial`, unless it is empty. Otherwise the
            temporary file is removed, and has a unique name so that several processes may write `path` at once.
    """
    partial = path.with_name(f"{path.name}.partial" if keep_partial else f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            if not keep_partial or not partial.stat().st_size:
                partial.unlink()
        raise
