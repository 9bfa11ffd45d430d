"""A report on a whole index."""

import textwrap
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from splade_os import pages
from splade_os.index.documents import sampled_documents
from splade_os.index.mapping.names import stamp_name
from splade_os.index.mapping.top_terms import top_terms
from splade_os.index.mapping.vector_field import summary_of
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
    # Of a field with passages. Its figures above are those of each document's heaviest terms.
    mean_passages: float | None
    mean_passage_terms: float | None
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
    # A document may have a vector for each passage.
    documents = list({(stored.index, stored.id): (stored, vector) for stored, vector in reversed(sample)}.values())[
        ::-1
    ]
    if field.passages:
        documents = [(stored, summary_of(field.encoded(stored.source) or {})) for stored, _ in documents]
    texts = [field.text(stored.source) for stored, _ in documents]
    sizes = sorted(len(vector) for _, vector in documents) or [0]
    step = _bucket_width(sizes[len(sizes) * 99 // 100])
    total, counted = _aggregated(index, step)
    with_vector = counted["terms"]["count"]
    sampled = len(documents)
    postings = Counter(token for _, vector in sample for token in vector).most_common(_ROWS)
    has_passages = bool(field.passages and sample)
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
        mean_passages=len(sample) / sampled if has_passages else None,
        mean_passage_terms=fmean(len(vector) for _, vector in sample) if has_passages else None,
        longest_postings={
            tokenizer.readable(token): count * (with_vector or total) // sampled for token, count in postings
        },
        unknown_share=tokenizer.unknown_share(tokenizer.ids([text[:_CHARACTERS_TOKENISED] for text in texts])),
        samples=[
            {"id": stored.id, "text": textwrap.shorten(text[:1000], 240, placeholder=" …"), **top_terms(text, vector)}
            for (stored, vector), text in zip(documents[:_SAMPLES_SHOWN], texts, strict=False)
        ],
    )


def _bucket_width(most_terms: int) -> int:
    return next((width for width in (1, 2, 5, 10, 25, 50, 100, 250, 500) if most_terms <= _ROWS * width), 1000)


def _aggregated(index: SparseIndex, step: int) -> tuple[int, dict[str, Any]]:
    stamp = stamp_name(index.field.name)
    count = f"{stamp}.term_count"
    aggregations = {
        "terms": {"stats": {"field": count}},
        "empty": {"filter": {"term": {count: 0}}},
        "histogram": {"histogram": {"field": count, "interval": step, "min_doc_count": 1}},
        "expansions": {"terms": {"field": f"{stamp}.expansions", "size": _ROWS}},
    }
    response = index.cluster.search(index.name, {"size": 0, "track_total_hits": True, "aggs": aggregations})
    return response.hits.total["value"], response.aggregations
