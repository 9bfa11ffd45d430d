"""The steps that distillation and adaptation share. Each leaves a file, and is passed over once that exists."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from splade_os.encoding.checkpoint.files import read_json
from splade_os.errors import InputError
from splade_os.formats.documents import to_json
from splade_os.formats.files import create
from splade_os.formats.triples import Triple, read_triples, write_triples
from splade_os.streams import chunks
from splade_os.training.engine.loop import process_count
from splade_os.training.engine.teacher import Teacher

log = logging.getLogger(__name__)

_TRIPLES_A_PART = 1000


def saved(file: Path, make: Callable[[], Any]) -> Any:
    if not file.exists():
        content = to_json(make())
        with create(file) as output:
            output.write(content)
    return read_json(file)


def saved_triples(file: Path, make: Callable[[], Iterable[Triple]]) -> Path:
    if not file.exists():
        log.info("%s triples are in %s.", f"{write_triples(file, make()):,}", file.name)
    return file


def triples_in(files: list[Path]) -> Iterator[Triple]:
    return (each for each in read_triples(files) if isinstance(each, Triple))


def labelled(triples: Path, teacher: Teacher) -> list[Path]:
    """The triples with the teacher's margins, in parts, so that little is lost to an interruption."""
    parts, done = [], 0
    for chunk in chunks(triples_in([triples]), _TRIPLES_A_PART):
        done += len(chunk)
        parts.append(triples.with_name(f"labelled-{done}.jsonl"))
        if not parts[-1].exists():
            write_triples(parts[-1], teacher.with_margins(chunk))
            log.info("The teacher has labelled %s triples.", f"{done:,}")
    return parts


def temporary_name(work: Path) -> str:
    """The same each time the run is resumed, so that an index left by a killed run is taken over and removed."""
    return saved(work / "temporary-index.json", lambda: f"splade-os-mining-{uuid.uuid4().hex[:12]}")


def require_one_process(verb: str) -> None:
    if process_count() > 1:
        raise InputError(f"`{verb}` runs in one process. Start it without a launcher; only `train` takes one.")
