"""Choosing where a job runs."""

import logging

from splade_os.encoding.runtime import Runtime, every_device
from splade_os.errors import InputError
from splade_os.formats.outcomes import Report
from splade_os.workers.processes import run_on_devices
from splade_os.workers.ray_cluster import run_on_ray
from splade_os.workers.tasks import Task

log = logging.getLogger(__name__)


def run(task: Task, report: Report, ray_address: str | None = None) -> None:
    """Run a bulk job in this process, in one process for each device, or on Ray.

    Args:
        task: The job. Its runtime's `device` may name several, joined with commas; the default is every GPU.
        report: Receives the outcome of every document.
        ray_address: The Ray cluster to run on, if any.
    """
    named = task.runtime.get("device")
    if not task.can_split and (ray_address or "," in (named or "")):
        raise InputError("Several workers cannot share a pipe. Give files in place of standard input and output.")
    if ray_address:
        return run_on_ray(task, ray_address, report)
    runtime = Runtime(device=named)
    runtime.check_device()
    runtime.warn_of_unused_gpu()
    devices = [device.strip() for device in named.split(",")] if named else every_device()
    if len(devices) > 1 and task.can_split:
        return run_on_devices(task, devices, report)
    if len(devices) > 1:
        log.info("A pipe feeds one GPU only. Give files to use all %d.", len(devices))
    task.run(report)
    return task.finish([task])
