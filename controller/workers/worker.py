"""One worker: the job that advances a session, and the chores that keep sessions moving."""

import threading
import time
from collections.abc import Callable
from functools import partial

import structlog
from sqlalchemy.exc import SQLAlchemyError

from controller.accounts import SYSTEM
from controller.accounts.users import DISABLED
from controller.agent.loop import Loop, Role
from controller.agent.prompt import read_prompt
from controller.agent.tools import LIBRARY_TOOLS, WORK_TOOLS, Tool, Toolbox
from controller.curator import Consolidation
from controller.diagnosis import Diagnoses, Drafter
from controller.errors import Unverified
from controller.learning.review import Reviews
from controller.learning.tools import REVIEW_TOOLS
from controller.notifications import Announcer, Courier
from controller.service import Service
from controller.sessions.lease import Lease, LeaseLost
from controller.sessions.leases import Leases
from controller.trials import Conductor, Runner
from controller.workers.queue_worker import QueueWorker

INTERNAL_ERROR = "Hermetic hit an internal error. An admin can find the cause in the service's log."

log = structlog.get_logger()


class Worker:
    def __init__(self, service: Service) -> None:
        self._settings = settings = service.settings
        self._resources = service.resources()
        self._workspaces = service.workspaces
        self._leases = Leases(
            service.database,
            service.jobs,
            service.live,
            settings.worker.lease_seconds,
            service.secrets.values_for,
        )
        self._queue = QueueWorker(service.jobs, self.advance, settings.worker.threads)
        self._stopping = threading.Event()
        self._curator = service.curator

        def toolbox(*tools: type[Tool]) -> Toolbox:
            return Toolbox(tool for tool in tools if tool.tool != "memory" or service.memory.limits)

        self._reviews = Reviews(settings, service.jobs, toolbox(*REVIEW_TOOLS))
        self._agent = Role(
            read_prompt("controller.agent", "agent"),
            toolbox(*WORK_TOOLS, *LIBRARY_TOOLS),
            settings.agent.max_turns,
            self._reviews.mark,
        )
        self._runner = Runner(service.database, self._resources, self._agent)
        self._trials = Conductor(
            service.database, service.jobs, service.library, service.fleet, settings.trials
        )
        self._diagnoses = Diagnoses(service.database, service.library, service.sharing, settings)
        self._drafter = Drafter(
            service.database, self._resources, service.intake, service.trials, self._agent.toolbox.schemas
        )
        self._announcer = Announcer(service.database, service.ledger, settings)
        self._couriers = [
            Courier(service.database, settings, name) for name in settings.notifications.webhooks
        ]

    def start(self) -> None:
        self._every(0, self._queue.take_job)
        self._every(0.2, self._leases.pass_on_interrupts)
        self._every(self._settings.worker.lease_seconds / 4, self._leases.renew)
        self._every(0.5, lambda: self._queue.resume(self._leases.sweep))
        self._every(1, self._resources.fleet.tend)
        self._every(0, self._resources.tunnels.renew)
        self._every(0.5, self._resources.tunnels.adopt)
        self._every(1, self._resources.schedules.start_due)
        self._every(0.25, self._trials.tend)
        self._every(2, self._resources.search.catch_up)
        self._every(30, self._workspaces.remove_abandoned)
        self._every(1, self._drafter.tend)
        self._every(1, self._announcer.tend)
        self._every(3600, self._announcer.forget_old)
        for courier in self._couriers:
            self._every(1, courier.send_next)  # Slack takes one message a second
        if self._settings.diagnosis.every_days:
            self._every(3600, self._diagnoses.start_due)
        self._every(3600, self._curator.tend)
        if self._settings.curator.consolidate:
            merges = Consolidation(self._curator, self._resources.offers, self._resources.budgets)
            self._every(3600, merges.tend)

    def stop(self) -> None:
        self._stopping.set()
        self._leases.release_all()
        self._resources.tunnels.close()
        self._resources.offers.close()

    def advance(self, session_id: str) -> None:
        if self._stopping.is_set():
            return
        try:
            with self._leases.hold(session_id) as lease:
                if lease:
                    self._run(lease)
        except LeaseLost:
            log.info("lease lost", session=session_id)
        except SQLAlchemyError as error:
            log.error(
                "database failed; the session resumes when its lease runs out",
                session=session_id,
                cause=str(error),
            )

    def _run(self, lease: Lease) -> None:
        try:
            lease.load()
        except (Unverified, ValueError, LookupError) as error:
            log.error("session withheld", session=lease.session_id, cause=str(error))
            return lease.abandon(str(error) if isinstance(error, Unverified) else "Its log cannot be read.")
        loop = Loop(self._resources, self._reviews.role if lease.parent_id else self._agent, lease)
        try:
            take_steps = partial(self._take_steps, lease)
            on_trial = lease.user_id == SYSTEM.id
            unfinished = self._runner.advance(lease, take_steps) if on_trial else take_steps(loop)
        except (LeaseLost, SQLAlchemyError):
            raise
        except Exception:  # a fault of ours would otherwise meet every worker that took this session over
            log.exception("turn failed", session=lease.session_id)
            lease.load()
            loop.abort("failed", INTERNAL_ERROR)
            unfinished = False
        return self._leases.release(lease, unfinished=unfinished)

    def _take_steps(self, lease: Lease, loop: Loop) -> bool:
        """For one time slice, and each only while its user is enabled. Returns whether work remains."""
        deadline = time.monotonic() + self._settings.worker.slice_seconds
        while self._resources.accounts.is_enabled(lease.user_id):
            if not loop.run(0):
                return False
            if self._stopping.is_set() or time.monotonic() > deadline:
                return True
        self._resources.fleet.halt(lease.session_id)  # the last step may have started its sandbox
        lease.take_mail()
        loop.abort("stopped", DISABLED)
        return False

    def _every(self, seconds: float, chore: Callable[[], None]) -> None:
        def repeat() -> None:
            while not self._stopping.is_set():
                try:
                    chore()
                except Exception:  # whatever went wrong this time, the next time must still come
                    log.exception("chore failed")
                    self._stopping.wait(1)
                self._stopping.wait(seconds)

        threading.Thread(target=repeat, name="chore", daemon=True).start()
