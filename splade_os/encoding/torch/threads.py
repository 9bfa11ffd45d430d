"""How many CPU threads torch may use."""

import torch

from splade_os.forks import is_inherited


def avoid_inherited_threads() -> None:
    """Keep torch to one thread in a forked child, where OpenMP would wait for the parent's threads for ever."""
    if is_inherited("torch"):
        torch.set_num_threads(1)
