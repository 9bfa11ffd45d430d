"""Streams of records from JSON Lines files and BEIR folders."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from splade_os.errors import InputError
from splade_os.formats.documents import ERROR_KEY, UNPARSED_KEY, Record
from splade_os.formats.files import find_in, open_text

_decode = msgspec.json.Decoder(dict).decode


class RecordReader:
    """A line that cannot be parsed becomes a record that says why, so the rest goes on."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]], beir_file: str = "corpus.jsonl"):
        self.paths = [_resolve(Path(path), beir_file) for path in paths]
        self._sizes = [path.stat().st_size if path.is_file() else 0 for path in self.paths]
        self._finished_bytes = 0
        self._file: IO[bytes] | None = None
        self._count = 0

    def __iter__(self) -> Iterator[Record]:
        for path, size in zip(self.paths, self._sizes, strict=True):
            with open_text(path, lambda file: setattr(self, "_file", file)) as lines:
                for record in _json_lines(lines, path):
                    self._count += 1
                    yield record
            self._finished_bytes += size

    def estimated_total(self) -> int | None:
        """The number of records, judged from the share of the bytes read so far."""
        position = self._finished_bytes
        with suppress(OSError, ValueError):
            position += self._file.tell() if self._file else 0
        return round(self._count * sum(self._sizes) / position) if position and all(self._sizes) else None


def _resolve(path: Path, beir_file: str) -> Path:
    if path.is_dir():
        if (found := find_in(path, beir_file)) is None:
            raise InputError(f"{path} is a folder with no {beir_file}. Name the files in it instead.")
        return found
    if str(path) != "-" and not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    return path


def _json_lines(lines: IO[str], path: Path) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            yield _decode(line)
        except (ValueError, RecursionError) as error:
            yield {
                ERROR_KEY: f"{path}, line {number}: not a JSON object ({error}). Each line must be one.",
                UNPARSED_KEY: line,
            }
