"""An admin's stop. It needs, and shows, nothing of what a session holds."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pydantic import BaseModel
from sqlalchemy import select

from controller.accounts import Actor
from controller.accounts.tables import users
from controller.bus import Jobs
from controller.database import Database
from controller.errors import NotFound
from controller.fleet import Fleet
from controller.ids import is_id
from controller.sessions.events import Interrupted
from controller.sessions.inbox import post
from controller.sessions.tables import sessions


class Activity(BaseModel):
    id: str
    user: str
    state: str
    yolo: bool
    profile: str
    updated_at: int


class Stop:
    def __init__(self, database: Database, jobs: Jobs, fleet: Fleet) -> None:
        self._database = database
        self._jobs = jobs
        self._fleet = fleet

    def activity(self, actor: Actor) -> list[Activity]:
        """Sessions in a turn, and those whose sandbox runs, since it may hold background processes."""
        actor.require("stop sessions")
        active = sessions.c.state.in_(("running", "waiting")) | sessions.c.id.in_(self._fleet.running())
        query = select(sessions, users.c.name.label("user")).join(users).where(active)
        with self._database.read() as connection:
            return [Activity.model_validate(row) for row in connection.execute(query).mappings()]

    def stop(self, actor: Actor, session_id: str | None) -> list[str]:
        """End the turn and every process of one session, or of all. Workspaces stay."""
        actor.require("stop sessions")
        if session_id is None:
            wanted = [session.id for session in self.activity(actor)]
        elif is_id(session_id):
            self._interrupt(session_id)
            wanted = [session_id]
        else:
            raise NotFound("There is no such session.")
        for other in wanted if session_id is None else ():
            with suppress(NotFound):
                self._interrupt(other)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self._fleet.halt, wanted))
        return wanted

    def _interrupt(self, session_id: str) -> None:
        with self._database.write() as connection:
            post(connection, session_id, Interrupted(by_admin=True))
        self._jobs.wake(session_id, "interactive")
