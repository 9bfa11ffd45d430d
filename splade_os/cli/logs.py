"""The log on standard error: plain in a terminal, with times and levels off one, or as JSON."""

import json
import logging
import os
import re
import sys
from datetime import UTC, datetime
from typing import Literal

import click

from splade_os.cli.terminal import printable

Style = Literal["plain", "stamped", "json"]

# The cluster's reason for refusing a document often quotes the value at fault.
_REFUSAL = re.compile(r"(refused the request \(\w+)(?:: (failed to parse field \[[^\]]{1,200}\]))?.*", re.DOTALL)
_QUOTED_VALUE = re.compile(r"(Preview of field's value|For input string): (.*(?=\)\.)|.*)", re.DOTALL)


class _Lines(logging.Handler):
    def __init__(self, style: Style):
        super().__init__()
        self.style = style

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage().rstrip()
        if record.exc_info and record.exc_info[0]:
            # An exception's own text may repeat a request's.
            message += f" ({record.exc_info[0].__name__})"
        if self.style == "plain":
            line = printable({"WARNING": "Warning: ", "ERROR": "Error: "}.get(record.levelname, "") + message)
        else:
            message = _QUOTED_VALUE.sub(r"\1: ...", message)
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            entry = {"time": time, "level": record.levelname, "message": message, **getattr(record, "counts", {})}
            line = json.dumps(entry) if self.style == "json" else f"{time} {record.levelname} {printable(message)}"
        click.echo(line if self.style == "plain" else line.replace("\n", " "), file=sys.stderr)


def show_logs(style: Style) -> None:
    """Send this package's log to standard error. Off a terminal, that takes in Python's warnings too."""
    handler = _Lines(style)
    others = [] if style == "plain" else ["py.warnings"]
    if style == "json":
        # The hub's client writes to standard error by itself.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    logging.captureWarnings(style != "plain")
    for name in ["splade_os", "uvicorn", *others]:
        logger = logging.getLogger(name)
        logger.handlers = [handler]
        logger.setLevel(logging.INFO if name == "splade_os" else logging.WARNING)


def log_style() -> Style:
    """The style that `show_logs` was last given."""
    return next((each.style for each in logging.getLogger("splade_os").handlers if isinstance(each, _Lines)), "plain")


def without_values(reason: str) -> str:
    """Why a record failed, for a log that is kept. The file of failures has the whole reason."""
    return reason if log_style() == "plain" else _REFUSAL.sub(lambda it: f"{it[1]}: {it[2] or '...'}).", reason)
