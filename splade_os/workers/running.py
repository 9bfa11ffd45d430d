"""Choosing where a job runs."""

import logging

from splade_os.encoding.runtime import every_device
from splade_os.errors import InputError
from splade_os.formats.outcomes import Report
from splade_os.workers.processes import run_on_devices
from splade_os.workers.ray_cluster import run_on_ray
from splade_os.workers.tasks import Task

log = logging.getLogger(__name__)


def run(task: Task, report: Report, ray_address: str | None = None) -> None:
    asked = task.runtime.get("device")
    if not task.can_split and (ray_address or "," in (asked or "")):
        raise InputError("Several workers cannot share a pipe. Give files in place of standard input and output.")
    if ray_address:
        return run_on_ray(task, ray_address, report)
    devices = [device.strip() for device in asked.split(",")] if asked else every_device()
    if len(devices) > 1 and task.can_split:
        return run_on_devices(task, devices, report)
    if len(devices) > 1:
        log.info("A pipe feeds one GPU only. Give files to use all %d.", len(devices))
    task.run(report)
    return task.finish([task])
