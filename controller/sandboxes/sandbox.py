"""The one client of a running sandbox, whatever its backend. Any number of threads may share it."""

import threading
from collections.abc import Callable, Iterable, Iterator

from controller.errors import Conflict, Invalid, TooLarge
from controller.sandboxes import results
from controller.sandboxes.errors import FileError
from controller.sandboxes.exchange import ask, download, upload
from controller.sandboxes.link import PATIENCE, Link, Stream
from controller.sandboxes.results import CommandResult, FileInfo
from sandbox_image.executor import protocol
from sandbox_image.executor.protocol import Message


class Sandbox:
    """Every method raises SandboxLost once the sandbox is gone. Relative paths start at /workspace."""

    def __init__(self, stream: Stream, image: str, *, patience: float = PATIENCE) -> None:
        self._link = Link(stream, patience)
        try:
            hello, _ = ask(self._link, {"operation": "hello"}, results.Hello)
        except FileError:
            self._link.fail("its executor refused to say hello")
        if hello.version != protocol.VERSION:
            self._link.fail("its executor is from another release, so its image must be rebuilt")
        self.image = image
        self.boot_id = hello.boot_id

    @property
    def alive(self) -> bool:
        return self._link.lost is None

    def close(self) -> None:
        """Hang up. The sandbox and its commands run on."""
        self._link.close("its connection was closed")

    def run(
        self,
        call_id: str,
        command: str,
        *,
        timeout: float,
        workdir: str | None = None,
        output_limit: int = 50_000,
        spill: str | None = None,
        on_output: Callable[[str], None] | None = None,
        stop: threading.Event | None = None,
    ) -> CommandResult:
        """Run a command, unless this call id has run in this boot: then wait for that result.

        `output_limit` is in bytes, for each stream. `workdir` holds for this command alone.
        """
        request = _command_request("run", call_id, command, workdir) | {
            "timeout": _within("A timeout", timeout, 0.001, protocol.MAX_TIMEOUT),
            "output_limit": int(_within("An output limit", output_limit, 1, protocol.MAX_OUTPUT)),
            "spill": None if spill is None else _path(spill),
            "live": on_output is not None,
            "stopped": stop is not None and stop.is_set(),
        }
        try:
            return self._await_result(request, timeout, output_limit, on_output, stop)
        except FileError as refusal:
            raise Conflict(f"The sandbox refused the command: {refusal}") from None

    def collect(self, call_id: str, *, stop: threading.Event | None = None) -> CommandResult | None:
        """Wait for a call that was sent earlier. None if this boot holds no result for it."""
        request = {"operation": "collect", "call_id": _call_id(call_id)}
        try:
            return self._await_result(request, protocol.MAX_TIMEOUT, protocol.MAX_OUTPUT, None, stop)
        except FileError:
            return None

    def _await_result(
        self,
        request: Message,
        seconds: float,
        output_limit: int,
        on_output: Callable[[str], None] | None,
        stop: threading.Event | None,
    ) -> CommandResult:
        max_stream = output_limit + protocol.MAX_REMARKS
        end, text = ask(
            self._link,
            request,
            results.Finished,
            seconds=seconds,
            max_data=2 * max_stream,
            on_output=on_output,
            stop=stop,
        )
        stdout, stderr = text[: end.stdout_size], text[end.stdout_size :]
        return CommandResult(
            exit_code=end.exit_code,
            stdout=stdout.decode(errors="replace"),
            stderr=stderr.decode(errors="replace"),
            timed_out=end.timed_out,
            interrupted=end.interrupted,
            truncated=end.truncated,
            cause=end.cause,
        )

    def busy(self) -> bool:
        """Whether anything that a command started is still running."""
        return ask(self._link, {"operation": "busy"}, results.Busy)[0].busy

    def stat(self, path: str) -> FileInfo:
        described, _ = ask(self._link, {"operation": "stat", "path": _path(path)}, results.Described)
        return FileInfo(described.kind, described.size)

    def read_file(self, path: str, *, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
        _within("An offset", offset, 0, 2**62)
        _within("A length", length or 0, 0, protocol.MAX_TRANSFER)
        request = {"operation": "read_file", "path": _path(path), "offset": offset, "length": length}
        return download(self._link, request, protocol.MAX_TRANSFER if length is None else length)

    def write_file(self, path: str, chunks: Iterable[bytes], *, executable: bool = False) -> int:
        """Replace a file whole or not at all, and return its size."""
        request = {"operation": "write_file", "path": _path(path), "executable": executable}
        return upload(self._link, request, chunks)


def _command_request(operation: str, call_id: str, command: str, workdir: str | None) -> Message:
    return {
        "operation": operation,
        "call_id": _call_id(call_id),
        "command": _text("A command", command, protocol.MAX_COMMAND),
        "workdir": None if workdir is None else _path(workdir),
    }


def _call_id(call_id: str) -> str:
    if not call_id:
        raise Invalid("A call id cannot be empty.")
    return _text("A call id", call_id, protocol.MAX_CALL_ID)


def _path(path: str) -> str:
    return _text("A path", path, protocol.MAX_PATH)


def _text(what: str, text: str, limit: int) -> str:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise Invalid(f"{what} must be valid Unicode.") from None
    if size > limit:
        raise TooLarge(f"{what} may have at most {limit} bytes.")
    if "\0" in text:
        raise Invalid(f"{what} cannot contain a NUL character.")
    return text


def _within(what: str, number: float, low: float, high: float) -> float:
    if not low <= number <= high:
        raise Invalid(f"{what} must be between {low} and {high}.")
    return number
