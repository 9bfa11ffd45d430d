"""SPLADE v2 ranking for a stock OpenSearch or Elasticsearch cluster. Start with `SparseIndex`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from splade_os.cluster.connection import connect
    from splade_os.encoding.encoder import SpladeEncoder
    from splade_os.errors import ClusterError, IndexStateError, InputError, ModelError, SpladeError
    from splade_os.evaluation.comparison import Comparison, compare, evaluate
    from splade_os.evaluation.sweep import sweep
    from splade_os.formats.judgments import read_qrels, read_queries, read_run
    from splade_os.formats.outcomes import Outcome, Report
    from splade_os.formats.readers.records import RecordReader
    from splade_os.formats.triples import Triple, read_triples, write_triples
    from splade_os.index.async_index import AsyncSparseIndex
    from splade_os.index.search.explanation import Explanation
    from splade_os.index.search.hits import Hit, Hits
    from splade_os.index.search.passages import Passage
    from splade_os.index.sparse_index import SparseIndex
    from splade_os.inspection.overview import overview
    from splade_os.training.adapt import adapt
    from splade_os.training.data.corpus import Corpus
    from splade_os.training.data.mining import mine
    from splade_os.training.distill import distill
    from splade_os.training.train import train

__all__ = [
    "AsyncSparseIndex",
    "ClusterError",
    "Comparison",
    "Corpus",
    "Explanation",
    "Hit",
    "Hits",
    "IndexStateError",
    "InputError",
    "ModelError",
    "Outcome",
    "Passage",
    "RecordReader",
    "Report",
    "SparseIndex",
    "SpladeEncoder",
    "SpladeError",
    "Triple",
    "adapt",
    "compare",
    "connect",
    "distill",
    "evaluate",
    "mine",
    "overview",
    "read_qrels",
    "read_queries",
    "read_run",
    "read_triples",
    "sweep",
    "train",
    "write_triples",
]

# Imported on first use, so that the CLI starts quickly.
_EXPORTS = {
    "cluster.connection": ["connect"],
    "encoding.encoder": ["SpladeEncoder"],
    "errors": ["ClusterError", "IndexStateError", "InputError", "ModelError", "SpladeError"],
    "evaluation.comparison": ["Comparison", "compare", "evaluate"],
    "evaluation.sweep": ["sweep"],
    "formats.judgments": ["read_qrels", "read_queries", "read_run"],
    "formats.outcomes": ["Outcome", "Report"],
    "formats.readers.records": ["RecordReader"],
    "formats.triples": ["Triple", "read_triples", "write_triples"],
    "index.async_index": ["AsyncSparseIndex"],
    "index.search.explanation": ["Explanation"],
    "index.search.hits": ["Hit", "Hits"],
    "index.search.passages": ["Passage"],
    "index.sparse_index": ["SparseIndex"],
    "inspection.overview": ["overview"],
    "training.adapt": ["adapt"],
    "training.data.corpus": ["Corpus"],
    "training.data.mining": ["mine"],
    "training.distill": ["distill"],
    "training.train": ["train"],
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
