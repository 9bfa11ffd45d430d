"""How many documents have a current vector."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import Source
from splade_os.cluster.scan import Scanner
from splade_os.errors import InputError
from splade_os.formats.slices import Slice
from splade_os.index.mapping import catalog, schema
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.mapping.vector_field import State, VectorField
from splade_os.index.sampling import sample
from splade_os.index.write import checkpoints

# A field as each index records it, where their text fields may differ.
Records = Mapping[str, VectorField]

_NONE: Records = {}
_SAMPLE = 1000
_QUICK_SAMPLE = 50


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


def is_current(cluster: Cluster, snapshot: FieldSnapshot, max_share: float) -> bool:
    """A sample would miss a few stale vectors, so every document past the last checkpoint is read."""
    if not 0 <= max_share <= 1:
        raise InputError(f"The share must be from 0 to 1, such as 0.01 for one document in a hundred, not {max_share}.")
    allowed, outdated = max_share * cluster.count(snapshot.name), 0
    for index in catalog.read_indexes(cluster, snapshot.name):
        field, details = snapshot.field_of(index.name), catalog.read_details(cluster, index.name, snapshot.name)
        scanner = Scanner(cluster, index.name, details.settings, details.alias_filters)
        if (found := checkpoints.find(index, details, field, Slice())) and not found.has_failures:
            scanner.resume(found.shards, checkpoints.lacking_vectors(field))
        for hit in scanner.changes():
            state, text = _state(field, hit.source)
            outdated += state in ("stale", "missing") or bool(text and not index.maps(field))
            if outdated > allowed:
                return False
    return True


def count_missing(cluster: Cluster, index: str, field: VectorField) -> int:
    """Roughly how many documents have text but no vector. When none has, this is one cached count."""
    query: dict[str, Any] = {"bool": {"must_not": schema.has_stamp(field.name)}}
    if not (total := cluster.count(index, query)):
        return 0
    # Documents with a text field come first, so that many without one hide nothing.
    with_text = checkpoints.lacking_vectors(field)
    if narrower := cluster.count(index, with_text):
        query, total = with_text, narrower
    states = [state for state, _ in _sampled_states(cluster, index, field, query, _QUICK_SAMPLE)]
    return total * states.count("missing") // max(len(states), 1)


def _sampled_states(
    cluster: Cluster, index: str, field: VectorField, query: Any, size: int, by_index: Records = _NONE
) -> list[tuple[State, str]]:
    wanted = [*field.text_fields, field.name, field.stamp_name, *[f"{field.nested_path}.start"] * bool(field.passages)]
    return [
        _state(by_index.get(hit.index, field), hit.source) for hit in sample(cluster, index, size, query, source=wanted)
    ]


def _state(field: VectorField, source: Source) -> tuple[State, str]:
    try:
        text = field.text(source)
    except InputError:
        return "missing", ""
    return field.state(source, text), text
