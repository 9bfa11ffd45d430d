"""Recognising an index that got this package's values before it had their mapping, as `_reindex` does to a new one."""

import re

from splade_os.cluster.cluster import Cluster
from splade_os.errors import UnmappedVectorsError
from splade_os.index.mapping.catalog import IndexMapping, read_indexes
from splade_os.index.mapping.names import passages_name, stamp_name
from splade_os.index.sampling import sample

_STAMP = re.compile(rb'"hash"\s*:\s*"[0-9a-f]{8}-[0-9a-f]{20}"')
_SAMPLE = 200


def require_no_unmapped_vectors(cluster: Cluster, index: IndexMapping, field: str, has_passages: bool = False) -> None:
    """Raise, with the remedy, if documents hold vectors under this name that the index cannot search."""
    lacks_passages = has_passages and index.field_type(f"{passages_name(field)}.vector") != "rank_features"
    is_mapped = index.field_type(field) == "rank_features"
    if is_mapped and not lacks_passages:
        return
    stamp, evidence = stamp_name(field), f"{passages_name(field)}.hash" if is_mapped else f"{stamp_name(field)}.hash"
    is_exploded = index.field_type(f"{stamp}.term_count") and index.field_type(evidence)
    if is_exploded or any(
        _STAMP.search(bytes(value))
        for hit in sample(cluster, index.name, _SAMPLE, source=[evidence])
        for value in hit.source.values()
    ):
        # Another slice may have mapped the field and written to it since `index` was read.
        if (latest := read_indexes(cluster, index.name)[0]).fields != index.fields:
            require_no_unmapped_vectors(cluster, latest, field, has_passages)
            return
        outcome = "each token became a field of its own" if is_exploded else "they cannot be searched"
        raise UnmappedVectorsError(
            f"{index.name} got splade-os vectors in {field!r} before it had their mapping, as from a _reindex, so "
            f"{outcome}. Create the index again, run `splade-os backfill {index.name} --from OLD` while it is empty, "
            "and then copy the documents; nothing is encoded again. `splade-os template` does that for future indexes."
        )
