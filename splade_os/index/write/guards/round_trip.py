"""Whether a document that is read and written back is the same as before.

Recent servers keep dense vectors out of `_source`, and rebuild them from the index on each read. A kind of
vector field is allowed only if tests/servers/test_dense_vectors.py shows that it comes back unchanged.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import Source
from splade_os.formats.documents import values_at
from splade_os.index.mapping.catalog import IndexDetails, IndexMapping

_USE_ORIGINALS = "Index the original documents into an index that keeps its whole _source."
_USE_ENRICH = "You can add the vectors in your own write path instead, with SparseIndex.enrich."
_DOCUMENTS_LOOKED_AT = 20
# Within this much of 1, Elasticsearch takes a squared length as it is. Its own limit is 0.001.
_UNIT_LENGTH_TOLERANCE = 9e-4


def round_trip_problem(cluster: Cluster, index: IndexMapping, details: IndexDetails) -> str | None:
    """Why a rewrite could lose or alter something, with the next step. None if it cannot."""
    return next(_problems(cluster, index, details), None)


def altered_vector(index: IndexMapping, details: IndexDetails, source: Source) -> str | None:
    """Why one document's dense vectors would not survive a rewrite, with the next step. None if they would."""
    if not details.hides_vectors:
        return None
    for name, definition in index.fields.items():
        if _is_normalised(definition) and not all(map(_has_unit_length, _vectors(source, name, definition["dims"]))):
            return (
                f"field {name!r} has cosine similarity and a vector whose length is not 1. Elasticsearch scales such "
                f"a vector on every write, which changes its last digits. {_USE_ENRICH}"
            )
    return None


def _problems(cluster: Cluster, index: IndexMapping, details: IndexDetails) -> Iterator[str]:
    if state := _source_state(index, details):
        yield f"its _source is {state}, so fields could be lost or altered. {_USE_ORIGINALS}"
    if details.is_on("disable_sequence_numbers"):
        yield f"it has no sequence numbers, so a rewrite could overwrite a newer write. {_USE_ENRICH}"
    if (pipeline := details.settings.get("index.final_pipeline", "_none")) != "_none":
        yield f"its final pipeline {pipeline!r} would run on them again. Make it the default pipeline. {_USE_ENRICH}"
    for name, definition in index.fields.items():
        if problem := _field_problem(definition, details):
            yield f"its field {name!r} {problem}"
    if details.is_on("knn.derived_source.enabled") and "knn_vector" in str(index.mapping.get("dynamic_templates")):
        yield f"a dynamic template maps its derived knn_vector fields, so a read may not return them. {_USE_ENRICH}"
    if details.hides_vectors and any(map(_is_normalised, index.fields.values())):
        for hit in cluster.search(
            index.name, {"size": _DOCUMENTS_LOOKED_AT, "_source": {"exclude_vectors": False}}
        ).docs:
            if problem := altered_vector(index, details, hit.source):
                yield f"its {problem}"


def _source_state(index: IndexMapping, details: IndexDetails) -> str | None:
    source = index.mapping.get("_source", {})
    mode = str(source.get("mode") or details.settings.get("index.mapping.source.mode") or "stored").lower()
    if source.get("enabled") is False:
        return "disabled"
    if source.get("includes") or source.get("excludes"):
        return "filtered"
    if details.settings.get("index.mode") in ("logsdb", "time_series"):
        return "synthetic"
    if details.is_on("derived_source.enabled"):
        return "derived"
    return None if mode == "stored" else mode


def _field_problem(definition: dict[str, Any], details: IndexDetails) -> str | None:
    kind, reason = definition.get("type"), None
    if kind == "semantic" and not definition.get("skip_existing_embedding"):
        return "would run its model again on every document. Set skip_existing_embedding on that field."
    if kind == "semantic_text":
        return f"would run its model again on every document. {_USE_ENRICH}"
    if kind == "knn_vector" and details.is_on("knn.derived_source.enabled"):
        reason = _knn_problem(definition)
    elif details.hides_vectors and (kind == "rank_vectors" or definition.get("element_type") == "bfloat16"):
        reason = "is of a kind that is not known to come back unchanged"
    return reason and f"is derived from the index instead of kept in _source, and {reason}. {_USE_ENRICH}"


def _knn_problem(definition: dict[str, Any]) -> str | None:
    method, compression = definition.get("method", {}), definition.get("compression_level", "1x")
    # The default engine is faiss, but 4x compression exists only in Lucene.
    engine = method.get("engine") or definition.get("engine") or ("lucene" if compression == "4x" else "faiss")
    if engine == "lucene":
        return (
            None if compression in ("1x", "4x") else "is compressed in a way that is not known to come back unchanged"
        )
    if (method.get("space_type") or definition.get("space_type")) == "cosinesimil":
        return "faiss returns it scaled to length 1, not as it was written"
    encoder = method.get("parameters", {}).get("encoder", {}).get("name", "flat")
    is_plain = encoder == "flat" and compression == "1x" and definition.get("mode") != "on_disk"
    if engine != "faiss" or not is_plain or "model_id" in definition:
        return "is quantised or trained in a way that is not known to come back unchanged"
    return None


def _is_normalised(definition: dict[str, Any]) -> bool:
    is_float = definition.get("type") == "dense_vector" and definition.get("element_type", "float") == "float"
    return is_float and definition.get("similarity") == "cosine" and "dims" in definition


def _vectors(source: Source, name: str, size: int) -> Iterator[list[float]]:
    holders = {key: json.loads(bytes(raw)) for key, raw in source.items() if f"{name}.".startswith(f"{key}.")}
    numbers = [each for each in values_at(holders, name) if isinstance(each, int | float)]
    return (numbers[start : start + size] for start in range(0, len(numbers), size))


def _has_unit_length(vector: list[float]) -> bool:
    return abs(math.fsum(each * each for each in vector) - 1) <= _UNIT_LENGTH_TOLERANCE
