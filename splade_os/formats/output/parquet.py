"""Vector files in Parquet."""

from collections.abc import Iterable
from itertools import chain
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from splade_os.formats.documents import ENCODING_KEY, OTHER_FIELDS_KEY, to_json
from splade_os.streams import chunks

_GROUP_ROWS, _GROUP_BYTES = 20_000, 2**24
_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_MOST_COLUMNS = 200


def write_parquet(file: IO[bytes], lines: Iterable[str]) -> None:
    """Write the JSON lines of a vector file as Parquet. The first rows decide the columns."""
    groups = (list(map(msgspec.json.decode, group)) for group in chunks(lines, _GROUP_ROWS, _GROUP_BYTES, len))
    first = next(groups, [])
    kinds = {key: type(value) for record in reversed(first) for key, value in record.items() if type(value) in _TYPES}
    kinds = dict([*({"id": str} | kinds).items()][:_MOST_COLUMNS])
    kinds |= {"vector": dict, ENCODING_KEY: str, OTHER_FIELDS_KEY: str}
    schema = pa.schema({key: _TYPES.get(kind, pa.map_(pa.string(), pa.float64())) for key, kind in kinds.items()})
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in chain([first], groups):
            writer.write_table(pa.Table.from_pylist([_row(record, kinds) for record in group], schema))


def _row(record: dict[str, Any], kinds: dict[str, type]) -> dict[str, Any]:
    record[ENCODING_KEY] = to_json(record[ENCODING_KEY]).decode()
    others = {
        key: value
        for key, value in record.items()
        if type(value) is not kinds.get(key) or key == OTHER_FIELDS_KEY or (type(value) is int and abs(value) >= 2**63)
    }
    return record | dict.fromkeys(others) | {OTHER_FIELDS_KEY: to_json(others).decode()} if others else record
