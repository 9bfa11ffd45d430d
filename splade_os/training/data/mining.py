"""Hard negatives: documents that a search ranks highly, but that are not known to answer the query."""

import hashlib
import logging
from collections.abc import Iterator, Mapping

from splade_os.errors import InputError
from splade_os.formats.judgments import Qrels, judged_queries
from splade_os.formats.triples import Triple
from splade_os.index.sparse_index import SparseIndex
from splade_os.streams import chunks
from splade_os.training.data.corpus import Corpus
from splade_os.training.defaults import MINING_DEPTH, NEGATIVES
from splade_os.vectors import Query

log = logging.getLogger(__name__)

_QUERIES_AT_ONCE = 128
# Some of the sampled negatives may turn out to be copies of a positive.
_SPARE = 2


def mine(
    index: SparseIndex | Corpus,
    queries: Mapping[str, Query] | None,
    qrels: Qrels,
    *,
    mode: str = "bm25",
    negatives: int = NEGATIVES,
    depth: int = MINING_DEPTH,
    seed: int = 0,
    candidates: Corpus | None = None,
) -> Iterator[Triple]:
    """Make training triples from judged queries, with hard negatives from a search of the index.

    A negative is never a document judged relevant to the query's text, nor a copy of one. The same documents,
    judgments and seed give the same triples.

    Args:
        index: The index to search. It is only read. If it has no SPLADE vectors, pass a `Corpus`.
        queries: Each query's text by id, as from `read_queries`.
            None if the judgments have the texts.
        qrels: The judgments, as from `read_qrels`. Any grade above zero is relevant.
        mode: The search that finds the negatives: `bm25`, `sparse` or `hybrid`.
        negatives: Triples for each relevant document.
        depth: The negatives are picked at random from this many top hits.
        seed: The seed of that choice.
        candidates: Another index to take the negatives from.

    Returns:
        The triples, made as they are consumed. Pass them to `write_triples`.
    """
    if negatives < 1 or depth < 1:
        raise InputError("negatives and depth must each be at least 1.")
    corpus, judged = Corpus.of(index), _relevant_by_text(judged_queries(queries, qrels), qrels)
    candidates, unused = candidates or corpus, 0
    for batch in chunks(judged, _QUERIES_AT_ONCE):
        positives = corpus.texts(key for text in batch for _, key in judged[text])
        sampled = {}
        for text, ranking in zip(batch, candidates.search(batch, depth, mode), strict=True):
            relevant = {key for _, key in judged[text]}
            others = [key for key in ranking if key not in relevant]
            sampled[text] = [_shuffled(others, seed, text, key)[: negatives + _SPARE] for _, key in judged[text]]
        texts = candidates.texts(key for lists in sampled.values() for keys in lists for key in keys)
        for text in batch:
            answers = {_plain(positives[key]) for _, key in judged[text] if key in positives}
            for (query_id, positive), keys in zip(judged[text], sampled[text], strict=True):
                usable = [key for key in keys if key in texts and _plain(texts[key]) not in answers]
                unused += not (usable and positive in positives)
                for key in usable[:negatives] if positive in positives else ():
                    yield Triple(text, positives[positive], texts[key], None, query_id, positive, key)
    if unused == sum(map(len, judged.values())):
        raise InputError(
            f"No triple could be made: {corpus.name} has none of the judged documents, or the queries find no "
            "others. Check that the judgments use the index's ids, and check --text-field."
        )
    if unused:
        log.warning("%d judgments gave no triple: the document is not in the index, or no other was found.", unused)


def _relevant_by_text(queries: Mapping[str, Query], qrels: Qrels) -> dict[str, list[tuple[str, str]]]:
    """Pairs of query id and document id. Queries that have one text share their positives."""
    by_text: dict[str, list[tuple[str, str]]] = {}
    for query_id, grades in qrels.items():
        pairs = [(query_id, key) for key, grade in grades.items() if grade > 0]
        if pairs and isinstance(text := queries.get(query_id), str) and text.strip():
            by_text.setdefault(text, []).extend(pairs)
    if not by_text:
        raise InputError("No query has both a text and a relevant document. Check that the two files share query ids.")
    return by_text


def _shuffled(keys: list[str], *seed: object) -> list[str]:
    """Each id's place depends on that id alone, so one more or one fewer hit leaves the other choices as they are."""
    return sorted(keys, key=lambda key: hashlib.sha256(ascii((*seed, key)).encode()).digest())


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
