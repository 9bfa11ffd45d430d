"""Records from and to Parquet, a few rows at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from splade_os.errors import InputError
from splade_os.formats.documents import ENCODING_KEY, to_json
from splade_os.formats.readers.text import MAX_RECORD_CHARACTERS, Placed
from splade_os.streams import chunks

# JSON: the fields that have no column, or not one of their type.
OTHERS = "_other_fields"
_BATCH_BYTES, _MOST_ROWS = 2**22, 512
_GROUP_ROWS, _GROUP_BYTES = 20_000, 2**24
_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_MOST_COLUMNS = 200


def parquet_records(file: IO[bytes], path: Path) -> Iterator[Placed]:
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
    if OTHERS in record:
        record.update(msgspec.json.decode(record.pop(OTHERS), type=dict))
    return record


def write_parquet(file: IO[bytes], lines: Iterable[str]) -> None:
    """From the lines of a vector file. The first rows decide the columns."""
    groups = (list(map(msgspec.json.decode, group)) for group in chunks(lines, _GROUP_ROWS, _GROUP_BYTES, len))
    first = next(groups, [])
    kinds = {key: type(value) for record in reversed(first) for key, value in record.items() if type(value) in _TYPES}
    kinds = dict([*({"id": str} | kinds).items()][:_MOST_COLUMNS]) | {"vector": dict, ENCODING_KEY: str, OTHERS: str}
    schema = pa.schema({key: _TYPES.get(kind, pa.map_(pa.string(), pa.float64())) for key, kind in kinds.items()})
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in chain([first], groups):
            writer.write_table(pa.Table.from_pylist([_row(record, kinds) for record in group], schema))


def _row(record: dict[str, Any], kinds: dict[str, type]) -> dict[str, Any]:
    record[ENCODING_KEY] = to_json(record[ENCODING_KEY]).decode()
    others = {
        key: value
        for key, value in record.items()
        if type(value) is not kinds.get(key) or key == OTHERS or (type(value) is int and abs(value) >= 2**63)
    }
    return record | dict.fromkeys(others) | {OTHERS: to_json(others).decode()} if others else record
