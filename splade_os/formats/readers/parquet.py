"""Records from Parquet, a few rows at a time."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from splade_os.errors import InputError
from splade_os.formats.documents import ENCODING_KEY, OTHER_FIELDS_KEY
from splade_os.formats.readers.text import MAX_RECORD_CHARACTERS, NumberedRecord

_BATCH_BYTES, _MOST_ROWS = 2**22, 512


def parquet_records(file: IO[bytes], path: Path) -> Iterator[NumberedRecord]:
    """Yield each row as a record, with its row number. A null is an absent field."""
    try:
        table = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        batches = (batch for group in range(table.num_row_groups) for batch in _batches(table, group, path))
        yield from enumerate((_record(row) for batch in batches for row in _rows(batch)), 1)
    except (pa.ArrowException, OSError, KeyError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is cut short, damaged or not Parquet ({error}). Copy it again.") from error


def _batches(table: Any, group: int, path: Path) -> Iterator[Any]:
    about = table.metadata.row_group(group)
    row_bytes = 1 + about.total_byte_size // max(about.num_rows, 1)
    if row_bytes > MAX_RECORD_CHARACTERS:
        raise InputError(f"{path} has records of more than {MAX_RECORD_CHARACTERS:,} bytes. Split the documents.")
    return table.iter_batches(max(1, min(_MOST_ROWS, _BATCH_BYTES // row_bytes)), [group], use_threads=False)


def _rows(batch: Any) -> Iterator[dict[str, Any]]:
    names = [name for name in batch.schema.names if not name.startswith("__index_level_")]
    return (dict(zip(names, row, strict=True)) for row in zip(*(_values(batch[name]) for name in names), strict=True))


def _values(column: Any) -> list[Any]:
    if not pa.types.is_map(column.type) or column.null_count or pa.types.is_nested(column.type.item_type):
        return column.to_pylist(maps_as_pydicts="lossy")
    # Far faster than an entry at a time, which would make reading vectors the slowest stage.
    ends = column.offsets.to_pylist()
    keys, items = (
        each[ends[0] : ends[-1]].to_numpy(zero_copy_only=False).tolist() for each in (column.keys, column.items)
    )
    spans = [slice(start - ends[0], end - ends[0]) for start, end in pairwise(ends)]
    return [dict(zip(keys[span], items[span], strict=True)) for span in spans]


def _record(row: dict[str, Any]) -> dict[str, Any]:
    record = {key: value for key, value in row.items() if value is not None and value == value}
    if isinstance(vector := record.get("vector"), dict) and None in vector.values():
        # pandas stores dicts as one struct with every key of any of them.
        record["vector"] = {token: weight for token, weight in vector.items() if weight is not None}
    if isinstance(record.get(ENCODING_KEY), str):
        record[ENCODING_KEY] = msgspec.json.decode(record[ENCODING_KEY])
    if OTHER_FIELDS_KEY in record:
        record.update(msgspec.json.decode(record.pop(OTHER_FIELDS_KEY), type=dict))
    return record
