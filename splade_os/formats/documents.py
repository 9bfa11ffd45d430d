"""What a record means: its id, its text, its ready vector and its other fields."""

import hashlib
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Number
from typing import Any

import msgspec

from splade_os.errors import InputError

# Keys that this package adds to the records it writes.
ENCODING_KEY = "_encoding"
PASSAGES_KEY = "_passages"
ERROR_KEY = "_error"
UNPARSED_KEY = "_unparsed"
# In Parquet, the fields that fit no column, as JSON.
OTHER_FIELDS_KEY = "_other_fields"

MAX_ID_BYTES = 512
MAX_TEXT_CHARACTERS = 10_000_000
ID_FIELDS = ("_id", "id")
BODY_FIELDS = ("text", "contents", "content", "body")

Record = Mapping[str, Any]
# A value's place in each list on the way to it.
Positions = tuple[int, ...]


class PlainRecords(Iterable[Record]):
    """A source of records that has unwrapped its search hits already."""


class TypedNumber(float):
    """A JSON number that stays as typed when it serves as an id, so that 1.10 is not 1.1."""

    def __init__(self, typed: str):
        self._typed = typed

    def __str__(self) -> str:
        return self._typed

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return TypedNumber, (self._typed,)


@dataclass(slots=True)
class Document:
    """A record split into its id, its fields and any ready vector. `record` is the original."""

    id: str
    fields: dict[str, Any]
    record: Record
    routing: str | None = None
    # As it came: `vectors.validate` has yet to see it.
    vector: Mapping[Any, Any] | None = None
    encoding: Any = field(default=None, repr=False)
    # The passages of a vector file, as they came.
    passages: Any = field(default=None, repr=False)


def to_document(record: Record, id_field: str | None = None) -> Document:
    """Split a record into a `Document`. The id is `id_field`, else `_id`, else `id`, else a hash of the content."""
    if not isinstance(record, Mapping):
        raise InputError(f"A record must be an object with named fields, not {type(record).__name__}.")
    if UNPARSED_KEY in record:
        raise InputError(record.get(ERROR_KEY) or "This line could not be parsed. Correct it.")
    fields = dict(record)
    for key in (ERROR_KEY, "_index"):
        fields.pop(key, None)
    encoding, routing = fields.pop(ENCODING_KEY, None), fields.pop("_routing", None)
    vector = fields.pop("vector") if isinstance(fields.get("vector"), Mapping) else None
    passages = None if encoding is None else fields.pop(PASSAGES_KEY, None)
    raw_id = fields.pop("_id", None)
    if id_field not in (None, *ID_FIELDS):
        if (raw_id := fields.get(id_field)) is None:
            raise InputError(f"The record has no {id_field!r} field. Add it, or choose another --id-field.")
    elif raw_id is None or id_field == "id":
        raw_id = fields.pop("id" if "id" in fields else spelling(ID_FIELDS, fields) or "id", None)
    if not fields and vector is None:
        raise InputError("The record has nothing but an id. Give it text or a vector.")
    identifier = (
        _content_id(fields or {str(key): weight for key, weight in (vector or {}).items()})
        if raw_id is None
        else checked_id(raw_id)
    )
    return Document(identifier, fields, record, None if routing is None else str(routing), vector, encoding, passages)


def unwrapped(record: Any) -> Any:
    """Turn a search hit into a plain record that keeps its `_id` and `_routing`. Leave anything else as it is."""
    if not isinstance(record, dict) or not isinstance(record.get("_source"), dict):
        return record
    return record["_source"] | {key: record[key] for key in ("_id", "_routing") if key in record}


def checked_id(value: Any) -> str:
    """An id as text. Raises unless the cluster would take it."""
    if isinstance(value, bool) or not isinstance(value, str | Number):
        raise InputError(f"An id must be a string or a number, not {value!r:.60}.")
    if isinstance(value, float) and not isinstance(value, TypedNumber) and abs(value) >= 2**53:
        raise InputError(f"The id {value!r} has lost digits as a floating-point number. Give it as a string.")
    identifier = str(int(value)) if isinstance(value, Integral) else str(value)
    if not 0 < len(identifier.encode(errors="replace")) <= MAX_ID_BYTES:
        raise InputError(f"An id must have 1 to {MAX_ID_BYTES} bytes. Shorten it, or choose another --id-field.")
    return identifier


def _content_id(content: Any) -> str:
    return hashlib.blake2b(to_json(content, sort=True), digest_size=16).hexdigest()


def text_of(source: Record, paths: Sequence[str]) -> str:
    """Join the text of the fields at `paths` with a space. A missing, null or blank field adds nothing."""
    return " ".join(text for _, _, text in texts_at(source, paths))


