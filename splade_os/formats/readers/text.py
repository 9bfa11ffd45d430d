"""A text file as lines of bounded length, with a look at its start."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

from splade_os.errors import InputError
from splade_os.formats.documents import ERROR_KEY, UNPARSED_KEY, Record

MAX_RECORD_CHARACTERS = 2**26
TOO_LONG = f"the record has more than {MAX_RECORD_CHARACTERS:,} characters. Split the document."
_HEAD_CHARACTERS = 2**17
_PIECE_CHARACTERS = 2**20
# Past this, the file is not made of lines, and reading on to the next could take for ever.
_HOPELESS_CHARACTERS = 4 * MAX_RECORD_CHARACTERS

# A record, and the number of the line that it starts on.
NumberedRecord = tuple[int, Record]


class TextFile:
    """An open text file whose first characters, `head`, are read early so that its format can be detected.

    `file` must keep undecodable bytes as surrogates, so that they spoil only their own record.
    """

    def __init__(self, file: IO[str], path: Path, encoding: str):
        self.path = path
        self.wrong_encoding = f"it is not {encoding} text. Give --encoding, such as cp1252 or utf-16."
        self.file = file
        self.head = file.read(_HEAD_CHARACTERS).removeprefix("\ufeff")
        if "\0" in self.head[:8]:
            raise InputError(f"Cannot read {path}: {self.wrong_encoding}")

    def lines(self) -> Iterator[tuple[int, str | None]]:
        """Yield each line with its number. A line that is too long comes as None."""
        *whole, start = self.head.split("\n")
        yield from enumerate((f"{line}\n" for line in whole), 1)
        number = len(whole) + 1
        while line := start + self.file.readline(_PIECE_CHARACTERS):
            yield number, line if line[-1] == "\n" else self._completed(line, number)
            start, number = "", number + 1

    def _completed(self, start: str, number: int) -> str | None:
        pieces, length = [start], len(start)
        while not pieces[-1].endswith("\n") and (piece := self.file.readline(_PIECE_CHARACTERS)):
            length += len(piece)
            if length > _HOPELESS_CHARACTERS:
                raise InputError(f"{self.path}, line {number}: {TOO_LONG}")
            pieces = [*pieces, piece] if length <= MAX_RECORD_CHARACTERS else [piece]
        return "".join(pieces) if length <= MAX_RECORD_CHARACTERS else None

    def broken(self, number: int, reason: str, content: str = "") -> NumberedRecord:
        """Return a record that says why line `number` could not be read."""
        if not is_decoded(content):
            reason, content = self.wrong_encoding, content.encode(errors="backslashreplace").decode()
        return number, {ERROR_KEY: f"{self.path}, line {number}: {reason}", UNPARSED_KEY: content}


def is_decoded(text: str) -> bool:
    """False if `text` holds bytes that the file's encoding could not decode."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
