"""What a file is expected to hold, and what the user has said about how it is written."""

import codecs
import re
from collections.abc import Collection
from dataclasses import dataclass

from splade_os.errors import InputError
from splade_os.formats.documents import BODY_FIELDS


@dataclass(frozen=True)
class RecordSchema:
    # The file that a folder stands for, if it has one.
    usual_file: str
    # Each field, and a pattern for the headers that mean it.
    headers: dict[str, str]
    # The fields of a table with no header, by its width.
    headerless: dict[int, tuple[str, ...]]

    def field_for(self, header: str) -> str | None:
        plain = header.lower() if self == DOCUMENTS else re.sub(r"[\W_]", "", header.lower())
        return next((name for name, pattern in self.headers.items() if re.fullmatch(pattern, plain)), None)


DOCUMENTS = RecordSchema(
    "corpus.jsonl",
    {name: name for name in ("_id", "id", "title", "vector", *BODY_FIELDS)},
    {2: ("id", "text"), 4: ("id", "url", "title", "text")},
)
QUERIES = RecordSchema(
    "queries.jsonl",
    {"id": "id|qid|queryid", "text": "text|query|question|querytext"},
    {2: ("id", "text"), 1: ("text",)},
)
QRELS = RecordSchema(
    "qrels.tsv",
    {"query": "qid|query(id)?|topic", "document": "(corpus|doc|document)(id|no)?", "grade": "score|rel.*|grade|label"},
    {3: ("query", "document", "grade"), 4: ("query", "round", "document", "grade")},
)
TRIPLES = RecordSchema(
    "triples.jsonl",
    {"query": "query|anchor|question", "positive": "pos(itive)?", "negative": "neg(ative)?", "margin": "margin"},
    {3: ("query", "positive", "negative")},
)


@dataclass(frozen=True)
class Layout:
    encoding: str = "utf-8"
    delimiter: str | None = None
    # The names of a table's columns, joined with commas, where it has no header.
    columns: str | None = None
    id_field: str | None = None
    # Fields in use. A header takes their spelling, whatever its own case.
    known_fields: Collection[str] = ()

    def __post_init__(self) -> None:
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Try cp1252, utf-16 or latin-1.") from None
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"The delimiter must be one character, or the word tab, not {self.delimiter!r}.")
