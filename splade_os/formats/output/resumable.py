"""An output file that is written in blocks, so that a later run keeps those whose input is the same."""

import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from splade_os.errors import InputError
from splade_os.formats.files import codec_of, create, is_stream, require_folder_of
from splade_os.formats.readers.sources import PARQUET_SUFFIXES

# A worker that was just lost may still hold the lock.
_LOCK_SECONDS = 2


class Blocks:
    """An output file made of blocks, with a journal that has one line for each.

    Each block is compressed alone. Joined, the blocks are one valid compressed file.
    """

    def __init__(self, file: IO[bytes], journal: IO[bytes] | None, codec: Any):
        self._file, self._journal, self._codec = file, journal, codec
        self._is_replaying = journal is not None

    def has(self, digest: str) -> bool:
        """Skip the next block if an earlier run wrote it from input with this digest, and say whether it did.

        The first mismatch discards every later block.
        """
        if not self._is_replaying or self._journal is None:
            return False
        start, noted = self._file.tell(), self._journal.tell()
        entry = (line := self._journal.readline()).split()
        is_next = len(entry) == 3 and entry[0] == digest.encode() and entry[1].isdigit()
        if is_next and _entry(digest, self._file.read(int(entry[1]))) == line:
            return True
        self._file.seek(start)
        self._journal.seek(noted)
        self.drop_the_rest()
        return False

    def drop_the_rest(self) -> None:
        """Discard the blocks of an earlier run that this run has not confirmed."""
        if self._is_replaying and self._journal:
            self._file.truncate()
            self._journal.truncate()
        self._is_replaying = False

    def write(self, digest: str, content: bytes) -> None:
        """Append a block. `digest` identifies the input that it was made from."""
        content = self._codec.compress(content) if self._codec else content
        self._file.write(content)
        self._file.flush()
        if self._journal:
            self._journal.write(_entry(digest, content))
            self._journal.flush()


def _entry(digest: str, content: bytes) -> bytes:
    return f"{digest} {len(content)} {zlib.crc32(content)}\n".encode()


@contextmanager
def writing(path: Path, label: str = "") -> Iterator[Blocks]:
    """Open the part of `path` named `label`, resuming it if it exists. `publish` makes the parts into `path`."""
    if is_stream(path):
        with create(path, compress=False) as stream:
            yield Blocks(stream, None, codec_of(path))
        return
    require_folder_of(path)
    partial, journal, lock = _files(path, label)
    try:
        with FileLock(lock, timeout=_LOCK_SECONDS), _updating(partial) as file, _updating(journal) as entries:
            yield (blocks := Blocks(file, entries, _codec_of_blocks(path)))
            blocks.drop_the_rest()
            if not file.tell():
                blocks.write("nothing", b"")
    except Timeout:
        raise InputError(f"Another job is writing {path}. Give each slice an -o of its own.") from None
    except BaseException:
        if partial.exists() and not partial.stat().st_size:
            _remove(path, [label])
        raise


def publish(path: Path, labels: list[str]) -> None:
    """Join the labelled parts into `path`, and remove them."""
    if is_stream(path):
        return
    parts = [_files(path, label)[0] for label in labels]
    if path.suffix.lower() in PARQUET_SUFFIXES:
        from splade_os.formats.output.parquet import write_parquet

        with create(path) as output:
            write_parquet(output, (line for part in parts for line in _lines(part, _codec_of_blocks(path))))
    else:
        # The journal ends before what is added here, so a run that resumes cuts it off again.
        with parts[0].open("ab") as output:
            for part in parts[1:]:
                with part.open("rb") as file:
                    shutil.copyfileobj(file, output)
        parts[0].replace(path)
    _remove(path, labels)


def _files(path: Path, label: str) -> list[Path]:
    stem = ".".join(filter(None, [path.name, label, "lines" * (path.suffix.lower() in PARQUET_SUFFIXES)]))
    return [path.with_name(f"{stem}.{ending}") for ending in ("partial", "journal", "lock")]


def _remove(path: Path, labels: list[str]) -> None:
    for file in (file for label in labels for file in _files(path, label)):
        file.unlink(missing_ok=True)


def _codec_of_blocks(path: Path) -> Any:
    """Parquet cannot be added to, so it is written at the end, from compressed lines."""
    return codec_of(path.with_suffix(".zst") if path.suffix.lower() in PARQUET_SUFFIXES else path)


def _updating(path: Path) -> IO[bytes]:
    path.touch()
    return path.open("r+b")


def _lines(part: Path, codec: Any) -> Iterator[str]:
    with codec.open(part, "rt", encoding="utf-8", newline="\n") as lines:
        yield from lines
