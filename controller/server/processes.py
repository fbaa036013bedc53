"""Starting and stopping."""

import logging
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

import structlog
import uvicorn
from sse_starlette.sse import AppStatus

from controller.accounts import audit
from controller.accounts.logins import LINK_MINUTES, Logins
from controller.accounts.users import FIRST_ADMIN
from controller.agent.resources import NO_MODEL
from controller.api import create_app
from controller.console import add_console
from controller.errors import Conflict, OperatorError
from controller.imports.installing import install_skills
from controller.login import Login, remember_local_service
from controller.service import Service
from controller.settings import Settings
from controller.signing.keys import ALL_PURPOSES
from controller.workers import Worker

POLICIES = ("gate", "yolo", "approvals", "budget", "egress")

Say = Callable[[str], None]


class Server:
    """The API, and unless told otherwise a worker, in threads of this process."""

    def __init__(
        self,
        settings: Settings,
        host: str,
        port: int,
        say: Say,
        *,
        worker: bool = True,
        terminal: bool = False,
    ) -> None:
        """`terminal` is whether `say` reaches a person, rather than a log that others may read."""
        if not (worker or settings.redis_url):
            raise OperatorError("Workers in other processes need HERMETIC_REDIS_URL.")
        with ExitStack() as stack:
            listener = stack.enter_context(_listen(host, port))
            self.service = Service(settings, ALL_PURPOSES, say)
            stack.callback(self.service.close)
            self.url = _url(listener)
            self.worker = Worker(self.service) if worker else None
            configured = settings.admin_token.get_secret_value() if settings.admin_token else None
            if generated := self.service.accounts.ensure_admin(configured):
                say(f"The token of the user admin, shown only now: {generated}")
            remember_local_service(settings.home, Login(self.url, generated or configured))
            with self.service.database.write(lock="policy") as connection:
                for name in POLICIES:
                    policy = getattr(settings, name).model_dump(mode="json")
                    audit.record_if_changed(connection, "policy.set", name, **policy)
            for warning in install_skills(self.service.library, settings):
                say(warning)
            if self.worker:
                self.worker.start()
                stack.callback(self.worker.stop)
            link = None
            if terminal or generated:  # a log that holds the token gains nothing by lacking the link
                with suppress(Conflict):  # the other admins have disabled that user
                    logins = Logins(self.service.database, settings.signin)
                    link = logins.new_link(settings.public_url or self.url, FIRST_ADMIN)
            self._serve(listener, stack)
            self._stack = stack.pop_all()
        if settings.memory.provider not in (None, "builtin", "built-in"):
            say(f"There is no memory provider {settings.memory.provider!r}. The built-in profile is used.")
        if not settings.model.name:
            say(NO_MODEL)
        say(f"Hermetic is serving at {self.url}")
        if link:
            say(f"Sign in as {FIRST_ADMIN}, once and within {LINK_MINUTES} minutes: {link}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _serve(self, listener: socket.socket, stack: ExitStack) -> None:
        add_console(app := create_app(self.service))
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=3)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], name="api", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        while not server.started:
            thread.join(0.01)
            if not thread.is_alive():
                raise OperatorError("The API did not start. The log above says why.")


def run_server(settings: Settings, host: str, port: int, say: Say, *, worker: bool = True) -> None:
    _log_to_stderr()
    with Server(settings, host, port, say, worker=worker, terminal=sys.stdout.isatty()):
        wait_for_signal()
        AppStatus.should_exit = True  # ends the event streams


def run_worker(settings: Settings, say: Say) -> None:
    """A worker alone never loads the promotion key."""
    if not settings.redis_url:
        raise OperatorError("A worker in a process of its own needs HERMETIC_REDIS_URL.")
    _log_to_stderr()
    service = Service(settings, ("provenance", "log"), say)
    worker = Worker(service)
    worker.start()
    say("The worker is running.")
    wait_for_signal()
    worker.stop()
    service.close()


def wait_for_signal() -> None:
    arrived = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: arrived.set())
    while not arrived.wait(0.2):  # a handler runs only once the main thread wakes
        pass


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise OperatorError(f"Cannot listen on {host} port {port}: {error}. Try --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _log_to_stderr() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # structlog's richer tracebacks print local variables, which may be secrets.
    renderer = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
