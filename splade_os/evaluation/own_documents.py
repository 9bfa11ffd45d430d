"""Queries that are themselves documents of the collection, as in ArguAna."""

from collections.abc import Mapping

from splade_os.formats.documents import text_of
from splade_os.index.search.hits import parsed
from splade_os.index.sparse_index import SparseIndex
from splade_os.streams import chunks
from splade_os.vectors import Query


def own_documents(index: SparseIndex, queries: Mapping[str, Query]) -> set[str]:
    """Return the ids of the queries that are also documents.

    Both the id and the text must match, because in many collections the ids overlap by chance.
    """
    paths, own = index.field.text_fields, set()
    for ids in chunks(queries, 500):
        body = {"query": {"ids": {"values": ids}}, "size": len(ids), "_source": paths}
        for document in index.cluster.search(index.name, body).docs:
            source, query = parsed(document.source), queries[document.id]
            texts = [text_of(source, chosen) for chosen in (paths, *([path] for path in paths))]
            if isinstance(query, str) and _words(query) in map(_words, texts):
                own.add(document.id)
    return own


def _words(text: str) -> list[str]:
    return text.casefold().split()
