"""Where the machine's processor time and memory go. Linux only."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.rig import Deployment, Model

PARTS = ("Controller", "PostgreSQL and Redis", "Docker", "Sandboxes", "Model", "Clients")
REST, IDLE = "Anything else", "Idle"
ENGINE = ("dockerd", "containerd", "runc", "fuse-overlayfs")


def peak_memory(deployed: Deployment) -> float:
    """MiB: the sum of the most that each of the controller's processes has ever had resident."""
    statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in (deployed.api, *deployed.workers)]
    return sum(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) for status in statuses) / 1024


@contextmanager
def cores_used(deployed: Deployment, model: Model) -> Iterator[dict[str, float]]:
    """Once the block has ended: how many cores each part kept busy, on average."""
    cores: dict[str, float] = {}
    before, idle, began = _seconds_so_far(), _idle_seconds(), time.monotonic()
    yield cores
    after, idle, elapsed = _seconds_so_far(), _idle_seconds() - idle, time.monotonic() - began
    cores |= dict.fromkeys(PARTS, 0.0) | {IDLE: idle / elapsed}
    for process, part in _parts(deployed, model):
        if process in after:
            cores[part] += (after[process] - before.get(process, 0)) / elapsed
    cores[REST] = max(psutil.cpu_count() - sum(cores.values()), 0.0)


def _idle_seconds() -> float:
    times = psutil.cpu_times()
    return times.idle + times.iowait


def _seconds_so_far() -> dict[psutil.Process, float]:
    """A process that has ended counts for the parent that waited for it."""
    return {
        process: times.user + times.system + times.children_user + times.children_system
        for process in psutil.process_iter(["cpu_times"])
        if (times := process.info["cpu_times"])
    }


def _parts(deployed: Deployment, model: Model) -> Iterator[tuple[psutil.Process, str]]:
    clients = psutil.Process()
    known = {each.pid: "Controller" for each in (deployed.api, *deployed.workers)}
    known |= {model.pid: "Model", clients.pid: "Clients"}
    started = set(clients.children(recursive=True))
    containers = {container["Id"] for container in deployed.containers()}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):  # it has just ended
            if process.pid in known:
                yield process, known[process.pid]
            elif process in started and process.name() in ("postgres", "redis-server"):
                yield process, "PostgreSQL and Redis"
            elif containers & set(
                re.findall("[0-9a-f]{64}", Path(f"/proc/{process.pid}/cgroup").read_text())
            ):
                yield process, "Sandboxes"
            elif process.name().startswith(ENGINE):
                yield process, "Docker"
