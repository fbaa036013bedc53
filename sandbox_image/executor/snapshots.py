"""Connects a channel to the `snapshot` program. An executor loads this only when it is first needed."""

import errno
import os
import select
import sys
from contextlib import suppress

from sandbox_image.executor.background import feed
from sandbox_image.executor.children import Child
from sandbox_image.executor.connection import Channel
from sandbox_image.executor.loop import Loop
from sandbox_image.executor.protocol import CHUNK, INSTALLED_AT, Kind, Message
from sandbox_image.executor.quota import Quota

PROGRAM = [sys.executable, "-E", "-S", "-X", "utf8", "-m", "sandbox_image.executor.snapshot"]


async def serve(loop: Loop, quota: Quota, channel: Channel, request: Message) -> Message:
    """Closing our end of the pipe ends a child that has not finished, and it tidies up after itself."""
    restoring = request["action"] == "restore"
    if restoring and quota.limit is not None and request["size"] > quota.limit:
        raise OSError(errno.EDQUOT, "The files are larger than the quota of this workspace")
    reading, writing = os.pipe()
    with (
        open(writing if restoring else reading, "wb" if restoring else "rb", buffering=0) as pipe,
        open(os.memfd_create("complaint"), "rb") as complaint,
    ):
        with open(reading if restoring else writing, "rb"), open(os.memfd_create("paths"), "wb") as paths:
            paths.write(request.get("paths", "").encode("latin-1"))
            paths.seek(0)
            fds = {0: reading, 1: complaint.fileno()} if restoring else {0: paths.fileno(), 1: writing}
            child = Child(
                loop, [*PROGRAM, request["action"]], fds | {2: complaint.fileno()}, {}, INSTALLED_AT
            )
        os.set_blocking(pipe.fileno(), False)
        if restoring:
            with quota.uploading(), suppress(BrokenPipeError):  # the child has failed, and will say why
                while (data := await channel.receive()) is not None:
                    await feed(loop, channel, pipe.fileno(), data, float("inf"))
        else:
            await _relay(loop, channel, pipe.fileno())
        pipe.close()
        while child.exit_code is None:
            await channel.pause(child.bell)
        if child.exit_code:
            said = os.pread(complaint.fileno(), 200, 0).decode(errors="replace").strip()
            reason = "".join(each if " " <= each <= "~" else "?" for each in said)
            raise OSError(child.exit_code if reason else errno.EIO, reason or "The transfer was cut short")
    return {}


async def _relay(loop: Loop, channel: Channel, pipe: int) -> None:
    channel.offer(Kind.DATA, b"")  # tells the controller that the download has begun
    while True:
        await loop.ready(pipe, select.EPOLLIN, channel.bell)
        channel.check()
        with suppress(BlockingIOError):
            if not (data := os.read(pipe, CHUNK)):
                return
            await channel.send(data)
