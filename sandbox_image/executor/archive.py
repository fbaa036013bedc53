"""Unpacking a folder that is being uploaded."""

import errno
import io

from sandbox_image.executor.protocol import CHUNK
from sandbox_image.executor.tars import unpacking


class Upload(io.RawIOBase):
    """A stream that must end with its mark: tar alone cannot tell whole from cut short."""

    def __init__(self, source: io.BufferedReader) -> None:
        self._source = source
        self._left = 0
        self._whole = False

    def read(self, size: int = CHUNK) -> bytes:
        if not self._left and not self._whole:
            self._left = int.from_bytes(self._exactly(4))
            self._whole = not self._left
        data = self._exactly(min(size, self._left))
        self._left -= len(data)
        return data

    def _exactly(self, size: int) -> bytes:
        if len(data := self._source.read(size)) < size:
            raise OSError(errno.ECANCELED, "The upload was cut short")
        return data


def unpack(source: io.BufferedReader, folder: str, room: int) -> None:
    with unpacking(Upload(source), folder, room, compressed=True):
        pass