def texts_at(source: Record, paths: Sequence[str]) -> list[tuple[str, Positions, str]]:
    """Each value at these paths that is not blank, as text, with its path and its positions."""
    values = ((path, at, _as_text(value)) for path in paths for at, value in _located(source, path, ()))
    texts = [each for each in values if each[2] and not each[2].isspace()]
    if sum(len(text) + 1 for _, _, text in texts) - 1 > MAX_TEXT_CHARACTERS:
        raise InputError(f"The text has more than {MAX_TEXT_CHARACTERS:,} characters. Split the document.")
    return texts


def values_at(source: Any, path: str) -> Iterator[Any]:
    """Yield each value at a dotted path, found as the cluster does: through objects, lists and keys that have dots."""
    return (value for _, value in _located(source, path, ()))


def _located(value: Any, path: str, positions: Positions) -> Iterator[tuple[Positions, Any]]:
    if isinstance(value, dict | Mapping) and path:
        for key, child in value.items() if "." in path else [(path, value.get(path))]:
            if child is not None and (path == key or path.startswith(f"{key}.")):
                yield from _located(child, path[len(key) + 1 :], positions)
    elif not isinstance(value, str | dict | Mapping) and isinstance(value, Iterable):
        for position, item in enumerate(value):
            yield from _located(item, path, (*positions, position))
    elif not path:
        yield positions, value


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return str(value) if isinstance(value, Number) and not isinstance(value, bool) and value == value else ""


def field_names(records: Iterable[Any], prefix: str = "") -> set[str]:
    """Return the dotted path of every field in the records."""
    names = set()
    for record in records:
        for key, value in record.items() if isinstance(record, Mapping) else ():
            names.add(f"{prefix}{key}")
            if isinstance(value, dict | list) and key not in ("vector", ENCODING_KEY, PASSAGES_KEY):
                names |= field_names(value if isinstance(value, list) else [value], f"{prefix}{key}.")
    return names


def usual_text_fields(found: Collection[str]) -> list[str]:
    """Choose the default text fields from those `found`: the title, and the body under its usual names."""
    bodies = [spelt for name in BODY_FIELDS if (spelt := spelling([name], found))]
    if not bodies:
        raise InputError(f"Name the text with --text-field. {_listing(found)}")
    return [spelling(["title"], found) or "title", *bodies]


def spelling(names: Sequence[str], found: Collection[Any]) -> str | None:
    """Return the first of `names` that is among `found`, as it is written there. Case and padding are ignored."""
    plain = {str(key).strip().lower(): key for key in found}
    return next((name if name in found else plain[name] for name in names if name in plain), None)


def require_text_fields(wanted: Sequence[str], found: Collection[str]) -> None:
    """Raise an `InputError` that lists the fields `found`, unless they include all those `wanted`."""
    if missing := [name for name in wanted if name not in found]:
        raise InputError(
            f"There is no text field {', '.join(map(repr, missing))}. Correct --text-field. {_listing(found)}"
        )


def _listing(found: Collection[str]) -> str:
    names = sorted(name for name in found if not name.startswith("_"))
    return f"Fields found: {', '.join(names[:50]) or 'none'}."


def as_records(documents: Any) -> Iterator[Record]:
    """Yield records from an iterable of dicts or search hits, or from a DataFrame, whose missing values are dropped."""
    pandas = sys.modules.get("pandas")
    if isinstance(documents, Mapping | str):
        raise InputError("Expected a list of documents. Wrap a single document in a list.")
    if pandas is None or not isinstance(documents, pandas.DataFrame):
        yield from documents if isinstance(documents, PlainRecords) else map(unwrapped, documents)
        return
    frame = documents.reset_index() if documents.index.name else documents
    for start in range(0, len(frame), 1000):
        for row in frame.iloc[start : start + 1000].to_dict("records"):
            yield {str(key): value for key, value in row.items() if pandas.isna(value) is not True}


def _plain(value: Any) -> Any:
    if isinstance(value, TypedNumber):
        return msgspec.Raw(str(value))
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"{type(value).__name__} is not JSON")


_ENCODERS = {
    sort: msgspec.json.Encoder(enc_hook=_plain, decimal_format="number", order="sorted" if sort else None)
    for sort in (False, True)
}


def to_json(value: Any, sort: bool = False) -> bytes:
    """Encode a value as JSON, NumPy values and dates included. `sort` orders the keys."""
    try:
        return _ENCODERS[sort].encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"A value cannot be written as JSON ({error}). Convert it first.") from error
