"""From the names on a command line to the files that they mean."""

import glob
import logging
from pathlib import Path
from typing import NamedTuple

from splade_os.errors import InputError
from splade_os.formats.files import find_in, plain_suffix
from splade_os.formats.readers.schemas import RecordSchema

log = logging.getLogger(__name__)

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
PARQUET_SUFFIXES = (".parquet", ".pq")
TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst")
_DATA_SUFFIXES = (*JSON_SUFFIXES, *PARQUET_SUFFIXES, ".csv", ".tsv", ".trec", ".sgml")
_UNREADABLE_SUFFIXES = (".xlsx", ".xls", ".ods", ".zip", ".tar", ".tgz", ".7z", ".pdf", ".docx")


class InputFile(NamedTuple):
    """One file to read."""

    path: Path
    # The id, if the file is one document.
    name: str
    # It was found in a folder of text files.
    is_among_texts: bool = False


def input_files(path: Path, schema: RecordSchema) -> list[InputFile]:
    """Expand a file name, a folder or a glob pattern into the files that it means, in sorted order."""
    if path.is_dir():
        return _in_folder(path, schema)
    if str(path) == "-" or path.exists():
        if plain_suffix(path) in _UNREADABLE_SUFFIXES:
            raise InputError(f"Cannot read a {plain_suffix(path)} file ({path}). Unpack it, or save it as CSV or text.")
        return [InputFile(path, path.as_posix())]
    matches = sorted(glob.glob(str(path.expanduser()), recursive=True))  # noqa: PTH207 (the pattern may be absolute)
    if "**" in str(path):
        matches = [match for match in matches if Path(match).is_file()]
    if not matches:
        raise InputError(f"There is no file {path}. Check the path.")
    return [source for match in matches for source in input_files(Path(match), schema)]


def _in_folder(folder: Path, schema: RecordSchema) -> list[InputFile]:
    if usual := find_in(folder, schema.usual_file):
        return [InputFile(usual, usual.name)]
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    data = [name for name in names if plain_suffix(name) in _DATA_SUFFIXES and not name.name.startswith("_")]
    data = [name for name in data if not name.name.endswith(".failures.jsonl")]
    texts = [name for name in names if plain_suffix(name) in TEXT_SUFFIXES and schema.is_free_form]
    if data and any(name.stem.upper() not in ("README", "LICENSE") for name in texts):
        raise InputError(f"{folder} holds both text files and data files. Choose with a pattern, such as '**/*.txt'.")
    if len({plain_suffix(name) for name in data}) > 1 or not (data or texts):
        raise InputError(f"{folder} has no {schema.usual_file}, and is no folder of one kind of file. Name the files.")
    if others := sorted({*names} - {*data, *texts} - {name for name in names if name.name.startswith("_")}):
        log.warning("%d files in %s are of other kinds and are left out, such as %s.", len(others), folder, others[0])
    return [InputFile(folder / name, name.as_posix(), is_among_texts=not data) for name in data or texts]
