"""Where the machine's processor time and memory go. Linux only."""

import re
import time
from collections import Counter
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
    before, began = _seconds_so_far(deployed, model), time.monotonic()
    yield cores
    after, elapsed = _seconds_so_far(deployed, model), time.monotonic() - began
    cores |= {part: (after[part] - before[part]) / elapsed for part in (*PARTS, IDLE)}
    cores[REST] = max(psutil.cpu_count() - sum(cores.values()), 0.0)


def _seconds_so_far(deployed: Deployment, model: Model) -> Counter[str]:
    """A process that has ended counts for the parent that waited for it."""
    clients = psutil.Process()
    known = {each.pid: "Controller" for each in (deployed.api, *deployed.workers)}
    known |= {model.pid: "Model", clients.pid: "Clients"}
    started = {child.pid for child in clients.children(recursive=True)}
    containers = {container["Id"] for container in deployed.containers()}

    def part_of(process: psutil.Process) -> str:
        if process.pid in known:
            return known[process.pid]
        if process.pid in started and process.name() in ("postgres", "redis-server"):
            return "PostgreSQL and Redis"
        if containers & set(re.findall("[0-9a-f]{64}", Path(f"/proc/{process.pid}/cgroup").read_text())):
            return "Sandboxes"
        return "Docker" if process.name().startswith(ENGINE) else REST

    machine = psutil.cpu_times()
    seconds = Counter({IDLE: machine.idle + machine.iowait})
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):  # it has just ended
            times = process.cpu_times()
            seconds[part_of(process)] += (
                times.user + times.system + times.children_user + times.children_system
            )
    return seconds
