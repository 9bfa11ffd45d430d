"""An index as a source of texts and of candidates. It is only ever read."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from opensearchpy import OpenSearch

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import StoredDocument
from splade_os.encoding.encoder import Location, SpladeEncoder
from splade_os.errors import InputError
from splade_os.formats.documents import require_text_fields
from splade_os.formats.text.fields import field_weights, text_values
from splade_os.index import queries
from splade_os.index.mapping import catalog
from splade_os.index.mapping.field_encoder import FieldEncoder
from splade_os.index.mapping.setup.source_fields import in_source, source_fields, usual_source_fields
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.sampling import shuffled
from splade_os.index.search.hits import Hit, parsed
from splade_os.index.search.hybrid.lexical import LexicalFields
from splade_os.index.sparse_index import SparseIndex
from splade_os.index.temporary import temporary_index
from splade_os.streams import chunks

# More than any model's first window, which is all that training reads.
_KEPT_CHARACTERS = 8000
_PAGE, _QUERIES_A_REQUEST = 500, 32
# The cluster breaks ties by where documents lie, which differs from one copy of an index to the next.
_TIED_HITS, _MOST_HITS = 20, 10_000
# Replicas count deleted documents differently, and so give different BM25 scores.
_PINNED = {"preference": "splade-os-mining"}


@dataclass(frozen=True)
class Corpus:
    """An index as training sees it: texts by id, and a search for negatives. Get one with `Corpus.open`."""

    cluster: Cluster
    name: str
    text_fields: list[str]
    lexical_fields: LexicalFields
    sparse: SparseIndex | None = None

    @classmethod
    def of(cls, index: SparseIndex | Corpus) -> Corpus:
        """Return the corpus of an open index, with that index's text fields.

        Args:
            index: An open index. A corpus is returned as it is.
        """
        if not isinstance(index, SparseIndex):
            return index
        return cls(index.cluster.for_job(), index.name, index.field.text_fields, index.snapshot.lexical_fields, index)

    @classmethod
    def open(
        cls,
        client: OpenSearch,
        name: str,
        text_fields: Sequence[str] = (),
        *,
        field: str | None = None,
        model: Location | None = None,
        device: str | None = None,
        threads: int | None = None,
        trust_remote_code: bool = False,
    ) -> Corpus:
        """Open any index for mining or training, whether or not it has SPLADE vectors.

        Args:
            client: The cluster's client.
            name: An index, an alias or a pattern.
            text_fields: The fields that hold the text. By default those of the vector field, else the title and body.
            field: The vector field to search. By default the index's default field, if it has one.
            model: Where that field's model lies on this machine, if not where the index says.
            device: Where queries are encoded: `cpu`, `cuda`, `cuda:N` or `mps`. By default a GPU if there is one.
            threads: CPU threads. By default all that this process may use.
            trust_remote_code: Run code that comes with the checkpoint.
        """
        text_fields = [text_fields] if isinstance(text_fields, str) else text_fields
        cluster, sparse = Cluster(client), None
        indexes = catalog.read_indexes(cluster, name)
        if field or any(index.meta.fields for index in indexes):
            sparse = SparseIndex.open(
                client,
                name,
                field=field,
                model=model,
                device=device,
                threads=threads,
                trust_remote_code=trust_remote_code,
            )
        if sparse and not text_fields:
            return cls.of(sparse)
        paths, searched_as = in_source(indexes, text_fields)
        found = source_fields(cluster, name, indexes)
        weights = field_weights(paths or usual_source_fields(found))
        require_text_fields(list(weights), found)
        return cls(
            cluster.for_job(),
            name,
            list(weights),
            LexicalFields.of([(index, weights, searched_as) for index in indexes]),
            sparse,
        )

    def search(self, texts: Sequence[str], depth: int, mode: str) -> list[list[str]]:
        """Return the ids of each query's top `depth` documents. Equal scores are in the order of their ids.

        Args:
            texts: The queries.
            depth: How many documents to return for each.
            mode: `bm25`, `sparse` or `hybrid`.
        """
        size = min(depth + _TIED_HITS, max(depth, _MOST_HITS))
        if mode == "bm25":
            clauses = (self.lexical_fields.query(text, queries.MAX_CLAUSES) for text in texts)
            bodies = (queries.search_request(clause, size) | {"_source": False} for clause in clauses)
            parts = chunks(bodies, _QUERIES_A_REQUEST)
            found = (response.docs for part in parts for response in self.cluster.search_all(self.name, part, _PINNED))
            return [_best(hits, depth) for hits in found]
        if self.sparse is None:
            raise InputError(f"{self.name} has no SPLADE vectors to search. Use --mode bm25, or backfill it first.")
        return [_best(hits, depth) for hits in self.sparse.search_many(texts, size, mode=mode, fields=[])]

    def texts(self, ids: Iterable[str]) -> dict[str, str]:
        """Return the texts of these documents by id, leaving out any that are missing or have no text.

        Args:
            ids: The documents' ids.
        """
        found: dict[str, str] = {}
        for part in chunks(dict.fromkeys(ids), _PAGE):
            body = {"query": {"ids": {"values": part}}, "size": _PAGE, "_source": self.text_fields}
            found.update(self._texts(self.cluster.search(self.name, body).docs))
        return found

    def sample(self, size: int, seed: int) -> dict[str, str]:
        """Return up to `size` texts by id, in random order.

        Args:
            size: The most texts to return.
            seed: The same seed gives the same texts while the index is unchanged.
        """
        hits = shuffled(self.cluster, self.name, source=self.text_fields, seed=seed, page_size=_PAGE)
        return dict(islice(self._texts(hits), size))

    @contextmanager
    def temporary(self, texts: dict[str, str], encoder: SpladeEncoder, name: str) -> Iterator[Corpus]:
        """Make an index on the same cluster that is deleted when the `with` block ends.

        Args:
            texts: Its documents, by id.
            encoder: Makes their vectors.
            name: Its name. Any index of that name is deleted first.
        """
        field_encoder = FieldEncoder(VectorField("splade", ["text"], encoder.config), lambda: encoder)
        documents = ({"id": key, "text": text} for key, text in texts.items())
        with temporary_index(self.cluster, name, field_encoder, documents) as index:
            yield Corpus.of(index)

    def _texts(self, hits: Iterable[StoredDocument]) -> Iterator[tuple[str, str]]:
        for hit in hits:
            values = text_values(parsed(hit.source), self.text_fields, self.sparse.field.html if self.sparse else ())
            if text := " ".join(value.visible.text for value in values)[:_KEPT_CHARACTERS]:
                yield hit.id, text.encode(errors="replace").decode()


def _best(hits: Iterable[Hit | StoredDocument], depth: int) -> list[str]:
    return [hit.id for hit in sorted(hits, key=lambda hit: (-(hit.score or 0), hit.id))[:depth]]
