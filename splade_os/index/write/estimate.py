"""What a backfill would cost, and what it would change for the index's owner."""

import time
from contextlib import suppress
from statistics import fmean
from typing import Any

from splade_os.errors import InputError
from splade_os.formats.documents import to_json
from splade_os.formats.outcomes import Activity
from splade_os.index.mapping import schema
from splade_os.index.mapping.field_encoder import FieldEncoder, PendingText
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.sampling import sample
from splade_os.index.status import field_status
from splade_os.index.write.context import WriteContext
from splade_os.index.write.reuse import Wanted
from splade_os.streams import chunks

_SAMPLE = 256
_TIMED_SECONDS, _TIMED_CHARACTERS = 5, 40_000
# Postings and the compressed source, measured against the vector's JSON.
_DISK_BYTES_PER_JSON_BYTE = 1.0
_PAGE_HITS = 24


def estimate_backfill(context: WriteContext, field_encoder: FieldEncoder) -> dict[str, Any]:
    """The mapping change of a backfill, its time and size as a sample suggests, and its `effects` in words."""
    field, rate = field_encoder.field, context.throttle.rate
    status = field_status(context.cluster, context.index, field, default=False)
    to_write = status.stale + status.missing
    documents, hit_bytes = _sampled(context, field)
    seconds, json_bytes, activity, timed = _timed(field_encoder, documents)
    # Only the first texts were encoded, and lengths differ widely.
    lengths = [len(each.text_to_encode) for each in documents]
    scale = fmean(lengths) / sum(lengths[:timed]) if timed else 0
    passages = to_write * sum(len(field.cut(each.text_to_encode)) for each in documents) // max(len(documents), 1)
    estimate = {
        "mapping": {"properties": schema.properties_of(field)},
        "documents": to_write + status.current + status.no_text,
        "to_encode": round(to_write * activity.encoded / timed) if timed else to_write,
        "sampled": status.sampled or (context.source is not None and timed < to_write),
        "estimated_seconds": round(to_write * max(scale * seconds, 1 / rate if rate else 0), 1),
        "estimated_bytes": int(to_write * scale * _DISK_BYTES_PER_JSON_BYTE * json_bytes),
        "passages": passages if field.passages else None,
        "html_fields": field.html,
        "hit_bytes": {"without_vectors": round(hit_bytes), "with_vectors": round(hit_bytes + scale * json_bytes)},
        "hide_from_responses": {"_source": {"excludes": field.keys}},
    }
    return estimate | {"effects": _effects(context.index, field, estimate)}


def _sampled(context: WriteContext, field: VectorField) -> tuple[list[PendingText], float]:
    """Some texts with any vectors that the job's source has for them, and the mean size of a document."""
    hits = sample(context.cluster, context.index, _SAMPLE, source={"excludes": field.keys})
    wanted = []
    for hit in hits:
        with suppress(InputError):
            wanted += [Wanted(hit.id, hit.routing, text)] if (text := field.text(hit.source)) else []
    known = context.source.known_vectors(field, wanted) if context.source else [{} for _ in wanted]
    sizes = [len(schema.source_bytes(hit.source)) for hit in hits]
    return [PendingText(each.text, vectors) for each, vectors in zip(wanted, known, strict=True)], fmean(sizes or [0])


def _timed(field_encoder: FieldEncoder, documents: list[PendingText]) -> tuple[float, int, Activity, int]:
    """Encode the first documents for a few seconds. Returns the seconds, the bytes, what was encoded, and how many."""
    if any(not each.known_vectors for each in documents):
        field_encoder.encoder().encode_documents(each.text_to_encode[:1000] for each in documents[:2])
    started, json_bytes, activity, timed = time.monotonic(), 0, Activity(), 0
    for batch in chunks(documents, _SAMPLE, _TIMED_CHARACTERS, lambda each: len(each.text_to_encode)):
        for each, encoded in field_encoder.stream(batch, activity):
            json_bytes += len(to_json(field_encoder.field.values(each.text_to_encode, encoded)))
        timed += len(batch)
        if time.monotonic() - started > _TIMED_SECONDS:
            break
    return time.monotonic() - started, json_bytes, activity, timed


def _effects(name: str, field: VectorField, estimate: dict[str, Any]) -> list[str]:
    before, after = (f"{_PAGE_HITS * size / 1000:,.0f}" for size in estimate["hit_bytes"].values())
    effects = [
        f"Your responses grow: the sources of {_PAGE_HITS} hits go from about {before} KB to {after} KB. To keep the "
        f"vectors out, add {to_json(estimate['hide_from_responses']).decode()} to your searches, not to the mapping.",
        f"Your next _reindex needs this mapping in its target. Run `splade-os backfill NEW --from {name}` while NEW "
        f"is empty, or add `splade-os template {name}` to your index template.",
        f'A field pattern that matches {field.name!r}, such as "fields": ["{field.name[0]}*"], gets a 400 from then '
        'on; a plain "*" does not. If you use one, choose another --field.',
        "Each write of a vector takes a new sequence number, so your next update with if_seq_no can get a 409. "
        "`--follow --delay SECONDS` leaves recently written documents alone.",
    ]
    if field.passages:
        effects.append(
            f"Passages: about {estimate['passages']:,}, each with its own vector in a nested field (--no-passages). "
            "They count in docs.count of _cat/indices and towards a document's limit of nested objects, but not in "
            "your totals. A write indexes all of a document's passages again, and once an index has a nested field, "
            "the cluster adds a hidden filter to many of your queries. A nested field cannot be unmapped."
        )
    if field.html:
        effects.append(f"HTML: only the visible text of {', '.join(field.html)} is encoded (--no-strip-html).")
    return effects
