"""What each kind of file is expected to hold, and what the user has said about how it is written."""

import codecs
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from splade_os.errors import InputError
from splade_os.formats.documents import BODY_FIELDS, ID_FIELDS
from splade_os.formats.grades import is_grade
from splade_os.formats.readers.rows import ANY_SPACE, filled

_DELIMITERS = "\t,;|"


def _never(_: list[str]) -> bool:
    return False


def _starts_with_id(cells: list[str], _: str) -> bool:
    return filled(cells) > 1 and len(cells[0].split()) == 1


def _is_query(cells: list[str], delimiter: str) -> bool:
    return _starts_with_id(cells, delimiter) or (delimiter == "\t" and len(cells) == 1)


def _is_judgment(cells: list[str], _: str) -> bool:
    return len(cells) > 2 and is_grade(cells[-1])


def _heads_judgments(cells: list[str]) -> bool:
    return not is_grade(cells[-1]) and not re.search(r"\d", "".join(cells))


def _is_triple(cells: list[str], delimiter: str) -> bool:
    return delimiter == "\t" or _starts_with_id(cells, delimiter)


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
        fits: Whether a row's cells, split at a delimiter, look like a record of a table with no header.
        is_heading: Whether a first row with unknown names is a header all the same.
        may_end_empty: The last cell of a row may be empty.
        line_is_id: In a table of nothing but texts, a record's id is its line number.
    """

    usual_file: str
    aliases: dict[str, tuple[str, ...]]
    headerless: dict[int, tuple[str, ...]]
    fits: Callable[[list[str], str], bool]
    is_heading: Callable[[list[str]], bool] = _never
    is_free_form: bool = False
    delimiters: str = _DELIMITERS
    fewest_known_names: int = 1
    may_end_empty: bool = False
    line_is_id: bool = False

    def fields_of(self, names: tuple[str, ...], others: Collection[str] = ()) -> dict[str, str]:
        """The field that each known header means. `others` are more fields, which match in any letter case."""
        spellings = {field.lower(): field for field in (*(self.aliases if self.is_free_form else ()), *others)}
        fields = {name: name for name in names if name in others or (self.is_free_form and name in self.aliases)}
        for name in names:
            if (field := spellings.get(name.lower())) and field not in fields.values():
                fields.setdefault(name, field)
        for field, aliases in () if self.is_free_form else self.aliases.items():
            if best := field if field in names else _first_match(aliases, names):
                fields.setdefault(best, field)
        return fields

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
    _starts_with_id,
    is_free_form=True,
)
QUERIES = RecordSchema(
    "queries.jsonl",
    {"id": ("id", "qid", "queryid"), "text": ("text", "query", "question", "querytext", "contents", "title")},
    {2: ("id", "text"), 1: ("text",)},
    _is_query,
    line_is_id=True,
)
QRELS = RecordSchema(
    "qrels.tsv",
    {
        "query_id": ("queryid", "qid", "topic(id)?"),
        "query": ("querytext", "query", "question"),
        "document": ("(corpus|doc|document|product|passage|item)(id|no)", "pid", "doc|document|corpus"),
        "grade": ("grade", "rating", "rel(evan(ce|cy|t))?(score|grade|label|level)?", "(esci)?label", "score"),
    },
    {3: ("query", "document", "grade"), 4: ("query_id", "round", "document", "grade")},
    _is_judgment,
    _heads_judgments,
    delimiters=_DELIMITERS + ANY_SPACE,
    fewest_known_names=3,
    may_end_empty=True,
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
    _is_triple,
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
