"""A job on an existing Ray cluster. Ray places the parts, and runs again any whose worker is lost."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any
from urllib.parse import urlsplit

from splade_os.errors import InputError, SpladeError
from splade_os.extras import require_extra
from splade_os.formats.outcomes import Report
from splade_os.workers.relay import Inbox, work
from splade_os.workers.tasks import Task

log = logging.getLogger(__name__)

_TRIES_OF_A_PART = 10
_CONNECT_SECONDS = 10


def run_on_ray(task: Task, address: str, report: Report) -> None:
    """Divide the task among the workers of a Ray cluster, and gather their outcomes in `report`."""
    # Ray prints its notices where --json belongs.
    with redirect_stdout(sys.stderr), _connected(address) as ray:
        from ray.util.queue import Queue

        count, cpus, gpus = _workers([node["Resources"] for node in ray.nodes() if node["Alive"]], task.runtime)
        log.info("Running on %d Ray workers, each with %d CPUs%s.", count, cpus, " and a GPU" * gpus)
        parts = task.split([{"threads": cpus, "device": "cuda" if gpus else "cpu"}] * count)
        # On the head node, which the cluster cannot outlive anyway.
        mailbox = Queue(actor_options={"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}})
        remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_TRIES_OF_A_PART)(_work)
        running = [remote.remote(part, at, mailbox) for at, part in enumerate(parts)]

        def is_done() -> bool:
            ended, running[:] = ray.wait(running, timeout=0) if running else ([], [])
            for error in filter(None, ray.get(ended)):
                raise SpladeError(f"On a Ray worker: {error}")
            return not running

        inbox = Inbox(mailbox, report)
        try:
            inbox.read_until(is_done)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise SpladeError(f"Ray gave up on a part ({cause}). Check its nodes, then run this again.") from error
        finally:
            for reference in running:
                ray.cancel(reference)
            with suppress(ray.exceptions.RayError):
                inbox.read_until(lambda: True)
        task.finish(parts)


def _work(task: Task, number: int, mailbox: Any) -> str | None:
    try:
        work(task, number, mailbox)
    except (SpladeError, OSError) as error:
        return str(error)
    return None


def _workers(nodes: list[dict[str, float]], runtime: dict[str, Any]) -> tuple[int, int, int]:
    """How many, and the CPUs and GPUs of each: one a GPU, or else as many as fit at the smallest node's size."""
    gpus = int(runtime.get("device") != "cpu" and any(node.get("GPU") for node in nodes))
    nodes = [node for node in nodes if node.get("CPU", 0) >= 1 and node.get("GPU", 0) >= gpus]
    if not nodes or (runtime.get("device") not in (None, "cpu") and not gpus):
        raise InputError("The Ray cluster has no node to run on. Start its workers first, and check --device.")
    smallest = max(1, int(min(node["CPU"] // (node["GPU"] if gpus else 1) for node in nodes)))
    cpus = min(runtime.get("threads") or smallest, smallest)
    return (
        sum(int(min(node["CPU"] // cpus, node["GPU"]) if gpus else node["CPU"] // cpus) for node in nodes),
        cpus,
        gpus,
    )


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    require_extra("ray", "--ray")
    import ray

    try:
        # Ray itself would try an address that does not answer for many minutes.
        if (where := urlsplit(address if "://" in address else f"//{address}")).port:
            socket.create_connection((where.hostname, where.port), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot join Ray ({error}). Check --ray, and run this on a node of its cluster.") from error
    try:
        yield ray
    finally:
        ray.shutdown()
