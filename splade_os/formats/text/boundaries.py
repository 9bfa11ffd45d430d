"""Cutting a text into passages: at headings, else at paragraphs, lines, sentences or words.

Among boundaries of one kind, a hash of the words after each decides which is cut first. Filling passages from the
start would instead move every later cut when a paragraph grows, and all of them would have to be encoded again.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import pairwise
from zlib import crc32

# Stored passages depend on these. A change to them needs a new format number.
_BOUNDARIES = [
    re.compile(r"\n(?=#{1,6} |[^\n]{1,200}\n(?:={3}|-{3}))|\n(?:[ \t\r]{0,80}\n){2,}|\f"),
    re.compile(r"\n[ \t\r]{0,80}\n"),
    re.compile(r"(?:[.!?][\"'\u201d\u2019)\]]?[ \t\r]{0,80}\n|[\u3002\uff01\uff1f]\r?\n)"),
    re.compile(r"[.!?][\"'\u201d\u2019)\]]?\s+(?![a-z\s])|[\u3002\uff01\uff1f\u0964]"),
    re.compile(r"\n"),
    re.compile(r"\s+"),
]
_ENDS_WITH_HEADING = re.compile(r"(?:^|\n)(?:#{1,6} [^\n]*|={3,}|-{3,})\s*\Z")
_LONGEST_HEADING, _HASHED_CHARACTERS = 200, 32
_NOT_SPACE = re.compile(r"\S")


def passage_ranges(text: str, shortest: int, longest: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each passage. Together they hold every character but the space between them.

    Args:
        text: Plain text or Markdown.
        shortest: No cut leaves a passage with fewer characters.
        longest: No passage has more.
    """
    for start, end in _cut(text, 0, len(text), 0, shortest, longest):
        if first := _NOT_SPACE.search(text, start, end):
            yield first.start(), start + len(text[start:end].rstrip())


def _cut(text: str, start: int, end: int, level: int, shortest: int, longest: int) -> Iterator[tuple[int, int]]:
    if end - start <= longest:
        yield start, end
        return
    if level == len(_BOUNDARIES):
        count = -((start - end) // longest)
        yield from pairwise(start + (end - start) * part // count for part in range(count + 1))
        return
    cuts, found = [start, end], (match.end() for match in _BOUNDARIES[level].finditer(text, start, end - 1))
    for at in sorted(found, key=lambda at: crc32(text[at : at + _HASHED_CHARACTERS].encode(errors="replace"))):
        place = bisect(cuts, at)
        before, after = at - cuts[place - 1], cuts[place] - at
        if before + after > longest and min(before, after) >= shortest and not _follows_heading(text, at):
            cuts.insert(place, at)
    for piece in pairwise(cuts):
        yield from _cut(text, *piece, level + 1, shortest, longest)


def _follows_heading(text: str, at: int) -> bool:
    return bool(_ENDS_WITH_HEADING.search(text, max(0, at - _LONGEST_HEADING), at))
