"""Relevance grades, as numbers or as words."""

import re
from collections.abc import Collection

_NUMBER = re.compile(r"[-+]?(\d{1,9}([.,]\d*)?|[.,]\d+)(e-\d{1,3}|e\+?0?\d)?")
_UNRATED = ("", "null", "none", "nan")
_WANDS = {"exact": 2, "partial": 1, "irrelevant": 0}
_ESCI = {"exact": 3, "substitute": 2, "complement": 1, "irrelevant": 0}
_ESCI |= {word[0]: grade for word, grade in _ESCI.items()}

# A word stays as it is until the whole file has shown which scale it is from.
Grade = float | str


def parse_grade(cell: object) -> Grade | None:
    """A number, or a label in lower case. None for an unrated row; `ValueError` for anything else."""
    text = str(cell).strip().lower()
    if text in _UNRATED:
        return None
    if _NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else number
    if text in _WANDS or text in _ESCI:
        return text
    raise ValueError(text)


def is_grade(cell: str) -> bool:
    """Whether `parse_grade` takes it."""
    try:
        parse_grade(cell)
    except ValueError:
        return False
    return True


def label_scale(labels: Collection[str]) -> dict[str, int] | None:
    """The grade of each label: on WANDS's scale if it has them all, else on ESCI's. None if neither has."""
    return next((scale for scale in (_WANDS, _ESCI) if scale.keys() >= set(labels)), None)
