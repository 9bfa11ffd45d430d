"""A `rank_features` field that another tool wrote, such as the neural-search plugin. It is only ever read."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import Source
from splade_os.errors import ClusterError
from splade_os.formats.documents import values_at
from splade_os.index.mapping.catalog import IndexMapping
from splade_os.index.mapping.schema import source_bytes
from splade_os.index.queries import Clause, any_of, kept_terms, sparse_query, within
from splade_os.vectors import Vector, unescape


@dataclass(frozen=True)
class ForeignField:
    """How to score and read such a field.

    Attributes:
        name: Its dotted path.
        nested_path: The innermost `nested` field around it, if any. A document then scores as its best chunk.
        has_plugin: Whether the cluster has the `neural_sparse` query. Nothing else can match a token with a dot.
    """

    name: str
    nested_path: str
    has_plugin: bool

    @classmethod
    def find(cls, cluster: Cluster, index: IndexMapping, through: str, name: str) -> ForeignField:
        """Look at the field in one index that maps it. `through` is the name that may be searched."""
        try:
            cluster.search(through, {"size": 0, "terminate_after": 1, "query": _plugin_query(name, {".": 1.0})})
            has_plugin = True
        except ClusterError as error:
            if error.status != 400:
                raise
            has_plugin = False
        return cls(name, index.nested_path(name), has_plugin)

    def query(self, vector: Vector, room: int) -> Clause:
        """The dot product with `vector`, in at most `room` clauses."""
        dotted = {token: weight for token, weight in vector.items() if "." in token and self.has_plugin}
        clause = sparse_query(kept_terms(vector, room - len(dotted)), self.name)
        return within(self.nested_path, any_of([clause, _plugin_query(self.name, dotted)]) if dotted else clause)

    def vectors(self, source: Source) -> Iterator[Vector]:
        """A document's vectors, one for each chunk, less the tokens that no query can match."""
        for features in values_at(json.loads(source_bytes(source)), self.name):
            if isinstance(features, dict):
                yield unescape(
                    {token: float(w) for token, w in features.items() if self.has_plugin or "." not in token}
                )


def _plugin_query(field: str, tokens: Vector) -> dict[str, Any]:
    return {"neural_sparse": {field: {"query_tokens": tokens}}}
