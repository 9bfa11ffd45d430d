"""This process's place in a run that `accelerate launch` or torchrun started."""

import os

from splade_os.errors import InputError


def process_count() -> int:
    """How many processes train together, on all machines."""
    return int(os.environ.get("WORLD_SIZE", 1))


def is_main_process() -> bool:
    """Whether this is the one process that logs and saves."""
    return int(os.environ.get("RANK", 0)) == 0


def require_one_process(verb: str) -> None:
    """Refuse to run `verb` under a launcher that started several processes."""
    if process_count() > 1:
        raise InputError(f"`{verb}` runs in one process. Start it without a launcher; only `train` takes one.")
