"""Keeping only the documents that are relevant to a query.

An expanded query matches most of an index, each document a little. To judge a score without asking the cluster,
the query is scored against its own text, as if that were a document. A hit must reach a share of that score.
"""

import re

DEFAULT_CUTOFF = 0.2
# `frequent:1` takes more from a partial match than from the query's own text. This keeps about the same documents.
BAR_AFTER_PRUNING = 0.6

_MOST_CODES, _LONGEST_CODE = 4, 64
_PUNCTUATION_AROUND = "\"'()[],.;:!?"
# Letters with digits, or a number too long to be a year or a price.
_CODE = re.compile(r"(?=.{4})(?=.*\d)(?=.*[^\W\d]).*|(\d\W?){5,}")
_QUANTITY = re.compile(r"[\d.,]+-?[a-z]{1,4}", re.IGNORECASE)
_LONE_CODE = re.compile(r".*(\d|\w[-_/.#]\w).*|[A-Z]{3,}")


def codes_in(text: str) -> list[str]:
    """The words of a query that look like a SKU, a part number or an error code. The model may not know them."""
    words = [word.strip(_PUNCTUATION_AROUND) for word in text.split()]
    if len(words) == 1:
        found = [word for word in words if _LONE_CODE.fullmatch(word[:_LONGEST_CODE])]
    else:
        found = [word for word in words if _CODE.fullmatch(word[:_LONGEST_CODE]) and not _QUANTITY.fullmatch(word)]
    return [word for word in dict.fromkeys(found) if len(word) <= _LONGEST_CODE][:_MOST_CODES]
