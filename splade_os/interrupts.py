"""Turning a signal into a `KeyboardInterrupt` that cannot get lost."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

_AGAIN_SECONDS = 0.25


@contextmanager
def lasting_interrupt() -> Iterator[Callable[..., NoReturn]]:
    """Yield a signal handler that raises `KeyboardInterrupt`, and again later if the block carries on.

    An interrupt is lost when it lands in a finaliser, or when an error that a follower rides out replaces it.
    """

    def interrupt(*_: Any) -> NoReturn:
        if sys.platform != "win32":
            undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, _interrupt_unless_unwinding))
            undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, _AGAIN_SECONDS, _AGAIN_SECONDS)
        raise KeyboardInterrupt

    with ExitStack() as undo:
        yield interrupt


def _interrupt_unless_unwinding(*_: Any) -> None:
    if sys.exc_info()[0] is None:
        raise KeyboardInterrupt
