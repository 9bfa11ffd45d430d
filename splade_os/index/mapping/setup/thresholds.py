"""Measuring the thresholds of `--prune frequent` for a new field, on a random sample of its documents."""

import logging
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import msgspec

from splade_os.cluster.cluster import Cluster
from splade_os.encoding.encoder import SpladeEncoder
from splade_os.errors import InputError
from splade_os.formats.documents import Record
from splade_os.index.documents import sampled_documents
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.sampling import sample
from splade_os.pruning import THRESHOLD_SAMPLE, Thresholds, pruned
from splade_os.vectors import Vector

log = logging.getLogger(__name__)

_FEWEST_TO_TRUST = 100
_SAMPLE_CHARACTERS = 2**26


def random_records(records: Iterable[Any], field: VectorField) -> list[Record]:
    """A sample of a whole stream, the same in every process. Long documents give a smaller one."""
    rng, chosen, room = random.Random(0), list[Record](), THRESHOLD_SAMPLE
    for seen, record in enumerate((each for each in records if isinstance(each, Mapping)), 1):
        if len(chosen) < room:
            chosen.append(record)
            with suppress(InputError):
                room = min(room, max(len(chosen), _SAMPLE_CHARACTERS // (1 + len(field.text_of_record(record)))))
        elif (place := rng.randrange(seen)) < room:
            chosen[place] = record
    return chosen


def of_records(
    field_encoder: FieldEncoder, records: Sequence[Record], read_vector: Callable[[Any], Vector] | None = None
) -> VectorField:
    """The field with thresholds from these records. With `read_vector`, a record's ready vector is used."""
    field, texts, vectors = field_encoder.field, list[str](), list[Vector]()
    for record in records:
        with suppress(InputError):  # the job reports it
            if read_vector and isinstance(record.get("vector"), Mapping):
                vectors.append(read_vector(record["vector"]))
            elif text := field.text_of_record(record):
                texts += [passage.text_with_context for passage in field.cut(text)] or [text]
    if texts:
        chosen = random.Random(0).sample(texts, min(len(texts), THRESHOLD_SAMPLE))
        log.info("Encoding %d texts, to measure the thresholds of pruning...", len(chosen))
        # In fp32, so that the slices of a job agree, whatever their hardware.
        runtime = replace(field_encoder.encoder().document_model.runtime, exact=True)
        unpruned = msgspec.structs.replace(field.config, prune=None, thresholds=None)
        vectors += SpladeEncoder.from_config(unpruned, **asdict(runtime)).encode_documents(chosen)
    return _measured(field, [pruned(vector, field.config.rules[:-1]) for vector in vectors])


def of_index(cluster: Cluster, name: str, field_encoder: FieldEncoder) -> VectorField:
    """The field with thresholds from the documents of an index."""
    field = field_encoder.field
    hits = sample(cluster, name, THRESHOLD_SAMPLE, source=field.text_fields, seed=0)
    return of_records(field_encoder, [field.text_holders(hit.source) for hit in hits])


def of_source(cluster: Cluster, source: FieldSnapshot, field: VectorField) -> VectorField:
    """The field with thresholds from the stored vectors of another, so that nothing is encoded."""
    further = field.config.rules[len(source.field.config.rules) : -1]
    stored = sampled_documents(cluster, source, THRESHOLD_SAMPLE, seed=0)
    return _measured(field, [pruned(vector, further) for _, vector in stored])


def _measured(field: VectorField, vectors: list[Vector]) -> VectorField:
    """With no vectors to go by, the thresholds stay open."""
    if not any(vectors):
        return field
    if len(vectors) < _FEWEST_TO_TRUST:
        log.warning(
            "The thresholds of pruning come from only %d texts, and are kept for good. If many more will follow, "
            "write those first.",
            len(vectors),
        )
    config = msgspec.structs.replace(field.config, thresholds=Thresholds.of(vectors))
    return msgspec.structs.replace(field, config=config)
