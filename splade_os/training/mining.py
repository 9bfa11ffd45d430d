"""Hard negatives: documents that a search ranks highly, but that are not known to answer the query."""

import logging
import random
from collections.abc import Iterator, Mapping

from splade_os.errors import InputError
from splade_os.formats.judgments import Qrels
from splade_os.formats.triples import Triple
from splade_os.streams import chunks
from splade_os.training.corpus import Corpus
from splade_os.training.defaults import DEPTH, NEGATIVES
from splade_os.vectors import Query

log = logging.getLogger(__name__)

_QUERIES_AT_ONCE = 128


def mine(
    corpus: Corpus,
    queries: Mapping[str, Query],
    qrels: Qrels,
    *,
    mode: str = "bm25",
    negatives: int = NEGATIVES,
    depth: int = DEPTH,
    seed: int = 0,
    candidates: Corpus | None = None,
) -> Iterator[Triple]:
    """For each positive, `negatives` triples drawn from its query's top `depth`, in `candidates` if that is given."""
    positives = _positives(queries, qrels)
    chance, candidates, unused = random.Random(seed), candidates or corpus, 0
    for batch in chunks(positives, _QUERIES_AT_ONCE):
        known = corpus.texts(key for text in batch for key in positives[text].every_id)
        rankings = candidates.search(batch, depth, mode)
        # A few to spare, as some may turn out to be copies of a positive.
        drawn = {
            (text, pair): chance.sample(others, min(len(others), negatives + 2))
            for text, ranking in zip(batch, rankings, strict=True)
            for others in [[key for key in ranking if key not in positives[text].every_id]]
            for pair in positives[text].pairs
        }
        texts = candidates.texts(key for keys in drawn.values() for key in keys)
        answers = {text: {_plain(known[key]) for key in positives[text].every_id if key in known} for text in batch}
        for (text, (query_id, positive)), keys in drawn.items():
            usable = [
                key for key in keys if positive in known and key in texts and _plain(texts[key]) not in answers[text]
            ]
            unused += not usable
            for key in usable[:negatives]:
                yield Triple(text, known[positive], texts[key], None, query_id, positive, key)
    if unused == sum(len(each.pairs) for each in positives.values()):
        raise InputError(
            f"No triple could be made: {corpus.name} has none of the judged documents, or the queries find no "
            "others. Check that the judgments use the index's ids, and check --text-field."
        )
    if unused:
        log.warning("%d judgments gave no triple: the document is not in the index, or no other was found.", unused)


class _Positives:
    """Of all the queries that have one text."""

    def __init__(self) -> None:
        self.pairs: list[tuple[str, str]] = []
        self.every_id: set[str] = set()


def _positives(queries: Mapping[str, Query], qrels: Qrels) -> dict[str, _Positives]:
    by_text: dict[str, _Positives] = {}
    for query_id, grades in qrels.items():
        if isinstance(text := queries.get(query_id), str) and text.strip():
            for key in (key for key, grade in grades.items() if grade > 0):
                by_text.setdefault(text, _Positives()).pairs.append((query_id, key))
                by_text[text].every_id.add(key)
    if not by_text:
        raise InputError("No query has both a text and a relevant document. Check that the two files share query ids.")
    return by_text


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
