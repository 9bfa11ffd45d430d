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

_CODECS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}


def plain_suffix(path: Path) -> str:
    """The format's suffix, under any compression suffix."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in _CODECS else name.suffix


def find_in(folder: Path, name: str) -> Path | None:
    candidates = (folder / f"{name}{suffix}" for suffix in ("", *_CODECS))
    return next((path for path in candidates if path.is_file()), None)


@contextmanager
def open_text(path: Path, on_open: Callable[[IO[bytes]], None] = lambda _: None) -> Iterator[IO[str]]:
    """`on_open` is given the file underneath, whose position tells the progress."""
    try:
        with ExitStack() as stack:
            stored = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            on_open(stored)
            codec = _CODECS.get(path.suffix.lower())
            yield io.TextIOWrapper(stack.enter_context(codec(stored)) if codec else stored, "utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    except (EOFError, lzma.LZMAError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror or error}). Check the path.") from error


def write_csv(table: Any, path: Path) -> None:
    """A DataFrame, with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = table.map(lambda cell: f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell)
    with create(path) as file:
        safe.to_csv(file, index=False)


@contextmanager
def create(path: Path) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is complete."""
    if str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    is_special = path.exists() and not path.is_file()
    partial = path if is_special else path.with_name(f"{path.name}.partial")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}. Create it, or write elsewhere.")
    try:
        with _CODECS.get(path.suffix.lower(), open)(partial, "wb") as file:
            yield file
    except BaseException:
        # Anything already written may be hours of work, so it stays under the partial name.
        if not is_special and partial.exists() and not partial.stat().st_size:
            partial.unlink()
        raise
    if not is_special:
        partial.replace(path)
