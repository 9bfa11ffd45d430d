"""The steps that distillation and adaptation share. Each leaves a file, and is skipped once that exists."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from splade_os.encoding.checkpoint.files import read_json
from splade_os.formats.documents import to_json
from splade_os.formats.files import create
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.readers.schemas import TRIPLES
from splade_os.formats.triples import Triple, read_triples, write_triples
from splade_os.streams import chunks
from splade_os.training.data.dataset import TrainingData, survey
from splade_os.training.engine.teacher import Teacher
from splade_os.training.settings import Settings

log = logging.getLogger(__name__)

_TRIPLES_A_PART = 1000


def saved(file: Path, make: Callable[[], Any]) -> Any:
    """Return the JSON in `file`, first writing it from `make()` if the file does not exist."""
    if not file.exists():
        content = to_json(make())
        with create(file) as output:
            output.write(content)
    return read_json(file)


def saved_triples(file: Path, make: Callable[[], Iterable[Triple]]) -> Path:
    """Write `file` from `make()` unless it exists, and return its path."""
    if not file.exists():
        log.info("%s triples are in %s.", f"{write_triples(file, make()):,}", file.name)
    return file


def triples_in(files: list[Path]) -> Iterator[Triple]:
    """Yield the triples that an earlier step wrote."""
    return (each for each in read_triples(files) if isinstance(each, Triple))


def training_data(files: list[Path], settings: Settings) -> TrainingData:
    """Count and split the triples that an earlier step wrote."""
    return survey(RecordReader(files, TRIPLES), settings.validation_queries)


def labelled(triples: Path, teacher: Teacher) -> list[Path]:
    """Add the teacher's margins to the triples. The result is in several files, so an interruption loses little."""
    parts, done = [], 0
    for chunk in chunks(triples_in([triples]), _TRIPLES_A_PART):
        done += len(chunk)
        parts.append(triples.with_name(f"labelled-{done}.jsonl"))
        if not parts[-1].exists():
            write_triples(parts[-1], teacher.with_margins(chunk))
            log.info("The teacher has labelled %s triples.", f"{done:,}")
    return parts


def temporary_name(work: Path) -> str:
    """Name the run's temporary index. A resumed run gets the same name, and so removes what a killed run left."""
    return saved(work / "temporary-index.json", lambda: f"splade-os-mining-{uuid.uuid4().hex[:12]}")
