"""Bounded steps over streams of any length."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from splade_os.errors import SpladeError


def chunks[T](
    items: Iterable[T], count: int, budget: float = float("inf"), cost: Callable[[T], int] = lambda _: 0
) -> Iterator[list[T]]:
    """Cut a stream into lists.

    Args:
        items: The stream.
        count: The most items in a list.
        budget: A list also ends as soon as its total cost reaches this.
        cost: Returns an item's cost.
    """
    chunk: list[T] = []
    spent = 0
    for item in items:
        chunk.append(item)
        spent += cost(item)
        if len(chunk) >= count or spent >= budget:
            yield chunk
            chunk, spent = [], 0
    if chunk:
        yield chunk


def overlapped[T, R](function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Like `map`, on `workers` threads. Results come in order, and `items` is read only a little ahead."""
    pool = ThreadPoolExecutor(workers)
    running: deque[Future[R]] = deque()
    process = os.getpid()

    def refuse_forked_child() -> None:
        if os.getpid() != process:
            raise SpladeError("A stream cannot go on in a forked child, which lacks its threads. Start a new one.")

    try:
        for item in items:
            refuse_forked_child()
            running.append(pool.submit(function, item))
            while running and (len(running) > workers or running[0].done()):
                yield running.popleft().result()
                refuse_forked_child()
        while running:
            yield running.popleft().result()
            refuse_forked_child()
    finally:
        pool.shutdown(cancel_futures=True)
