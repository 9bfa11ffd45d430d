"""The text that a reader of an HTML page sees, and where each piece of it stands in the page."""

import html
import re
from bisect import bisect_right
from html.parser import HTMLParser

SECTION_BREAK = "\n\n\n"

_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCKS = """address article aside blockquote body details div dl fieldset figure footer form head header hr main nav
ol p pre section table title ul"""
_BREAKS = {
    **dict.fromkeys(["td", "th", "option", "button", "label", "img"], " "),
    **dict.fromkeys(["br", "caption", "dd", "dt", "figcaption", "li", "summary", "tr"], "\n"),
    **dict.fromkeys(_BLOCKS.split(), "\n\n"),
    **dict.fromkeys(_HEADINGS, SECTION_BREAK),
}
_NEVER_SHOWN = {"script", "style", "template", "noscript", "iframe"}
# Only an element that must be closed can hide its content here. An open one would hide the rest of the page.
_MAY_BE_HIDDEN = {"a", "aside", "div", "footer", "form", "header", "nav", "section", "span", "table", "ul"}
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_ENTITY = r"&(?:[a-z][a-z\d]{1,30}|#\d{1,7}|#x[\da-f]{1,6});"
_REWRITTEN = re.compile(rf"(\s{{2,}}|{_ENTITY})", re.IGNORECASE)
# None of these occurs in prose with a `<` in it, such as "if a<b and c>d" or "List<String>".
_SURE_TAG = re.compile(
    r"</[a-z][\w:-]{0,30}>|<(?:p|li|br|hr) ?/?>|<[a-z]\w{0,30}\s+[\w-]{1,30}=[\"']|<!doctype", re.IGNORECASE
)
_SURE_ENTITY = re.compile(_ENTITY, re.IGNORECASE)
_CHARACTERS_A_TAG = 400
_CODE_SAMPLE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_SAMPLED_CHARACTERS = 20_000


def is_plainly_markup(text: str) -> bool:
    """Whether the text is HTML, and not prose or Markdown that quotes a tag."""
    start = _CODE_SAMPLE.sub("", text[:_SAMPLED_CHARACTERS]).lstrip()
    tags = len(_SURE_TAG.findall(start))
    if start.partition("<")[2].startswith("/"):
        # No page begins by closing an element.
        return False
    return tags > 0 and (start.startswith("<") or tags >= max(2, len(start) // _CHARACTERS_A_TAG))


class VisibleText:
    """What a reader sees of a value.

    Args:
        value: A field's value. Without a tag or an entity, it is plain text and stays as it is.
        is_html: Whether the field may hold HTML.

    Attributes:
        text: The visible text. Blocks end with a blank line, and a heading starts with `SECTION_BREAK`.
    """

    def __init__(self, value: str, is_html: bool = True):
        self.text, self._page = value, None
        if is_html and (_SURE_TAG.search(value) or ("<" not in value and _SURE_ENTITY.search(value))):
            self._page = _Page(value)
            self.text = "".join(self._page.pieces)

    def source_range(self, start: int, end: int) -> tuple[int, int]:
        """Where `text[start:end]` stands in the value."""
        if self._page is None:
            return start, end
        return self._page.source_of(start)[0], self._page.source_of(end - 1)[1]


class _Page(HTMLParser):
    def __init__(self, source: str):
        super().__init__()
        self.pieces: list[str] = []
        self._source = source
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source))]
        # For each piece: where it starts in the visible text, and its range in the source.
        self._starts: list[int] = []
        self._ranges: list[tuple[int, int]] = []
        self._length = self._hidden_depth = self._pre_depth = 0
        self._hidden_tag = self._break = ""
        self._follows_heading = False
        # The last tag flushes the text before it. `close` would take quadratic time over an unfinished tag.
        self.feed(f"{source}<br>")

    def source_of(self, position: int) -> tuple[int, int]:
        number = bisect_right(self._starts, position) - 1
        start, end = self._ranges[number]
        if end - start != len(self.pieces[number]):
            return start, end
        start += position - self._starts[number]
        return start, start + 1

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._hidden_depth:
            self._hidden_depth += tag == self._hidden_tag
        elif tag in _NEVER_SHOWN or (tag in _MAY_BE_HIDDEN and _is_hidden(dict(attrs))):
            self._hidden_tag, self._hidden_depth = tag, 1
        else:
            self._pre_depth += tag == "pre"
            self._follows_heading &= tag not in _HEADINGS
            self._break = max(self._break, _BREAKS.get(tag, ""), key=_strength)

    def handle_endtag(self, tag: str) -> None:
        if self._hidden_depth:
            self._hidden_depth -= tag == self._hidden_tag
        elif tag in _HEADINGS:
            self._follows_heading = True
        else:
            self._pre_depth -= tag == "pre" and self._pre_depth > 0
            self._break = max(self._break, _BREAKS.get(tag, ""), key=_strength)

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        """A browser takes `<![...` for a comment. Some releases of the parser raise on it."""
        return self.parse_bogus_comment(i)

    def handle_data(self, data: str) -> None:
        if self._hidden_depth:
            return
        if data.isspace():
            self._break = self._break or ("\n" if self._pre_depth and "\n" in data else " ")
            return
        line, column = self.getpos()
        at = self._line_starts[line - 1] + column
        # The parser has replaced the entities, so the text is taken from the source: it runs to the next tag.
        end = at + 1 if data == "<" and self._source[at] == "<" else self._source.find("<", at + 1)
        written = self._source[at : end if end > 0 else None]
        # A heading stays with the text under it.
        separator = "\n" if self._follows_heading else self._break
        if separator and self.pieces:
            self._add(separator, at, at)
        self._break, self._follows_heading = "", False
        for part in _REWRITTEN.split(written):
            shown = part if self._pre_depth else " " if part.isspace() else part.replace("\n", " ")
            self._add(html.unescape(shown), at, at := at + len(part))

    def _add(self, piece: str, start: int, end: int) -> None:
        if piece:
            self.pieces.append(piece)
            self._starts.append(self._length)
            self._ranges.append((start, end))
            self._length += len(piece)


def _strength(separator: str) -> tuple[int, int]:
    return separator.count("\n"), len(separator)


def _is_hidden(attributes: dict[str, str | None]) -> bool:
    is_marked = attributes.get("hidden", "until-found") != "until-found"
    return is_marked or bool(_HIDING_STYLE.search(attributes.get("style") or ""))
