"""One process for each device of this machine. One process alone could not keep several GPUs busy."""

import multiprocessing
import os
import signal
import threading
from typing import Any

from splade_os.encoding.runtime import usable_cores
from splade_os.errors import SpladeError
from splade_os.formats.outcomes import Report
from splade_os.interrupts import lasting_interrupt
from splade_os.workers.relay import Inbox, work
from splade_os.workers.tasks import Task


def run_on_devices(task: Task, devices: list[str], report: Report) -> None:
    """Divide the task among the devices, run a process for each, and gather their outcomes in `report`."""
    threads = max(1, (task.runtime.get("threads") or usable_cores()) // len(devices))
    parts = task.split([{"device": device, "threads": threads} for device in devices])
    context = multiprocessing.get_context("spawn")
    mailbox, errors = context.Queue(), context.SimpleQueue()
    workers = [context.Process(target=_main, args=[part, at, mailbox, errors]) for at, part in enumerate(parts)]
    inbox = Inbox(mailbox, report)
    for worker in workers:
        worker.start()
    try:
        inbox.read_until(lambda: any(w.exitcode for w in workers) or not any(w.is_alive() for w in workers))
        lost = next((worker.exitcode for worker in workers if worker.exitcode), None)
    finally:
        for worker in workers:
            worker.terminate()
        inbox.read_until(lambda: not any(worker.is_alive() for worker in workers))
    if lost:
        raise SpladeError(f"A worker died (status {lost}). Run the command again." if errors.empty() else errors.get())
    task.finish(parts)


def _main(task: Task, number: int, mailbox: Any, errors: Any) -> None:
    # The driver passes Ctrl-C on as SIGTERM, so that each worker is interrupted once.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_driver, daemon=True).start()
    try:
        with lasting_interrupt() as interrupt:
            signal.signal(signal.SIGTERM, interrupt)
            work(task, number, mailbox)
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGTERM) from None
    except (SpladeError, OSError) as error:
        errors.put(str(error))
        raise SystemExit(1) from None
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _end_with_driver() -> None:
    if driver := multiprocessing.parent_process():
        driver.join()
        os._exit(1)
