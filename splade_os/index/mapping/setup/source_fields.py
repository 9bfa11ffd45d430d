"""From the text fields that a user names to the fields of `_source` that hold their text."""

import json
from collections.abc import Sequence

from splade_os.cluster.cluster import Cluster
from splade_os.formats.documents import field_names, usual_text_fields
from splade_os.formats.text.fields import field_weights, normalised_fields
from splade_os.index.mapping import schema
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.sampling import sample


def in_source(indexes: Sequence[IndexMapping], named: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Replace each `copy_to` target, multi-field and field alias with the fields that its text comes from.

    Returns:
        The source fields with their weights, and for each one that was replaced the name to give BM25.
    """
    weights: dict[str, float] = {}
    searched_as: dict[str, str] = {}
    for name, weight in field_weights(named).items():
        paths = [path for index in indexes for path in _sources_of(index, name)] or [name]
        for path in dict.fromkeys(paths):
            weights[path] = max(weight, weights.get(path, 0))
            if name not in paths:
                searched_as.setdefault(path, name)
    if not searched_as:
        return list(named), {}
    return normalised_fields(f"{path}^{weight:f}" for path, weight in weights.items()), searched_as


def _sources_of(index: IndexMapping, name: str) -> list[str]:
    name = index.fields.get(name, {}).get("path", name)
    parent, _, last = name.rpartition(".")
    if last in index.fields.get(parent, {}).get("fields", ()):
        name = parent
    copied = [path for path, definition in index.fields.items() if name in definition.get("copy_to", ())]
    # A mapping lists its fields in alphabetical order, and a title belongs before its body.
    return sorted(copied, key=lambda path: path.lower() not in ("title", "name")) or [name] * (name in index.fields)


def source_fields(cluster: Cluster, name: str, indexes: list[IndexMapping]) -> set[str]:
    """Fields that documents can have a value in: mapped or not, but no object, alias or copy_to target."""
    definitions = [item for index in indexes for item in index.fields.items()]
    copies = {target for _, definition in definitions for target in definition.get("copy_to", ())}
    unfit = {
        key for key, each in definitions if each.get("type", "object") in ("object", "nested", "alias", "rank_features")
    }
    vectors = [key for key, definition in definitions if definition.get("type") == "rank_features"]
    hits = sample(cluster, name, 100, source={"excludes": vectors})
    seen = field_names(json.loads(schema.source_bytes(hit.source)) for hit in hits)
    return (({key for key, _ in definitions} - copies) | seen) - unfit


def usual_source_fields(found: set[str]) -> list[str]:
    """The title and body among the fields `found`, under their usual names."""
    return [path for path in usual_text_fields(found) if path in found]
