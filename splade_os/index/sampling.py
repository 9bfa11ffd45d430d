"""Random samples of an index's documents, and of the words in a text."""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import StoredDocument

# The search API's `_source`: all or nothing, a list of fields, or `includes` and `excludes`.
SourceFilter = bool | Sequence[str] | Mapping[str, Sequence[str]]

_PROBE_DOCUMENTS = 20
_SAMPLE_BYTES = 64 * 2**20


def sample(
    cluster: Cluster,
    index: str,
    size: int,
    query: dict[str, Any] | None = None,
    *,
    source: SourceFilter = True,
    seed: int | None = None,
) -> list[StoredDocument]:
    """Return up to `size` random documents. Large documents give a smaller sample, of about 64 MiB.

    Args:
        cluster: The cluster to read from.
        index: The name of an index, an alias or a pattern.
        size: The most documents to return, up to the index's `max_result_window`.
        query: Sample only the documents that match this clause.
        source: The fields to return.
        seed: The same seed gives the same sample while the index is unchanged.
    """

    def first(count: int) -> list[StoredDocument]:
        return list(islice(shuffled(cluster, index, query, source=source, seed=seed, page_size=count), count))

    if size <= _PROBE_DOCUMENTS:
        return first(size)
    probe = first(_PROBE_DOCUMENTS)
    if len(probe) < _PROBE_DOCUMENTS:
        return probe
    fitting = _SAMPLE_BYTES * len(probe) // (1 + sum(hit.size for hit in probe))
    return first(min(size, max(len(probe), fitting)))


def shuffled(
    cluster: Cluster,
    index: str,
    query: dict[str, Any] | None = None,
    *,
    source: SourceFilter,
    seed: int | None,
    page_size: int,
) -> Iterator[StoredDocument]:
    """Yield the matching documents in random order, fetching `page_size` at a time.

    The other arguments are those of `sample`. Without a seed each request has its own order, so only one page is read.
    """
    random_score = {} if seed is None else {"seed": seed, "field": "_seq_no"}
    scoring = {"query": query or {"match_all": {}}, "random_score": random_score, "boost_mode": "replace"}
    body = {"query": {"function_score": scoring}, "sort": ["_score", "_doc"], "size": page_size, "_source": source}
    previous: set[tuple[str, str]] = set()
    while page := cluster.search(index, body).docs:
        yield from (hit for hit in page if (hit.index, hit.id) not in previous)
        if seed is None or len(page) < page_size or page[0].score == page[-1].score:
            return
        # Random scores can tie, so the next page starts at the last score again.
        previous = {(hit.index, hit.id) for hit in page}
        body["search_after"] = [page[-1].score, -1]


def word_span(text: str, rng: random.Random, fewest: int, most: int) -> str:
    """Return `fewest` to `most` consecutive words from a random place in `text`, or all of a shorter text."""
    words, length = text.split(), rng.randint(fewest, most)
    start = rng.randint(0, max(0, len(words) - length))
    return " ".join(words[start : start + length])
