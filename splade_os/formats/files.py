"""Opening the files that users name: compressed, several, or standard input."""

import bz2
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from splade_os.atomic import atomic_write
from splade_os.errors import InputError

DEFAULT_ENCODING = "utf-8"
_CODECS = {".gz": gzip, ".xz": lzma, ".bz2": bz2, ".zst": zstd}


def codec_of(path: Path) -> Any:
    """Return the compression module that the file's suffix names, or None."""
    return _CODECS.get(path.suffix.lower())


def plain_suffix(path: Path) -> str:
    """Return the format's suffix, such as `.jsonl` for `corpus.jsonl.gz`."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in _CODECS else name.suffix


def find_in(folder: Path, name: str) -> Path | None:
    """Return the file `name` in `folder`, compressed or not, or None."""
    candidates = (folder / f"{name}{suffix}" for suffix in ("", *_CODECS))
    return next((path for path in candidates if path.is_file()), None)


@contextmanager
def open_bytes(path: Path, on_open: Callable[[IO[bytes]], None] = lambda _: None) -> Iterator[IO[bytes]]:
    """Open a file, or `-` for standard input, and decompress it. Read errors become an `InputError`.

    `on_open` receives the file as stored, whose position shows the progress.
    """
    try:
        with ExitStack() as stack:
            stored = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            on_open(stored)
            if (codec := codec_of(path)) and path.is_file() and not path.stat().st_size:
                raise EOFError("it is empty")
            yield stack.enter_context(codec.open(stored)) if codec else stored
    except UnicodeError as error:
        raise InputError(
            f"{path} is in another encoding ({error}). Correct --encoding, or save it as UTF-8."
        ) from error
    except (EOFError, lzma.LZMAError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror or error}). Check the path.") from error


def as_text(file: IO[bytes], encoding: str) -> IO[str]:
    """Decode a file. A byte that cannot be decoded becomes a surrogate, and so spoils only its own line."""
    return io.TextIOWrapper(file, encoding, "surrogateescape")


def is_stream(path: Path) -> bool:
    """Whether `path` is `-`, a pipe or a device, and so not a regular file."""
    return str(path) == "-" or (path.exists() and not path.is_file())


def write_csv(table: Any, path: Path) -> None:
    """Write a DataFrame, with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = table.map(lambda cell: f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell)
    with create(path) as file:
        safe.to_csv(file, index=False)


@contextmanager
def create(path: Path, compress: bool = True) -> Iterator[IO[bytes]]:
    """Open a file that replaces `path` only once it is complete. It is compressed as its suffix says."""
    if str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    require_folder_of(path)
    with ExitStack() as stack:
        # What was written before an error may be hours of work, so it is kept under a partial name.
        file = stack.enter_context(path.open("wb") if is_stream(path) else atomic_write(path, keep_partial=True))
        yield stack.enter_context(codec.open(file, "wb")) if compress and (codec := codec_of(path)) else file


def require_folder_of(path: Path) -> None:
    """Refuse an output path whose folder does not exist."""
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}. Create it, or write elsewhere.")
