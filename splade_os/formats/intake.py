"""From a job's records to the documents of its slice, with failures and repeated ids reported."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

from splade_os.errors import InputError
from splade_os.formats.documents import UNPARSED_KEY, Document, Record, to_document
from splade_os.formats.outcomes import Outcome, Report
from splade_os.formats.slices import Slice

log = logging.getLogger(__name__)

_IDS_A_WRITE, _IDS_SHOWN = 10_000, 5


def documents_of(records: Iterable[Record], id_field: str | None, part: Slice, report: Report) -> Iterator[Document]:
    """Yield the documents that belong to the slice `part`. Unusable records and repeated ids go to `report`."""
    # A nameless database is a temporary file, so memory stays flat however many ids there are.
    with closing(sqlite3.connect("", check_same_thread=False)) as seen:
        seen.execute("create table ids (id)")
        ids: list[tuple[bytes]] = []
        for record in records:
            try:
                document = to_document(record, id_field)
            except InputError as error:
                if part.holds(ascii(record.get(UNPARSED_KEY, record) if isinstance(record, Mapping) else record)):
                    report.add(Outcome("failed", record, str(error)))
                continue
            if part.holds(document.id):
                ids.append((document.id.encode(errors="replace"),))
                if len(ids) == _IDS_A_WRITE:
                    _store(seen, ids)
                yield document
        _store(seen, ids)
        _report_repeats(seen, report)


def _store(seen: sqlite3.Connection, ids: list[tuple[bytes]]) -> None:
    try:
        seen.executemany("insert into ids values (?)", ids)
    except sqlite3.OperationalError as error:
        raise InputError(f"Cannot keep the ids in a temporary file ({error}). Point TMPDIR to more space.") from error
    ids.clear()


def _report_repeats(seen: sqlite3.Connection, report: Report) -> None:
    shown, count = [], 0
    for count, (key,) in enumerate(seen.execute("select id from ids group by id having count(*) > 1"), 1):
        if count <= _IDS_SHOWN:
            shown.append(repr(key.decode()))
    if count:
        report.repeated_ids += count
        log.warning("Repeated ids: %s (%s in all). The last record of each wins.", ", ".join(shown), f"{count:,}")
