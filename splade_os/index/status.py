"""How many documents have a current vector, and what a backfill would cost."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, get_args

from splade_os.cluster.cluster import Cluster
from splade_os.errors import InputError
from splade_os.formats.documents import to_json
from splade_os.index.mapping import schema
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.vector_field import Encoded, State, VectorField
from splade_os.index.sampling import sample
from splade_os.streams import chunks

# A field as each index records it, where their text fields may differ.
Records = Mapping[str, VectorField]

_NONE: Records = {}
_SAMPLE = 1000
_QUICK_SAMPLE = 50
_TIMED_SECONDS, _TIMED_CHARACTERS = 5, 40_000
# Postings and the compressed source, measured against the vector's JSON.
_DISK_BYTES_PER_JSON_BYTE = 1.0


@dataclass(frozen=True)
class FieldStatus:
    """`sampled` counts are scaled from a random sample."""

    field: str
    model: str
    default: bool
    text_fields: list[str]
    current: int
    stale: int
    missing: int
    no_text: int
    sampled: bool
    has_passages: bool


def field_status(
    cluster: Cluster, index: str, field: VectorField, default: bool, by_index: Records = _NONE
) -> FieldStatus:
    """Documents with and without a stamp are sampled apart, so a few missing ones never go unseen."""
    counts: Counter[str] = Counter()
    sampled = False
    stamped = schema.has_stamp(field.name)
    for query in (stamped, {"bool": {"must_not": stamped}}):
        total = cluster.count(index, query)
        states = (
            Counter(state for state, _ in _sampled_states(cluster, index, field, query, _SAMPLE, by_index))
            if total
            else Counter()
        )
        sampled |= total > states.total()
        shares = {state: total * count // states.total() for state, count in states.items()}
        for state, _ in states.most_common(1):
            shares[state] += total - sum(shares.values())
        counts.update(shares)
    numbers = {state: counts[state] for state in get_args(State)}
    return FieldStatus(
        field.name,
        field.config.model.name,
        default,
        field.weighted_fields,
        sampled=sampled,
        has_passages=bool(field.passages),
        **numbers,
    )


def count_missing(cluster: Cluster, index: str, field: VectorField) -> int:
    """Roughly how many documents have text but no vector. When none has, this is one cached count."""
    query: dict[str, Any] = {"bool": {"must_not": schema.has_stamp(field.name)}}
    if not (total := cluster.count(index, query)):
        return 0
    # Documents with a text field come first, so that many without one hide nothing.
    with_text = {"bool": query["bool"] | {"should": [{"exists": {"field": f}} for f in field.text_fields]}}
    if narrower := cluster.count(index, with_text):
        query, total = with_text, narrower
    states = [state for state, _ in _sampled_states(cluster, index, field, query, _QUICK_SAMPLE)]
    return total * states.count("missing") // max(len(states), 1)


def _sampled_states(
    cluster: Cluster, index: str, field: VectorField, query: Any, size: int, by_index: Records = _NONE
) -> list[tuple[State, str]]:
    wanted = [*field.text_fields, field.name, field.stamp_name, *[f"{field.nested_path}.start"] * bool(field.passages)]
    states: list[tuple[State, str]] = []
    for hit in sample(cluster, index, size, query, source=wanted):
        try:
            own = by_index.get(hit.index, field)
            text = own.text(hit.source)
            states.append((own.state(hit.source, text), text))
        except InputError:
            states.append(("missing", ""))
    return states


def estimate_backfill(cluster: Cluster, index: str, field_encoder: FieldEncoder, rate: float | None) -> dict[str, Any]:
    """The mapping change of a backfill, and its time and size as a sample suggests."""
    field = field_encoder.field
    status = field_status(cluster, index, field, default=False)
    to_encode = status.stale + status.missing
    texts = [text for _, text in _sampled_states(cluster, index, field, None, 256) if text] if to_encode else []
    seconds, vectors = _timed(field_encoder, texts) if texts else (0.0, [])
    json_bytes = sum(len(to_json(field.values(text, vector))) for text, vector in zip(texts, vectors, strict=False))
    passages = sum(len(field.cut(text)) for text in texts)
    # Only the first texts were encoded, and lengths differ widely.
    scale = to_encode * fmean(map(len, texts)) / sum(map(len, texts[: len(vectors)])) if texts else 0
    return {
        "mapping": {"properties": schema.properties_of(field)},
        "documents": to_encode + status.current + status.no_text,
        "to_encode": to_encode,
        "sampled": status.sampled,
        "estimated_seconds": round(max(scale * seconds, to_encode / rate if rate else 0), 1),
        "estimated_bytes": int(scale * _DISK_BYTES_PER_JSON_BYTE * json_bytes),
        "passages": to_encode * passages // max(len(texts), 1) if field.passages else None,
        "html_fields": field.html,
        "hide_from_responses": {"_source": {"excludes": field.keys}},
    }


def _timed(field_encoder: FieldEncoder, texts: list[str]) -> tuple[float, list[Encoded]]:
    """Encode the first texts for a few seconds. Returns those seconds and the results."""
    field_encoder.encoder().encode_documents(text[:1000] for text in texts[:2])
    started = time.monotonic()
    vectors: list[Encoded] = []
    for batch in chunks(texts, len(texts), _TIMED_CHARACTERS, len):
        vectors += field_encoder.encode(batch)
        if time.monotonic() - started > _TIMED_SECONDS:
            break
    return time.monotonic() - started, vectors
