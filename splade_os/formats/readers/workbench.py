"""Query sets and judgment lists of OpenSearch's Search Relevance Workbench, which are each one JSON object."""

from collections.abc import Iterator
from typing import Any

from splade_os.formats.documents import Record


def workbench_records(record: Record) -> Iterator[Record]:
    """Yield each query of a query set, or each rating of a judgment list. Any other record is yielded as it is."""
    if queries := _objects(record.get("querySetQueries")):
        yield from ({"text": each.get("queryText")} for each in queries)
    elif judged := _objects(record.get("judgmentRatings")):
        for each in judged:
            yield from ({"query": each.get("query"), **rating} for rating in _objects(each.get("ratings")) or [{}])
    else:
        yield record


def _objects(value: Any) -> list[dict[str, Any]]:
    return value if isinstance(value, list) and all(isinstance(each, dict) for each in value) else []
