"""Asking the cluster for a hit's best passages, and reading them out of its source."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from splade_os.cluster.responses import StoredDocument
from splade_os.formats.documents import Positions, texts_at
from splade_os.formats.text.fields import text_values
from splade_os.formats.text.markup import VisibleText
from splade_os.formats.text.passages import main_field
from splade_os.index.mapping.schema import PASSAGE_PLACE
from splade_os.index.mapping.vector_field import VectorField, positions_from
from splade_os.index.queries import MAX_CLAUSES, Clause, kept_terms, sparse_query, within
from splade_os.vectors import Vector

INNER_HITS_NAME = "splade_passages"


@dataclass(frozen=True, slots=True)
class Passage:
    """A part of a hit's text.

    Attributes:
        text: The passage as it stands in the document: `source_text[start:end]`.
        field: The dotted path of the text field that holds it.
        start: Where it starts in that field's value, in characters.
        end: Where it ends.
        score: Its SPLADE score. A document's SPLADE score is that of its best passage.
        positions: If the field lies in lists, the value's place in each of them.
        is_html: Whether the field is read as HTML.
    """

    text: str
    field: str
    start: int
    end: int
    score: float
    positions: Positions = ()
    is_html: bool = False

    @property
    def chunk(self) -> int | None:
        """Which item of the document's list of chunks it is in, from 0. None if the field is in no list."""
        return self.positions[0] if self.positions else None

    @property
    def visible_text(self) -> str:
        """`text` without any markup, for a reader or a language model."""
        return VisibleText(self.text, self.is_html).text

    @property
    def place(self) -> str:
        """Where it stands, as in `chunks.text[2][0:540]`."""
        return f"{self.field}{''.join(f'[{at}]' for at in self.positions)}[{self.start}:{self.end}]"

    def to_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""
        result = {name: getattr(self, name) for name in ("text", "field", "start", "end", "score")}
        result |= {"chunk": self.chunk, "positions": list(self.positions)} if self.positions else {}
        return result | ({"visible_text": self.visible_text} if self.is_html else {})


def passages_clause(field: VectorField, vector: Vector, count: int) -> Clause:
    """A clause whose inner hits are each document's `count` best passages. It goes where it changes no score."""
    scoring = sparse_query(kept_terms(vector, MAX_CLAUSES // 2), field.scored_name)
    # A hit that BM25 alone found still gets a passage.
    clause = within(field.nested_path, {"bool": {"filter": {"match_all": {}}, "should": scoring}})
    places = [f"{field.nested_path}.{name}" for name in PASSAGE_PLACE]
    clause["nested"]["inner_hits"] = {
        "name": INNER_HITS_NAME,
        "size": count,
        "_source": False,
        "docvalue_fields": places,
    }
    return clause


def passages_in(field: VectorField, document: StoredDocument, score: float) -> list[Passage]:
    """A hit's passages, best first. Where it has none stored, its main text is one passage with the hit's `score`."""
    record = field.text_holders(document.source)
    if found := list(_stored(field, document, record)):
        return [found[0], *(passage for passage in found[1:] if passage.score > 0)]
    if not (values := text_values(record, field.text_fields, field.html)):
        return []
    main = main_field(values)
    longest = max((value for value in values if value.field == main), key=lambda value: len(value.written))
    return [Passage(longest.written, main, 0, len(longest.written), score, longest.positions, main in field.html)]


def _stored(field: VectorField, document: StoredDocument, record: dict[str, Any]) -> Iterator[Passage]:
    if not (found := document.inner_hits.get(INNER_HITS_NAME)):
        return
    texts = {(path, positions): text for path, positions, text in texts_at(record, field.text_fields)}
    for inner in found.docs:
        place = {name.rpartition(".")[2]: values[0] for name, values in inner.fields.items()}
        path, start, positions = place["field"], place["start"], positions_from(place.get("positions", ""))
        # The owner may have shortened the text since its passages were cut.
        if text := texts.get((path, positions), "")[start : place["end"]]:
            yield Passage(text, path, start, start + len(text), inner.score or 0.0, positions, path in field.html)
