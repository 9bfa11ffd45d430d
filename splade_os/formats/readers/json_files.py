"""Records from JSON Lines, from a JSON array, and from saved search responses or bulk requests."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec

from splade_os.errors import InputError
from splade_os.formats.documents import TypedNumber
from splade_os.formats.readers.bulk import without_bulk_actions
from splade_os.formats.readers.text import MAX_RECORD_CHARACTERS, TOO_LONG, NumberedRecord, TextFile, is_decoded

MAX_DEPTH = 100
_TOO_DEEP = f"the record is nested more than {MAX_DEPTH} levels deep. Flatten it."
_SPANS_LINES = re.compile(r"\s*(\[\s*([{\]]|$)|\{[ \t]*\n)")
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_BLOCK_CHARACTERS = 2**20

_decode = msgspec.json.Decoder(dict).decode
_decode_start = json.JSONDecoder().raw_decode
_decode_as_typed = json.JSONDecoder(parse_float=TypedNumber).decode


def json_records(text: TextFile, id_fields: Collection[str]) -> Iterator[NumberedRecord]:
    """Yield the records of a JSON file. A decimal number in one of `id_fields` stays as typed."""

    def records(number: int, value: Any, content: str) -> Iterator[NumberedRecord]:
        if not isinstance(value, dict):
            yield text.broken(number, "not a JSON object. Each record must be one.", content)
        elif content.count("{") + content.count("[") > MAX_DEPTH and _is_too_deep(value):
            yield text.broken(number, _TOO_DEEP, content)
        elif isinstance(hits := value.get("hits"), dict) and isinstance(hits.get("hits"), list):
            yield from ((number, hit) for hit in hits["hits"])
        elif len(value) == 1 and _has_decimal_id(*value.values()):
            yield number, _decode_as_typed(content)
        else:
            for key in id_fields:
                if type(value.get(key)) is float:
                    value[key] = _decode_as_typed(content)[key]
            yield number, value

    return without_bulk_actions(text, (_values if _SPANS_LINES.match(text.head) else _lines)(text, records))


def _has_decimal_id(action: Any) -> bool:
    return isinstance(action, dict) and type(action.get("_id")) is float


_Records = Callable[[int, Any, str], Iterator[NumberedRecord]]


def _lines(text: TextFile, records: _Records) -> Iterator[NumberedRecord]:
    for number, line in text.lines():
        if line is None:
            yield text.broken(number, TOO_LONG)
        elif not line.isspace():
            try:
                # Files that were joined may each have brought a byte-order mark.
                value = _decode(line.removeprefix("\ufeff"))
            except RecursionError:
                yield text.broken(number, _TOO_DEEP, line)
            except ValueError as error:
                yield text.broken(number, f"not a JSON object ({error}). Each line must be one.", line)
            else:
                yield from records(number, value, line)


def _values(text: TextFile, records: _Records) -> Iterator[NumberedRecord]:
    """An array's items, or objects one after another. Nothing tells where a broken one ends, so it stops the file."""
    buffer, at, number, in_array = text.head, 0, 1, False
    while True:
        start = _BETWEEN_VALUES.match(buffer, at).end()  # type: ignore[union-attr]
        number, at = number + buffer.count("\n", at, start), start
        if buffer.startswith("]" if in_array else "[", at):
            in_array, at = not in_array, at + 1
            continue
        try:
            value, end = _decode_start(buffer, at)
        except RecursionError:
            raise InputError(f"{text.path}, line {number}: {_TOO_DEEP}") from None
        except ValueError as error:
            held = len(buffer) - at
            is_cut = held < _BLOCK_CHARACTERS or "Unterminated" in str(error) or len(buffer) - _position(error) < 16
            more = text.file.read(min(max(_BLOCK_CHARACTERS, held), MAX_RECORD_CHARACTERS - held)) if is_cut else ""
            if more:
                buffer, at = buffer[at:] + more, 0
                continue
            if not held and not in_array:
                return
            reason = f"the JSON is broken or cut short ({getattr(error, 'msg', error)}). Correct it."
            line = number + buffer.count("\n", at, _position(error))
            raise InputError(
                f"{text.path}, line {line}: {TOO_LONG if held >= MAX_RECORD_CHARACTERS else reason}"
            ) from None
        content = buffer[at:end]
        yield from records(number, value, content) if is_decoded(content) else [text.broken(number, "", content)]
        number, at = number + content.count("\n"), end


def _position(error: ValueError) -> int:
    return getattr(error, "pos", 0)


def _is_too_deep(record: dict[str, Any]) -> bool:
    level: list[Any] = [record]
    for _ in range(MAX_DEPTH):
        children = (child for each in level for child in (each.values() if isinstance(each, dict) else each))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return False
    return True
