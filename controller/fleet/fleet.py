"""Hands out each session's sandbox, starting it when it is not running."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from sqlalchemy import delete, insert, select
from sqlalchemy.exc import IntegrityError

from controller.database import Database
from controller.errors import HermeticError, Invalid, NotFound
from controller.fleet.tables import sandboxes
from controller.ids import new_id
from controller.sandboxes import Backend, Limits, Sandbox, SandboxLost
from controller.settings.schema import SandboxSettings


class Fleet:
    def __init__(self, database: Database, backend: Backend, settings: SandboxSettings) -> None:
        self.backend = backend
        self._database = database
        self._limits = Limits(settings.memory_mb, settings.cpus, settings.processes)
        self._connected: dict[str, tuple[str, Sandbox]] = {}
        self._connecting: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @contextmanager
    def use(
        self,
        session_id: str,
        stop: threading.Event | None = None,
        on_wait: Callable[[str], None] | None = None,
    ) -> Iterator[Sandbox]:
        with self._connecting[session_id]:
            if session_id not in self._connected or not self._connected[session_id][1].alive:
                self._connected[session_id] = self._connect(session_id)
            sandbox_id, sandbox = self._connected[session_id]
        try:
            yield sandbox
        except SandboxLost:
            self._stop_if_unchanged(sandbox_id, sandbox.boot_id)
            raise

    def prepare(self, session_id: str) -> None:
        def start() -> None:
            with suppress(HermeticError), self.use(session_id):
                pass

        threading.Thread(target=start, name="prepare", daemon=True).start()

    def check_profile(self, name: str) -> None:
        if name != "default":
            raise Invalid("There is no such profile. The profiles are: default.")

    def queued(self, session_id: str) -> str | None:
        return None

    def tend(self) -> None:
        self.remove_abandoned()

    def close(self) -> None:
        self._connected.clear()

    def remove_abandoned(self) -> None:
        """Remove the sandboxes and workspaces of deleted sessions."""
        with self._database.read() as connection:
            abandoned = connection.scalars(
                select(sandboxes.c.id).where(sandboxes.c.session_id.is_(None))
            ).all()
        for sandbox_id in abandoned:
            self.backend.remove(sandbox_id)
            with self._database.write() as connection:
                connection.execute(delete(sandboxes).where(sandboxes.c.id == sandbox_id))
        for session_id, (_, sandbox) in self._connected.copy().items():
            if not sandbox.alive:
                self._connected.pop(session_id, None)

    def _connect(self, session_id: str) -> tuple[str, Sandbox]:
        with suppress(IntegrityError), self._database.write() as connection:
            connection.execute(insert(sandboxes), {"id": new_id(), "session_id": session_id})
        if sandbox_id := self._sandbox_of(session_id):
            self.backend.start(sandbox_id, self._limits)
            if self._sandbox_of(session_id):
                return sandbox_id, self.backend.connect(sandbox_id)
            self.backend.remove(sandbox_id)  # the session was deleted meanwhile
        raise NotFound("There is no such session.")

    def _sandbox_of(self, session_id: str) -> str | None:
        with self._database.read() as connection:
            found = connection.scalar(select(sandboxes.c.id).where(sandboxes.c.session_id == session_id))
        return str(found) if found else None

    def _stop_if_unchanged(self, sandbox_id: str, boot_id: str) -> None:
        """A broken executor must not be met again, but another process may have replaced it already."""
        with suppress(SandboxLost), closing(self.backend.connect(sandbox_id)) as current:
            if current.boot_id != boot_id:
                return
        self.backend.stop(sandbox_id)
