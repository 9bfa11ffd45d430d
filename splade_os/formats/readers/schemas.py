"""What each kind of file is expected to hold, and what the user has said about how it is written."""

import codecs
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from splade_os.errors import InputError
from splade_os.formats.documents import BODY_FIELDS, ID_FIELDS
from splade_os.formats.readers.rows import ANY_SPACE

_DELIMITERS = "\t,;|"


@dataclass(frozen=True)
class RecordSchema:
    """The fields of one kind of record, and the rules for recognising them in a file.

    Attributes:
        usual_file: The file that a folder stands for, if the folder has it.
        aliases: For each field, the names that mean it, as lower-case patterns. The best name comes first.
        headerless: The fields of a table with no header, by its number of columns.
        is_free_form: Records may have any other fields, and a plain text file is one record.
        delimiters: The delimiters to try.
        fewest_known_names: A row with fewer known names is not a header.
        starts_with_text: The first column of a table with no header is text, not an id.
        rows_have_digits: A first row with no digit is a header, even if its names are unknown.
        line_is_id: In a table with no id column, a record's id is its line number.
    """

    usual_file: str
    aliases: dict[str, tuple[str, ...]]
    headerless: dict[int, tuple[str, ...]]
    is_free_form: bool = False
    delimiters: str = _DELIMITERS
    fewest_known_names: int = 1
    starts_with_text: bool = False
    rows_have_digits: bool = False
    line_is_id: bool = False

    def field_for(self, name: str) -> str | None:
        """Return the field that a header or a JSON key means, or None if the name is unknown."""
        # In free-form records, `id` and `_id` are two fields.
        plain = name.lower() if self.is_free_form else _letters_of(name)
        return next((field for field, names in self.aliases.items() if re.fullmatch("|".join(names), plain)), None)

    def value(self, record: Mapping[str, Any], field: str, default: Any = None) -> Any:
        """Return the value of `field`, under whichever of its aliases the record uses."""
        key = field if field in record else _first_match(self.aliases[field], tuple(record))
        return default if key is None else record[key]


def _letters_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


# Cached, as the records of a file nearly always have the same keys.
@lru_cache(maxsize=256)
def _first_match(aliases: tuple[str, ...], keys: tuple[str, ...]) -> str | None:
    return next((key for alias in aliases for key in keys if re.fullmatch(alias, _letters_of(key))), None)


DOCUMENTS = RecordSchema(
    "corpus.jsonl",
    {name: (name,) for name in (*ID_FIELDS, "title", "vector", *BODY_FIELDS)},
    {2: ("id", "text"), 4: ("id", "url", "title", "text")},
    is_free_form=True,
)
QUERIES = RecordSchema(
    "queries.jsonl",
    {"id": ("id", "qid", "queryid"), "text": ("text", "query", "question", "querytext")},
    {2: ("id", "text"), 1: ("text",)},
    line_is_id=True,
)
QRELS = RecordSchema(
    "qrels.tsv",
    {
        "query": ("qid", "query(id)?", "topic"),
        "document": ("(corpus|doc|document)(id|no)?",),
        "grade": ("grade", "score", "rel.*", "label"),
    },
    {3: ("query", "document", "grade"), 4: ("query", "round", "document", "grade")},
    delimiters=_DELIMITERS + ANY_SPACE,
    fewest_known_names=3,
    rows_have_digits=True,
)
TRIPLES = RecordSchema(
    "triples.jsonl",
    {
        "query": ("query", "anchor", "question"),
        "positive": ("positive", "pos"),
        "negative": ("negative", "neg"),
        "margin": ("margin",),
    },
    {3: ("query", "positive", "negative")},
    starts_with_text=True,
)


@dataclass(frozen=True)
class ReadOptions:
    """The options of a `RecordReader`, checked. Its docstring explains each."""

    encoding: str
    delimiter: str | None
    columns: str | None
    id_field: str | None
    known_fields: Collection[str]

    def __post_init__(self) -> None:
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Try cp1252, utf-16 or latin-1.") from None
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"The delimiter must be one character, or the word tab, not {self.delimiter!r}.")
