"""Printing. Users' text is shown as text: never as markup or terminal escapes."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with its control characters written as escapes."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    """Print a result, to standard output."""
    click.echo(printable(text))


def note(text: str) -> None:
    """Log progress or a warning, to standard error."""
    level = logging.WARNING if text.startswith("Warning: ") else logging.INFO
    logging.getLogger(__name__).log(level, "%s", text.removeprefix("Warning: "))


def print_json(value: Any) -> None:
    """Print a value as indented JSON."""
    click.echo(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    """Print rows under a header, with numbers aligned to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [list(row) for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, name in enumerate(header):
        is_number = any(isinstance(row[column], int | float) for row in cells)
        table.add_column(Text(printable(name)), justify="right" if is_number else "left", overflow="fold")
    for row in cells:
        table.add_row(*(Text(printable(_formatted(cell))) for cell in row))
    if title:
        click.secho(printable(title), bold=True)
    Console(width=None if sys.stdout.isatty() else 160).print(table)


def _formatted(cell: Any) -> str:
    if isinstance(cell, float):
        return "" if cell != cell else f"{cell:,.3f}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)


def excerpt(text: str, length: int = 100) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length else f"{line[: length - 1]}…"


def bar(share: float) -> str:
    """A bar whose length shows a share from 0 to 1."""
    return "█" * max(1, round(12 * share))


def origin(term: Any) -> str:
    """Whether a term is in its text, or else which words it came from."""
    return "literal" if term.literal else f"from {excerpt(', '.join(term.sources[:3]), 40) or 'the whole text'}"


def save_page(file: Path | None, title: str, template: str, subject: Any) -> None:
    """Write an HTML page about `subject`, if a file was named."""
    if file:
        from splade_os.formats.files import create
        from splade_os.pages import page

        with create(file) as output:
            output.write(page(title, template, subject))
        note(f"Wrote {file}.")
