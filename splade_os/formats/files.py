"""Opening the files that users name: compressed, several, or standard input."""

import bz2
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from splade_os.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CODECS = {".gz": gzip, ".xz": lzma, ".bz2": bz2, ".zst": zstd}


def codec_of(path: Path) -> Any:
    return _CODECS.get(path.suffix.lower())


def plain_suffix(path: Path) -> str:
    """The format's suffix, under any compression suffix."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in _CODECS else name.suffix


def find_in(folder: Path, name: str) -> Path | None:
    candidates = (folder / f"{name}{suffix}" for suffix in ("", *_CODECS))
    return next((path for path in candidates if path.is_file()), None)


@contextmanager
def open_bytes(path: Path, on_open: Callable[[IO[bytes]], None] = lambda _: None) -> Iterator[IO[bytes]]:
    """`on_open` is given the file underneath, whose position tells the progress."""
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
    """A byte that cannot be decoded becomes a surrogate, and so spoils only its own line."""
    return io.TextIOWrapper(file, encoding, "surrogateescape")


def is_stream(path: Path) -> bool:
    return str(path) == "-" or (path.exists() and not path.is_file())


def write_csv(table: Any, path: Path) -> None:
    """A DataFrame, with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = table.map(lambda cell: f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell)
    with create(path) as file:
        safe.to_csv(file, index=False)


@contextmanager
def create(path: Path, compress: bool = True) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is complete."""
    if str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    is_special = is_stream(path)
    partial = path if is_special else path.with_name(f"{path.name}.partial")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}. Create it, or write elsewhere.")
    try:
        with (codec.open if compress and (codec := codec_of(path)) else open)(partial, "wb") as file:
            yield file
    except BaseException:
        # Anything already written may be hours of work, so it stays under the partial name.
        if not is_special and partial.exists() and not partial.stat().st_size:
            partial.unlink()
        raise
    if not is_special:
        partial.replace(path)
