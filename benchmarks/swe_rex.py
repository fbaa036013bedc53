"""SWE-ReX's server in a container of its own, so that it is no dependency of Hermetic's."""

import hashlib
import io
import json
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

import docker
from docker.errors import ImageNotFound

VERSION = "1.4.0"
PORT = 8000


class SweRex:
    """One kept-alive connection and no validation, so that the client adds next to nothing."""

    def __init__(self, port: int, token: str) -> None:
        self._connection = HTTPConnection("127.0.0.1", port, timeout=30)
        self._headers = {"X-API-Key": token, "Content-Type": "application/json"}

    def open_shell(self) -> None:
        for _ in range(300):
            with suppress(ConnectionError):
                self._post("/create_session", session_type="bash")
                return
            self.close()
            time.sleep(0.1)
        raise SystemExit("SWE-ReX did not start.")

    def stateful(self, command: str) -> str:
        return self._post("/run_in_session", action_type="bash", command=command)["output"]

    def stateless(self, command: str) -> str:
        return self._post("/execute", command=command, shell=True)["stdout"]

    def close(self) -> None:
        self._connection.close()

    def _post(self, path: str, **body: object) -> dict[str, str]:
        self._connection.request("POST", path, json.dumps(body).encode(), self._headers)
        response = self._connection.getresponse()
        if response.status != 200:
            raise SystemExit(f"SWE-ReX answered {response.status}: {response.read()[:500]!r}")
        return dict(json.load(response))


@contextmanager
def running(engine: docker.DockerClient, base: str) -> Iterator[SweRex]:
    token = secrets.token_hex(16)
    container = engine.containers.run(
        _image(engine, base),
        ["/opt/rex/bin/swerex-remote", "--port", str(PORT), "--auth-token", token],
        ports={f"{PORT}/tcp": ("127.0.0.1", 0)},
        detach=True,
    )
    try:
        container.reload()
        with closing(SweRex(int(container.ports[f"{PORT}/tcp"][0]["HostPort"]), token)) as server:
            server.open_shell()
            yield server
    finally:
        container.remove(force=True)


def _image(engine: docker.DockerClient, base: str) -> str:
    recipe = (
        f"FROM {base}\nRUN python3 -m venv /opt/rex && /opt/rex/bin/pip install swe-rex=={VERSION}\n".encode()
    )
    tag = f"hermetic-benchmark-swe-rex:{hashlib.sha256(recipe).hexdigest()[:16]}"
    try:
        engine.images.get(tag)
    except ImageNotFound:
        engine.images.build(fileobj=io.BytesIO(recipe), tag=tag, network_mode="host", rm=True, forcerm=True)
    return tag
