"""The owner's own way into a session's sandbox: commands and files."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from itertools import chain

from anyio import from_thread
from anyio.to_thread import run_sync
from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from controller.agent.tools.terminal import MAX_TIMEOUT
from controller.api.events import follow
from controller.api.parameters import Body, Caller, TheService
from controller.errors import Invalid, OperatorError
from controller.ids import new_id
from controller.sessions import events as e
from controller.sessions.chain import Entry

MAX_COMMAND_CHARS = 200_000
BYTES = "application/octet-stream"

router = APIRouter(prefix="/sessions", tags=["workspace"])


class Command(Body):
    command: str = Field(max_length=MAX_COMMAND_CHARS, pattern=r"^[^\x00]*$")
    timeout: float = Field(180, ge=0.001, le=MAX_TIMEOUT)


class Stored(BaseModel):
    path: str
    size: int


@router.post("/{session_id}/exec", response_model_exclude={"type", "error"})
async def run_command(service: TheService, actor: Caller, session_id: str, body: Command) -> e.ExecResult:
    """Run a command in the agent's shell, after the step that is under way. It is logged."""
    request = e.ExecRequested(id=new_id(), command=body.command, timeout=body.timeout)
    session = await run_sync(service.sessions.post, actor, session_id, request)
    async with aclosing(follow(service, actor, session_id, session.seq)) as items:
        while True:
            item = await anext(items)
            if (
                isinstance(item, Entry)
                and isinstance(result := item.event, e.ExecResult)
                and result.id == request.id
            ):
                if result.error:
                    raise OperatorError(result.error)
                return result


@router.get("/{session_id}/files/{path:path}", response_class=StreamingResponse)
def download_file(service: TheService, actor: Caller, session_id: str, path: str) -> StreamingResponse:
    service.sessions.get(actor, session_id).require_own_work()

    def chunks() -> Iterator[bytes]:
        with service.fleet.use(session_id) as sandbox:
            yield from sandbox.read_file(_inside_workspace(path))

    stream = chunks()
    first = next(stream, b"")  # an error must come before the status line does
    headers = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
    return StreamingResponse(chain([first], stream), media_type=BYTES, headers=headers)


@router.put("/{session_id}/files/{path:path}")
def upload_file(service: TheService, actor: Caller, session_id: str, path: str, request: Request) -> Stored:
    """Store the body as a file, whole or not at all."""
    service.sessions.get(actor, session_id)
    _inside_workspace(path)
    body = _blocking(request.stream())
    first = next(body, b"")  # a body that is declared too large is refused here
    # Recorded first, so that no lesson can draw on the file without its provenance saying so.
    service.sessions.post(actor, session_id, e.FileUploaded(path=path))
    with service.fleet.use(session_id) as sandbox:
        return Stored(path=path, size=sandbox.write_file(path, chain([first], body)))


def _blocking(stream: AsyncIterator[bytes]) -> Iterator[bytes]:
    async def receive() -> bytes | None:
        return await anext(stream, None)

    while (chunk := from_thread.run(receive)) is not None:
        yield chunk


def _inside_workspace(path: str) -> str:
    if not path or path.startswith("/") or ".." in path.split("/") or "\0" in path:
        raise Invalid("A path is relative to /workspace, and stays inside it.")
    return path
