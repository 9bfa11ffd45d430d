"""Surviving `fork`, as under gunicorn's `--preload` or `multiprocessing`.

A child gets its parent's memory but only the thread that forked. So it inherits thread pools with no threads, locks
that nobody will release, and sockets that the parent still uses.
"""

# These two lock themselves before a fork. Imported first, they do so only after `_wait_for_work` has returned.
import concurrent.futures.thread  # noqa: F401
import ctypes
import logging  # noqa: F401
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# A fork goes ahead after this long, so that stuck work cannot also stop the parent.
_LONGEST_WAIT_SECONDS = 60

_resets: dict[object, tuple[weakref.ref[Any], Callable[[Any], object]]] = {}
_inherited_modules: frozenset[str] = frozenset()
_changed = threading.Condition()
_working: Counter[int] = Counter()
_forking: set[int] = set()


def after_fork[T](owner: T, reset: Callable[[T], object]) -> None:
    """Call `reset(owner)` in every forked child, for as long as `owner` lives.

    Args:
        owner: Held weakly, so registering does not keep it alive.
        reset: A function such as `Pool._reopen`. A bound method, or a closure over `owner`, would keep it alive.
    """
    key, resets = object(), _resets
    resets[key] = weakref.ref(owner, lambda _: resets.pop(key, None)), reset


@contextmanager
def delay_forks() -> Iterator[None]:
    """Make a fork in another thread wait until this block ends.

    Native libraries and imports hold locks that a child cannot reset, so they must be idle at the fork. Blocks may
    nest. A block must not wait for another thread that has yet to enter one.
    """
    thread = threading.get_ident()
    with _changed:
        _changed.wait_for(lambda: thread in _working or thread in _forking or not _forking)
        _working[thread] += 1
    try:
        yield
    finally:
        with _changed:
            _working[thread] -= 1
            if not _working[thread]:
                del _working[thread]
                _changed.notify_all()


def is_inherited(module: str) -> bool:
    """Whether this process was forked from one that had imported `module`, and may have started its threads."""
    return module in _inherited_modules


def abandon(value: object) -> None:
    """Never run this object's destructor, even at exit: in a child it would wait for the parent's threads."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _wait_for_work() -> None:
    thread = threading.get_ident()
    with _changed:
        _forking.add(thread)
        _changed.wait_for(lambda: thread in _working or not _working, _LONGEST_WAIT_SECONDS)


def _resume_parent() -> None:
    with _changed:
        _forking.discard(threading.get_ident())
        _changed.notify_all()


def _reset_child() -> None:
    global _changed, _inherited_modules
    _changed, _inherited_modules = threading.Condition(), frozenset(sys.modules)
    _forking.clear()
    for thread in _working.keys() - {threading.get_ident()}:
        del _working[thread]
    for reference, reset in _resets.copy().values():
        if (owner := reference()) is not None:
            reset(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_work, after_in_parent=_resume_parent, after_in_child=_reset_child)
