"""Folders as tar streams. A child does the work, which keeps tarfile out of an idle executor's memory."""

import errno
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sandbox_image.executor.background import feed
from sandbox_image.executor.children import Child
from sandbox_image.executor.connection import Channel
from sandbox_image.executor.files import resolve
from sandbox_image.executor.loop import Loop
from sandbox_image.executor.protocol import CHUNK, INSTALLED_AT, Kind, Message
from sandbox_image.executor.quota import Quota


class Archiver:
    def __init__(self, loop: Loop, fd: int, pipe: int, arguments: list[str]) -> None:
        """`pipe` becomes the child's descriptor `fd`."""
        self._complaint = os.memfd_create("complaint")
        argv = [sys.executable, "-E", "-S", "-X", "utf8", "-m", "sandbox_image.executor.archive", *arguments]
        try:
            self._child = Child(loop, argv, {fd: pipe, 2: self._complaint}, {}, INSTALLED_AT)
        except OSError:
            os.close(self._complaint)
            raise

    async def succeed(self, channel: Channel) -> None:
        while self._child.exit_code is None:
            await channel.pause(self._child.bell)
        if code := self._child.exit_code:
            said = os.pread(self._complaint, 200, 0).decode(errors="replace")
            reason = "".join(each if " " <= each <= "~" else "?" for each in said.strip())
            raise OSError(code if reason else errno.EIO, reason or "The transfer was cut short")

    def close(self) -> None:
        os.close(self._complaint)


@contextmanager
def _archiver(loop: Loop, fd: int, arguments: list[str]) -> Iterator[tuple[Archiver, int]]:
    """Closing our end of the pipe ends a child that has not finished, and it tidies up after itself."""
    ends = os.pipe()
    theirs, ours = ends[fd], ends[1 - fd]
    with open(ours, "wb" if fd == 0 else "rb", buffering=0):
        try:
            archiver = Archiver(loop, fd, theirs, arguments)
        finally:
            os.close(theirs)
        os.set_blocking(ours, False)
        try:
            yield archiver, ours
        finally:
            archiver.close()


async def read(loop: Loop, channel: Channel, request: Message) -> Message:
    path = resolve(request["path"])
    os.scandir(path).close()
    with _archiver(loop, 1, ["pack", path]) as (archiver, pipe):
        channel.offer(Kind.DATA, b"")  # tells the controller that the folder opened
        while True:
            await loop.ready(pipe, select.EPOLLIN, channel.bell)
            channel.check()
            with suppress(BlockingIOError):
                if not (data := os.read(pipe, CHUNK)):
                    break
                await channel.send(data)
        await archiver.succeed(channel)
    return {}


async def write(loop: Loop, quota: Quota, channel: Channel, request: Message) -> Message:
    arguments = ["unpack", resolve(request["path"]), str(await quota.room())]
    with quota.uploading(), _archiver(loop, 0, arguments) as (archiver, pipe):
        # Each piece goes with its length, and a length of zero says that the upload is whole.
        with suppress(BrokenPipeError):  # the child has refused it, and will say why
            while (data := await channel.receive()) is not None:
                await feed(loop, channel, pipe, len(data).to_bytes(4) + data, float("inf"))
            await feed(loop, channel, pipe, bytes(4), float("inf"))
        await archiver.succeed(channel)
    return {}
