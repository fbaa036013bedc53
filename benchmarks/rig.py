"""What a benchmark of the whole service stands on: a scripted model and real processes on a scratch home.

Times are `time.monotonic()`, which every process on a machine shares.
"""

import json
import multiprocessing
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import docker
import httpx2

from controller.demo.scripted import Answer, Json, Request, ScriptedModel
from controller.errors import HermeticError
from controller.sandboxes.containers import INSTALLATION_LABEL
from controller.sandboxes.engine import open_engine
from tests.support import stores
from tests.support.sandboxes import remove_sandboxes

Script = Callable[[Request], Answer]
T = TypeVar("T")

INHERITED = ("HERMETIC_SANDBOX__IMAGE", "HERMETIC_SANDBOX__BASE_IMAGE")
ERROR_LINE = re.compile(r"\[(?:error|critical) *\] (.+?)(?:  | \w+=|$)")
DEFAULTS = {
    "model__name": "scripted",
    "sandbox__backend": "docker",
    "sandbox__warm_pool": 0,
    "skills__creation_nudge_interval": 0,
    "memory__nudge_interval": 0,
    "memory__flush_min_turns": 0,
}


def run(main: Callable[[], None]) -> None:
    """So that a benchmark cleans up when it is terminated, too."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    try:
        main()
    except HermeticError as error:
        sys.exit(str(error))


def positive(text: str) -> int:
    """The type of a flag that gives a size."""
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def in_parallel(work: Callable[..., T], *arguments: Collection[Any]) -> list[T]:
    """Like `map`, with a thread for each call."""
    with ThreadPoolExecutor(len(arguments[0])) as threads:
        return list(threads.map(work, *arguments))


def wait_for(probe: Callable[[], T], what: str, seconds: float = 120, pause: float = 0.05) -> T:
    """The first true value of `probe()`."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise SystemExit(f"Waited {seconds:g} seconds for {what}.")
        time.sleep(pause)
    return value


class Arrival(NamedTuple):
    """One request to the model."""

    at: float
    answered: float
    """When the script returned."""
    prompt: str
    step: int
    """Tool results since the prompt."""
    last: str
    """The text of the last message: a tool's result, unless `step` is 0."""
    held: bool
    """Whether any message held the text that the model was told to watch for."""


class Model:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self.pid: int = pipe.recv()
        self.base_url: str = pipe.recv()

    def take(self) -> list[Arrival]:
        """The requests answered since the last call. For one thread at a time."""
        self._pipe.send("arrivals")
        return list(self._pipe.recv())

    def latest(self) -> Request:
        self._pipe.send("latest")
        return Request(self._pipe.recv())


class _Recorder(ScriptedModel):
    """Neither keeps nor validates conversations, which would cost more as they grow."""

    def __init__(self, script: Script, watch: str) -> None:
        super().__init__(script)
        self.watch = watch
        self.arrivals: list[Arrival] = []
        self.latest: Json = {}

    def answer(self, request: Request) -> Answer:
        at = time.monotonic()
        self.latest = request.body
        answer = self.script(request)
        step = len(request.results)
        held = bool(self.watch) and holds(request, self.watch)
        self.arrivals.append(Arrival(at, time.monotonic(), request.prompt, step, request.last, held))
        return answer


def holds(request: Request, text: str) -> bool:
    return any(text in str(message.get("content")) for message in request.messages)


def _serve_model(script: Script, watch: str, pipe: Connection) -> None:
    with _Recorder(script, watch) as recorder, suppress(EOFError, KeyboardInterrupt):
        pipe.send(os.getpid())
        pipe.send(recorder.base_url)
        while True:
            if pipe.recv() == "latest":
                pipe.send(recorder.latest)
            else:
                taken = recorder.arrivals[:]
                del recorder.arrivals[: len(taken)]
                pipe.send(taken)


