"""An index as a source of texts and of candidates. It is only ever read."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from opensearchpy import OpenSearch

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import StoredDocument
from splade_os.encoding.encoder import SpladeEncoder
from splade_os.errors import InputError
from splade_os.formats.documents import require_text_fields, text_of
from splade_os.index import queries
from splade_os.index.mapping import catalog, installation
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.schema import VectorField
from splade_os.index.sampling import shuffled
from splade_os.index.search.hits import parsed
from splade_os.index.sparse_index import SparseIndex
from splade_os.index.temporary import temporary_index
from splade_os.streams import chunks

# More than any model's first window, which is all that training reads.
_KEPT_CHARACTERS = 8000
_PAGE, _QUERIES_A_REQUEST = 500, 32


@dataclass(frozen=True)
class Corpus:
    cluster: Cluster
    name: str
    text_fields: list[str]
    lexical_fields: list[str]
    sparse: SparseIndex | None = None

    @classmethod
    def of(cls, index: SparseIndex) -> "Corpus":
        return cls(index.cluster.for_job(), index.name, index.field.text_fields, index.snapshot.lexical_fields, index)

    @classmethod
    def open(cls, client: OpenSearch, name: str, text_fields: Sequence[str] = (), **opening: Any) -> "Corpus":
        """The index needs no vectors. `opening` is as for `SparseIndex.open`."""
        cluster = Cluster(client)
        indexes = catalog.read_indexes(cluster, name)
        has_vectors = opening.get("field") or any(index.meta.fields for index in indexes)
        sparse = SparseIndex.open(client, name, **opening) if has_vectors else None
        if sparse and not text_fields:
            return cls.of(sparse)
        found = installation.source_fields(cluster, name, indexes)
        require_text_fields(text_fields, found)
        paths = list(text_fields) or installation.usual_source_fields(found)
        return cls(cluster.for_job(), name, paths, paths, sparse)

    def search(self, texts: Sequence[str], depth: int, mode: str) -> list[list[str]]:
        """The ids of each query's best documents."""
        if mode == "bm25":
            clauses = (queries.bm25_query(text, self.lexical_fields) for text in texts)
            bodies = (queries.search_request(clause, depth) | {"_source": False} for clause in clauses)
            batches = (self.cluster.search_all(self.name, part) for part in chunks(bodies, _QUERIES_A_REQUEST))
            return [[hit.id for hit in response.docs] for batch in batches for response in batch]
        if self.sparse is None:
            raise InputError(f"{self.name} has no SPLADE vectors to search. Use --mode bm25, or backfill it first.")
        return [[hit.id for hit in hits] for hits in self.sparse.search_many(texts, depth, mode=mode, fields=[])]

    def texts(self, ids: Iterable[str]) -> dict[str, str]:
        """Of those documents that exist and have any."""
        found: dict[str, str] = {}
        for part in chunks(dict.fromkeys(ids), _PAGE):
            body = {"query": {"ids": {"values": part}}, "size": _PAGE, "_source": self.text_fields}
            found.update(self._texts(self.cluster.search(self.name, body).docs))
        return found

    def sample(self, size: int, seed: int) -> dict[str, str]:
        """Texts by id, in random order: all of them, if there are no more than `size`."""
        hits = shuffled(self.cluster, self.name, source=self.text_fields, seed=seed, page_size=_PAGE)
        return dict(islice(self._texts(hits), size))

    @contextmanager
    def temporary(self, texts: dict[str, str], encoder: SpladeEncoder, name: str) -> Iterator["Corpus"]:
        """These texts in an index of their own on the same cluster, with the vectors of `encoder`."""
        field_encoder = FieldEncoder(VectorField("splade", ["text"], encoder.config), lambda: encoder)
        documents = ({"id": key, "text": text} for key, text in texts.items())
        with temporary_index(self.cluster, name, field_encoder, documents) as index:
            yield Corpus.of(index)

    def _texts(self, hits: Iterable[StoredDocument]) -> Iterator[tuple[str, str]]:
        for hit in hits:
            if text := text_of(parsed(hit.source), self.text_fields)[:_KEPT_CHARACTERS]:
                yield hit.id, text.encode(errors="replace").decode()
