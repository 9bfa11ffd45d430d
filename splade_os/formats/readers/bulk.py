"""Documents from a file in the form of the `_bulk` API: an action on one line, and its document on the next."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from splade_os.formats.documents import UNPARSED_KEY, to_json
from splade_os.formats.readers.text import NumberedRecord, TextFile

log = logging.getLogger(__name__)

_ACTIONS = ("index", "create", "update", "delete")


def without_bulk_actions(text: TextFile, records: Iterable[NumberedRecord]) -> Iterator[NumberedRecord]:
    """Join each action's id and routing to its document. A file that starts with no action passes unchanged."""
    remaining = iter(records)
    for number, record in remaining:
        if _action_of(record):
            yield from _documents(text, (number, record), remaining)
            return
        yield number, record
        if UNPARSED_KEY not in record:
            break
    yield from remaining


def _documents(text: TextFile, first: NumberedRecord, remaining: Iterator[NumberedRecord]) -> Iterator[NumberedRecord]:
    indexes = set[str]()
    following: NumberedRecord | None = first
    while following:
        (number, record), following = following, next(remaining, None)
        if not (action := _action_of(record)):
            reason = "a bulk action should stand before this line. Correct the line above."
            yield (number, record) if UNPARSED_KEY in record else text.broken(number, reason, to_json(record).decode())
            continue
        name, details = action
        document = None
        if name != "delete" and following and not _action_of(following[1]):
            document, following = following, next(remaining, None)
        if document and name != "update":
            routing = details.get("routing", details.get("_routing"))
            address = {
                key: value for key, value in (("_id", details.get("_id")), ("_routing", routing)) if value is not None
            }
            yield document[0], {**document[1], **address}
        else:
            reason = "only index and create actions are read, each with its document. Send the others to _bulk."
            yield text.broken(number, reason, to_json([record, *(document or ())[1:]]).decode())
        if "_index" in details and len(indexes) < 2:
            indexes.add(str(details["_index"]))
            if len(indexes) == 2:
                log.warning("%s names several indexes, such as %s. All are read as one.", text.path, min(indexes))


def _action_of(record: Any) -> tuple[str, dict[str, Any]] | None:
    if isinstance(record, dict) and len(record) == 1:
        ((name, details),) = record.items()
        if name in _ACTIONS and isinstance(details, dict):
            return name, details
    return None