@contextmanager
def scripted_model(script: Script, watch: str = "") -> Iterator[Model]:
    """In a process of its own, so `script` must pickle: define it in a module other than `__main__`."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve_model, args=(script, watch, theirs))
    process.start()
    theirs.close()
    try:
        yield Model(ours)
    finally:
        process.kill()
        process.join()
        ours.close()


class Client(httpx2.Client):
    """One user. Threads may share it."""

    def __init__(self, url: str, token: str) -> None:
        super().__init__(
            base_url=f"{url}/api/v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=120,
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
            verify=False,  # plain HTTP; loading certificates for each of many users is slow
            trust_env=False,
        )

    def ok(self, method: str, path: str, /, **body: object) -> Any:
        response = self.request(method, path, json=body or None)
        if not response.is_success:
            raise SystemExit(f"{method} {path} answered {response.status_code}: {response.text[:500]}")
        return response.json() if response.content else None

    def items(self, path: str, **query: str | int) -> Iterator[Json]:
        while True:
            page = self.get(path, params={"limit": 1000, **query}).raise_for_status().json()
            yield from page["items"]
            if not page["next"]:
                return
            query["cursor"] = page["next"]

    def session(self, **body: object) -> str:
        return str(self.ok("POST", "/sessions", **body)["id"])

    def say(self, session: str, text: str) -> Json:
        return dict(self.ok("POST", f"/sessions/{session}/messages", text=text))

    def settle(self, session: str, seconds: float = 120, pause: float = 0.05) -> Json:
        """The session, once it has stopped running. Polling is work for the service too."""

        def stopped() -> Json:
            found: Json = self.ok("GET", f"/sessions/{session}")
            return {} if found["state"] == "running" else found

        return wait_for(stopped, f"session {session} to stop", seconds, pause)


class Deployment:
    """`api` is the `serve` process, which is also the worker unless `workers` has others."""

    api: subprocess.Popen[bytes]
    redis: stores.RedisServer | None = None

    def __init__(self, folder: Path, settings: dict[str, object], stack: ExitStack) -> None:
        self.folder, self.home = folder, folder / "home"
        self.port = stores.free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.workers: list[subprocess.Popen[bytes]] = []
        self.logs: list[Path] = []
        token = secrets.token_hex(16)
        settings = DEFAULTS | {"home": self.home, "admin_token": token} | settings
        self.environ = {
            name: value
            for name, value in os.environ.items()
            if name in INHERITED or not name.startswith(("HERMETIC_", "OPENAI_"))
        } | {f"HERMETIC_{key.upper()}": str(value) for key, value in settings.items()}
        self._stack = stack
        self.admin = stack.enter_context(Client(self.url, token))

    @property
    def installation(self) -> str:
        """The value of `INSTALLATION_LABEL` on its containers and volumes."""
        return str(json.loads((self.home / "keys" / "root.json").read_text())["installation"])

    def containers(self, **filters: str) -> list[Json]:
        """As the engine lists them, stopped ones too."""
        return list(self.engine.containers(all=True, filters=self._labelled | filters))

    def volumes(self) -> list[Json]:
        return list(self.engine.volumes(filters=self._labelled)["Volumes"] or [])

    @cached_property
    def engine(self) -> docker.APIClient:
        return self._stack.enter_context(closing(open_engine()))

    @property
    def _labelled(self) -> dict[str, str]:
        return {"label": f"{INSTALLATION_LABEL}={self.installation}"}

    def user(self, name: str, role: str = "member") -> Client:
        token = self.admin.ok("POST", "/users", name=name, role=role)["token"]
        return self._stack.enter_context(Client(self.url, token))

    def start_api(self) -> None:
        flags = ["--no-worker"] if self.redis else []
        self.api = self._start("is serving", "serve", "--port", str(self.port), *flags)

    def start_worker(self) -> subprocess.Popen[bytes]:
        self.workers.append(process := self._start("worker is running", "worker"))
        return process

    def logged_errors(self) -> Counter[str]:
        """What its processes have logged as errors, and how often."""
        lines = (line for log in self.logs for line in log.read_text().splitlines())
        return Counter(found[1] for line in lines if (found := ERROR_LINE.search(line)))

    def remove_sandboxes(self) -> None:
        with suppress(FileNotFoundError):  # it never started
            remove_sandboxes(self.home, self.installation)

    def _start(self, ready: str, *arguments: str) -> subprocess.Popen[bytes]:
        self.logs.append(log := self.folder / f"{arguments[0]}-{len(self.logs)}.log")
        with log.open("wb") as output:
            command = [sys.executable, "-m", "controller", *arguments]
            process = subprocess.Popen(command, env=self.environ, stdout=output, stderr=output)
        self._stack.callback(stop, process)
        wait_for(lambda: ready in log.read_text() or process.poll() is not None, f"`{arguments[0]}`", 600)
        if process.poll() is not None:
            raise SystemExit(f"`hermetic {arguments[0]}` did not start:\n{log.read_text()}")
        return process


@contextmanager
def deployment(model: Model, workers: int = 0, **settings: object) -> Iterator[Deployment]:
    """One process on the embedded stores, or an API and `workers` on PostgreSQL and Redis.

    `sandbox__max_total=50` becomes its HERMETIC_ variable. Of the caller's settings it takes only the image.
    """
    with tempfile.TemporaryDirectory(prefix="hermetic-bench-") as name, ExitStack() as stack:
        folder = Path(name)
        settings = {"model__base_url": model.base_url} | settings
        redis = stores.RedisServer(folder) if workers else None
        if redis:
            stack.callback(redis.kill)
            redis.start()
            settings |= {"redis_url": redis.url, "database_url": stack.enter_context(postgres())}
        deployed = Deployment(folder, settings, stack)
        deployed.redis = redis
        stack.callback(deployed.remove_sandboxes)
        deployed.start_api()
        for _ in range(workers):
            deployed.start_worker()
        yield deployed


@contextmanager
def postgres() -> Iterator[str]:
    """The URL of a private server. Unlike the tests' own, it syncs every commit to disk."""
    with stores.postgres_server(durable=True) as url:
        yield f"{url}/postgres"


def stop(process: subprocess.Popen[Any], number: int = signal.SIGTERM) -> None:
    """Gently first: a process killed while it creates a container would leave that behind."""
    process.send_signal(number)
    with suppress(subprocess.TimeoutExpired):
        process.wait(20)
    process.kill()
    process.wait()
