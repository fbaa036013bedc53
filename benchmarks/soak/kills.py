"""SIGKILL, for this deployment's own workers, containers and Redis. The first worker is spared."""

import random
import time
from collections import Counter
from contextlib import suppress

from docker.errors import APIError

from benchmarks.rig import Deployment

VICTIMS = ("worker", "sandbox", "Redis")


class Killer:
    def __init__(self, deployed: Deployment, chance: random.Random) -> None:
        self._deployed = deployed
        self._chance = chance
        self._next: list[str] = []
        self.kills: Counter[str] = Counter()

    def strike(self) -> None:
        """After a pause. Every three strikes hit each kind of victim once, in random order."""
        self._next = self._next or self._chance.sample(VICTIMS, len(VICTIMS))
        victim = self._next.pop()
        pause, outage, pick = self._chance.uniform(1, 5), self._chance.uniform(0, 4), self._chance.random()
        time.sleep(pause)
        if victim == "worker":
            self._kill_worker(outage)
        elif victim == "Redis":
            self._kill_redis(outage)
        else:
            self._kill_sandbox(pick)

    def _kill_worker(self, outage: float) -> None:
        worker = self._deployed.workers.pop()
        if worker.poll() is not None:
            raise SystemExit(f"A worker ended by itself, with status {worker.returncode}.")
        worker.kill()
        worker.wait()
        self.kills["worker"] += 1
        time.sleep(outage)
        self._deployed.start_worker()

    def _kill_redis(self, outage: float) -> None:
        assert self._deployed.redis
        self._deployed.redis.kill()
        self.kills["Redis"] += 1
        time.sleep(outage)
        self._deployed.redis.start()

    def _kill_sandbox(self, pick: float) -> None:
        if running := self._deployed.containers(status="running"):
            with suppress(APIError):  # its session has just been deleted
                self._deployed.engine.kill(running[int(pick * len(running))]["Id"], "SIGKILL")
                self.kills["sandbox"] += 1
