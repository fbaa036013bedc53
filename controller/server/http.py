"""Listening on a port, and what Prometheus reads there."""

import hmac
import socket
import threading
from collections.abc import Iterable
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Header, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.registry import Collector
from pydantic import SecretStr

from controller.errors import OperatorError, Unauthenticated
from controller.server.requests import RequestLog

LAST_REQUESTS_SECONDS = 3


class Http:
    def __init__(self, app: FastAPI, listener: socket.socket) -> None:
        self.patience: float = LAST_REQUESTS_SECONDS
        """How long requests in flight may take once it closes."""
        self._server = uvicorn.Server(uvicorn.Config(RequestLog(app), log_config=None, access_log=False))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], name="api", daemon=True)
        self._thread.start()
        while not self._server.started:
            self._thread.join(0.01)
            if not self._thread.is_alive():
                raise OperatorError("The API did not start. The log above says why.")

    def close(self) -> None:
        self._server.config.timeout_graceful_shutdown = max(round(self.patience), 1)
        self._server.should_exit = True
        self._thread.join()


def add_metrics(app: FastAPI, collectors: Iterable[Collector], token: SecretStr | None) -> None:
    registry = CollectorRegistry()
    for collector in (ProcessCollector(registry=None), *collectors):
        registry.register(collector)

    @app.get("/metrics", include_in_schema=False)
    def metrics(authorization: Annotated[str, Header()] = "") -> Response:
        scheme, _, given = authorization.encode("latin-1").partition(b" ")
        if token and not (
            scheme.lower() == b"bearer" and hmac.compare_digest(given, token.get_secret_value().encode())
        ):
            raise Unauthenticated("Send operations.metrics_token as a bearer token.")
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise OperatorError(f"Cannot listen on {host} port {port}: {error}. Try --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
