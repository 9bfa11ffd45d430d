"""The names that go with a vector field's own."""

import re

from splade_os.errors import InputError

DEFAULT_FIELD = "splade"
# All-field queries pass over names that start with an underscore, so nothing of ours can match them.
LEXICAL_FIELD = "_bm25_text"


def stamp_name(field: str) -> str:
    """The field beside a vector that holds its hash and its top terms."""
    return f"_{field}"


def passages_name(field: str) -> str:
    """The `nested` field that holds a vector for each passage. `queries.passages_query` needs it not to be hidden."""
    return f"{field.removeprefix('_')}_passages"


def hidden_name(field: str) -> str:
    """The field's name on a server whose fieldless queries would match a vector. They pass over an underscore."""
    return f"_{field.removeprefix('_')}"


def terms_name(field: str) -> str:
    """The field under which Dashboards shows a vector's top terms."""
    return f"{field.removeprefix('_')}_terms"


def check_field_name(name: str) -> None:
    """Raise unless the name can be used for a vector field."""
    if not re.fullmatch(r"_?[A-Za-z][A-Za-z0-9_-]{0,99}", name):
        raise InputError(
            f"{name!r} cannot name a vector field. Start with a letter; then use letters, digits, _ and -."
        )
