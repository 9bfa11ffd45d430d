"""Records from TREC's collections and topics, in SGML or XML."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser

from splade_os.formats.readers.text import MAX_RECORD_CHARACTERS, TOO_LONG, NumberedRecord, TextFile, is_decoded
from splade_os.formats.text.markup import VisibleText

# The first such element, after nothing but other tags and a title.
_OPENS = r"\A(?:[^<]{{0,300}}\n)?(?:\s*<[^<>]*>)*?\s*<({})(?:\s[^<>]*)?>"
COLLECTION = re.compile(_OPENS.format("doc") + r"(?=[\s\S]{0,2000}?<docno>)", re.IGNORECASE)
TOPICS = re.compile(_OPENS.format("top|topic"), re.IGNORECASE)

_TITLES, _BODIES, _NO_TEXT = (
    "headline|title|hl|ti|head",
    "text|lp|leadpara|summary|abstract",
    "docno|docid|dochdr|docoldno",
)
_TOPIC_IDS, _TOPIC_TEXTS = (
    ("number", "num", "id", "identifier"),
    ("query", "title", "summary", "description", "desc", ""),
)
_TOPIC_LABEL = re.compile(r"\A(Number|Topic|Description):", re.IGNORECASE)


def trec_documents(text: TextFile) -> Iterator[NumberedRecord]:
    """Yield each `<DOC>` as a record with an `id`, any `title`, and its `text` without tags."""
    for number, content in _elements(text, "doc"):
        if content is None:
            yield text.broken(number, f"this <DOC> is not closed, or {TOO_LONG}")
        elif not (ids := _contents("docno", content)) or not is_decoded(content):
            yield text.broken(number, "this <DOC> has no <DOCNO>. Add one.", content)
        else:
            # A web page stands in its <DOC> as it is, and may have tags of any name.
            bodies = [] if re.search("<dochdr>|<html", content, re.IGNORECASE) else _contents(_BODIES, content)
            rest = bodies or [_element(f"{_NO_TEXT}|{_TITLES}").sub("", content)]
            fields = {"title": _plain(_contents(_TITLES, content)), "text": _plain(rest)}
            yield number, {"id": ids[0].strip()} | {name: value for name, value in fields.items() if value}


def trec_topics(text: TextFile) -> Iterator[NumberedRecord]:
    """Yield each topic as a record with an `id`, and its query or title as the `text`."""
    for number, content in _elements(text, "top|topic"):
        parts = _Topic(content or "").parts
        key, query = (next(filter(None, map(parts.get, names)), "") for names in (_TOPIC_IDS, _TOPIC_TEXTS))
        if key and query and is_decoded(content or ""):
            # Judgments write topic 001, and the Microblog track's MB001, as 1.
            yield number, {"id": re.sub(r"\A(MB)?0*(?=\d+\Z)", "", key), "text": query}
        else:
            yield text.broken(number, "a topic needs a number, a title or query, and a closing tag.", content or "")


def _elements(text: TextFile, names: str) -> Iterator[tuple[int, str | None]]:
    """Each element of these names, with its first line's number. None for one that is left open or too long."""
    boundary = re.compile(rf"(</?(?:{names})(?:\s[^<>]*)?>)", re.IGNORECASE)
    start, length, pieces = 0, 0, list[str]()
    for number, line in text.lines():
        length += MAX_RECORD_CHARACTERS if line is None else 0
        for at, piece in enumerate(boundary.split(line) if line and "<" in line else [line or ""]):
            is_closing = at % 2 and piece.startswith("</")
            if at % 2 and not is_closing:
                if start:
                    yield start, None
                start, length, pieces = number, 0, []
            if start and (length := length + len(piece)) < MAX_RECORD_CHARACTERS:
                pieces.append(piece)
            if start and is_closing:
                yield start, "".join(pieces) if length < MAX_RECORD_CHARACTERS else None
                start = 0
        if line is None and not start:
            yield number, None
    if start:
        yield start, None


def _element(names: str) -> re.Pattern[str]:
    # An element that is left open runs to the end, which keeps the search linear.
    return re.compile(rf"<({names})(?:\s[^<>]*)?>(.*?)(?:</\1>|\Z)", re.IGNORECASE | re.DOTALL)


def _contents(names: str, content: str) -> list[str]:
    return [match[2] for match in _element(names).finditer(content)]


def _plain(parts: list[str]) -> str:
    """A blank line in a part ends a paragraph, as a tag would."""
    marked_up = (re.sub(r"<!\[CDATA\[|\]\]>", "", re.sub(r"\n[ \t]*\n", "<p>", part)) for part in parts)
    return VisibleText("".join(f"<p>{part}</p>" for part in marked_up)).text.strip()


class _Topic(HTMLParser):
    """A part of a topic runs to the next tag, as SGML closes none of them."""

    CDATA_CONTENT_ELEMENTS = RCDATA_CONTENT_ELEMENTS = ()  # type: ignore[misc]

    def __init__(self, content: str):
        super().__init__()
        self._texts: dict[str, str] = {}
        self._name: str | None = None
        self.feed(re.sub(r"<!\[CDATA\[|\]\]>|<(?=!\[)", "", content))
        self.parts = {name: _TOPIC_LABEL.sub("", " ".join(each.split())).strip() for name, each in self._texts.items()}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        # CLEF puts the language first, as in <EN-title>.
        name = "" if tag in ("top", "topic") else tag.rpartition("-")[2]
        if not name:
            self._texts |= {key: value or "" for key, value in attrs if key in _TOPIC_IDS}
        self._name = None if name in self._texts else name

    def handle_endtag(self, tag: str) -> None:
        self._name = None

    def handle_data(self, data: str) -> None:
        if self._name is not None:
            self._texts[self._name] = self._texts.get(self._name, "") + data
