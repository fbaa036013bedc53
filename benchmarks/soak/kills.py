"""SIGKILL, for this deployment's own workers, containers and Redis. The first worker is spared."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from docker.errors import APIError

from benchmarks.rig import Deployment

MEAN_PAUSE_SECONDS = {"worker": 15, "sandbox": 5, "Redis": 15}
LONGEST_OUTAGE_SECONDS = 4


class Killer:
    """Kills one kind of victim, and brings it back. Killers of different kinds overlap."""

    def __init__(self, deployed: Deployment, victim: str, chance: random.Random) -> None:
        self.victim = victim
        self.kills = 0
        self._deployed = deployed
        self._chance = chance

    def work(self, until: threading.Event) -> None:
        kill = {"worker": self._kill_worker, "sandbox": self._kill_sandbox, "Redis": self._kill_redis}
        while not until.wait(self._chance.uniform(0, 2 * MEAN_PAUSE_SECONDS[self.victim])):
            kill[self.victim]()

    def _kill_worker(self) -> None:
        worker = self._deployed.workers.pop()
        if worker.poll() is not None:
            raise SystemExit(f"A worker ended by itself, with status {worker.returncode}.")
        worker.kill()
        worker.wait()
        self._bring_back(self._deployed.start_worker)

    def _kill_redis(self) -> None:
        assert self._deployed.redis
        self._deployed.redis.kill()
        self._bring_back(self._deployed.redis.start)

    def _kill_sandbox(self) -> None:
        pick = self._chance.random()
        if running := self._deployed.containers(status="running"):
            with suppress(APIError):  # its session has just been deleted
                self._deployed.engine.kill(running[int(pick * len(running))]["Id"], "SIGKILL")
                self.kills += 1

    def _bring_back(self, start: Callable[[], object]) -> None:
        self.kills += 1
        time.sleep(self._chance.uniform(0, LONGEST_OUTAGE_SECONDS))
        start()
