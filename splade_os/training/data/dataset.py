"""Files of triples as a stream to train on, and a few queries held out of it."""

import hashlib
import logging
import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from splade_os.errors import InputError
from splade_os.formats.documents import to_json
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.triples import Triple, triples_of
from splade_os.streams import chunks

log = logging.getLogger(__name__)

_ONE_QUERY_IN = 10
_FEWEST_HELD_OUT = 5
_TRIPLES_KEPT_A_QUERY = 8
_SHUFFLED_TRIPLES, _SHUFFLED_CHARACTERS = 100_000, 200_000_000
_ERRORS_SHOWN = 5


@dataclass
class TrainingData:
    """The triples of a run, as `survey` found them. Only the held-out ones stay in memory; `size` counts the rest."""

    reader: RecordReader
    size: int = 0
    has_margins: bool = True
    widest_margin: float = 0.0
    digest: str = ""
    held_out: dict[str, list[Triple]] = field(default_factory=dict)

    def endless(self, seed: int) -> Iterator[Triple]:
        """Yield the training triples, epoch after epoch.

        The seed and the triples fix the order. So a resumed run sees the same, and a second stage does not.
        """
        for epoch in count():
            rng, triples = random.Random(f"{seed}-{epoch}-{self.digest}"), triples_of(self.reader)
            kept = (each for each in triples if isinstance(each, Triple) and each.query not in self.held_out)
            chunk = None
            for chunk in chunks(kept, _SHUFFLED_TRIPLES, _SHUFFLED_CHARACTERS, _characters):
                rng.shuffle(chunk)
                yield from chunk
            if chunk is None:
                raise InputError("The triples were emptied during the run. Restore them and run it again.")


def _characters(triple: Triple) -> int:
    return len(triple.positive) + len(triple.negative)


def survey(reader: RecordReader, most_held_out: int) -> TrainingData:
    """Read the triples once to count and check them, and hold out all triples of up to `most_held_out` queries."""
    if not reader.can_be_read_again:
        raise InputError("Training reads its triples more than once, so they cannot come from a pipe. Give a file.")
    data, digest, broken, set_aside = TrainingData(reader), hashlib.sha256(), 0, 0
    for triple in triples_of(reader):
        if isinstance(triple, InputError):
            broken += 1
            if broken <= _ERRORS_SHOWN:
                log.warning("%s", triple)
            continue
        digest.update(to_json(triple))
        data.size += 1
        data.has_margins &= triple.margin is not None
        data.widest_margin = max(data.widest_margin, abs(triple.margin or 0))
        is_chosen = len(data.held_out) < most_held_out and zlib.crc32(to_json(triple.query)) % _ONE_QUERY_IN == 0
        if is_chosen or triple.query in data.held_out:
            set_aside += 1
            if len(kept := data.held_out.setdefault(triple.query, [])) < _TRIPLES_KEPT_A_QUERY:
                kept.append(triple)
    if broken > data.size or not data.size:
        raise InputError(f"Only {data.size:,} of {data.size + broken:,} records are triples. See docs/training.md.")
    if broken:
        log.warning("%d records are no triples, and are left out.", broken)
    if len(data.held_out) < min(_FEWEST_HELD_OUT, most_held_out) or set_aside == data.size:
        log.info("There are too few queries to hold any out, so the last checkpoint is kept.")
        data.held_out, set_aside = {}, 0
    data.size -= set_aside
    data.digest = digest.hexdigest()
    return data
