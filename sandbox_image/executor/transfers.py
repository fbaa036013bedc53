"""Many files as one stream: folders, and snapshots of the workspace.

A forked child does the work, so the executor stays responsive, and small when it is idle.
"""

import errno
import os
import select
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from typing import BinaryIO

from sandbox_image.executor.background import feed
from sandbox_image.executor.children import Child
from sandbox_image.executor.connection import Channel
from sandbox_image.executor.files import resolve
from sandbox_image.executor.loop import Loop
from sandbox_image.executor.protocol import CHUNK, Kind, Message
from sandbox_image.executor.quota import Quota

Work = Callable[[BinaryIO, BinaryIO], None]


async def read_folder(loop: Loop, channel: Channel, request: Message) -> Message:
    path = resolve(request["path"])
    os.scandir(path).close()

    def work(_: BinaryIO, output: BinaryIO) -> None:
        from sandbox_image.executor.tars import pack

        output.writelines(pack(path))

    with _transfer(loop, work, 1) as transfer:
        await transfer.relay(channel)
        return await transfer.succeed(channel)


async def write_folder(loop: Loop, quota: Quota, channel: Channel, request: Message) -> Message:
    path, room = resolve(request["path"]), await quota.room()

    def work(source: BinaryIO, _: BinaryIO) -> None:
        from sandbox_image.executor.upload import unpack

        unpack(source, path, room)

    with quota.uploading(), _transfer(loop, work, 0) as transfer:
        # Each piece goes with its length, and a length of zero says that the upload is whole.
        while (data := await channel.receive()) is not None:
            if not await transfer.feed(channel, len(data).to_bytes(4) + data):
                break
        await transfer.feed(channel, bytes(4))
        return await transfer.succeed(channel)


async def snapshot(loop: Loop, quota: Quota, channel: Channel, request: Message) -> Message:
    def work(source: BinaryIO, output: BinaryIO) -> None:
        from sandbox_image.executor.snapshot import serve

        serve(request["action"], request.get("paths", "").encode("latin-1"), source, output)

    if request["action"] != "restore":
        with _transfer(loop, work, 1) as transfer:
            await transfer.relay(channel)
            return await transfer.succeed(channel)
    if quota.limit is not None and request["size"] > quota.limit:
        raise OSError(errno.EDQUOT, "The files are larger than the quota of this workspace")
    with quota.uploading(), _transfer(loop, work, 0) as transfer:
        while (data := await channel.receive()) is not None:
            if not await transfer.feed(channel, data):
                break
        return await transfer.succeed(channel)


class _Transfer:
    def __init__(self, loop: Loop, child: Child, pipe: FileIO, complaint: FileIO) -> None:
        self._loop = loop
        self._child = child
        self._pipe = pipe
        self._complaint = complaint

    async def relay(self, channel: Channel) -> None:
        channel.offer(Kind.DATA, b"")  # tells the controller that the download has begun
        while True:
            await self._loop.ready(self._pipe.fileno(), select.EPOLLIN, channel.bell)
            channel.check()
            with suppress(BlockingIOError):
                if not (data := os.read(self._pipe.fileno(), CHUNK)):
                    return
                await channel.send(data)

    async def feed(self, channel: Channel, data: bytes) -> bool:
        """False once the child has stopped reading. If it has failed, it will say why."""
        with suppress(BrokenPipeError):
            await feed(self._loop, channel, self._pipe.fileno(), data, float("inf"))
            return True
        return False

    async def succeed(self, channel: Channel) -> Message:
        self._pipe.close()
        while self._child.exit_code is None:
            await channel.pause(self._child.bell)
        if code := self._child.exit_code:
            said = os.pread(self._complaint.fileno(), 200, 0).decode(errors="replace").strip()
            reason = "".join(each if " " <= each <= "~" else "?" for each in said)
            raise OSError(code if reason else errno.EIO, reason or "The transfer was cut short")
        return {}


@contextmanager
def _transfer(loop: Loop, work: Work, fd: int) -> Iterator[_Transfer]:
    """The child's descriptor `fd` is a pipe. Closing our end stops the child, which then tidies up."""
    with ExitStack() as ours:
        complaint = ours.enter_context(FileIO(os.memfd_create("complaint")))
        ends = os.pipe()
        with FileIO(ends[fd]) as theirs:
            pipe = ours.enter_context(FileIO(ends[1 - fd]))
            fds = dict.fromkeys((0, 1, 2), complaint.fileno()) | {fd: theirs.fileno()}
            child = Child(loop, lambda: _exit_code(work), fds)
        os.set_blocking(pipe.fileno(), False)
        yield _Transfer(loop, child, pipe, complaint)


def _exit_code(work: Work) -> int:
    """An errno, with the reason on standard error."""
    try:
        with open(0, "rb") as source, open(1, "wb", buffering=CHUNK) as output:
            work(source, output)
    except OSError as error:
        subject = f": {os.fsdecode(error.filename)}" if error.filename else ""
        os.write(2, f"{error.strerror or error}{subject}".encode(errors="replace"))
        return error.errno or errno.EIO
    except (MemoryError, RecursionError) as error:
        os.write(
            2, b"Out of memory" if isinstance(error, MemoryError) else b"The folders are nested too deeply"
        )
        return errno.ENOMEM
    return 0
