"""A report on a whole index."""

import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Any

from splade_os import pages
from splade_os.index.documents import sampled_documents
from splade_os.index.mapping import schema
from splade_os.index.mapping.top_terms import top_terms
from splade_os.index.sparse_index import SparseIndex

_SAMPLE = 2000
_ROWS = 20
_SAMPLES_SHOWN = 8
_CHARACTERS_TOKENISED = 2000


@dataclass(frozen=True)
class Overview:
    """Figures about the vectors of a whole index. It renders as HTML in a notebook."""

    index: str
    field: str
    model: str
    documents: int
    with_vector: int
    empty_vectors: int
    mean_terms: float
    terms_per_document: dict[str, int]
    commonest_expansions: dict[str, int]
    # The rest is from a random sample of this size.
    sampled: int
    longest_postings: dict[str, int]
    unknown_share: float
    samples: list[dict[str, Any]]

    def _repr_html_(self) -> str:
        return pages.fragment("overview", self)


def overview(index: SparseIndex) -> Overview:
    """Report on the vectors of a whole index, as `splade-os inspect` does.

    Args:
        index: The index to look at.
    """
    field, tokenizer = index.field, index.encoder.document_model.tokenizer
    sample = sampled_documents(index.cluster, index.snapshot, _SAMPLE)
    texts = [field.text(stored.source) for stored, _ in sample]
    sizes = sorted(len(vector) for _, vector in sample) or [0]
    step = _bucket_width(sizes[len(sizes) * 99 // 100])
    total, counted = _aggregated(index, step)
    with_vector = counted["terms"]["count"]
    # Another tool's field may have a vector for each chunk of a document.
    sampled = len({(stored.index, stored.id) for stored, _ in sample})
    postings = Counter(token for _, vector in sample for token in vector).most_common(_ROWS)
    return Overview(
        index=index.name,
        field=field.name,
        model=field.config.model.name,
        documents=total,
        with_vector=with_vector,
        empty_vectors=counted["empty"]["doc_count"],
        mean_terms=counted["terms"]["avg"] or 0.0,
        terms_per_document={
            f"{b['key']:.0f} to {b['key'] + step - 1:.0f}": b["doc_count"] for b in counted["histogram"]["buckets"]
        },
        commonest_expansions={bucket["key"]: bucket["doc_count"] for bucket in counted["expansions"]["buckets"]},
        sampled=sampled,
        longest_postings={
            tokenizer.readable(token): count * (with_vector or total) // sampled for token, count in postings
        },
        unknown_share=tokenizer.unknown_share(tokenizer.ids([text[:_CHARACTERS_TOKENISED] for text in texts])),
        samples=[
            {"id": stored.id, "text": textwrap.shorten(text[:1000], 240, placeholder=" …"), **top_terms(text, vector)}
            for (stored, vector), text in zip(sample[:_SAMPLES_SHOWN], texts, strict=False)
        ],
    )


def _bucket_width(most_terms: int) -> int:
    return next((width for width in (1, 2, 5, 10, 25, 50, 100, 250, 500) if most_terms <= _ROWS * width), 1000)


def _aggregated(index: SparseIndex, step: int) -> tuple[int, dict[str, Any]]:
    stamp = schema.stamp_name(index.field.name)
    count = f"{stamp}.term_count"
    aggregations = {
        "terms": {"stats": {"field": count}},
        "empty": {"filter": {"term": {count: 0}}},
        "histogram": {"histogram": {"field": count, "interval": step, "min_doc_count": 1}},
        "expansions": {"terms": {"field": f"{stamp}.expansions", "size": _ROWS}},
    }
    response = index.cluster.search(index.name, {"size": 0, "track_total_hits": True, "aggs": aggregations})
    return response.hits.total["value"], response.aggregations
