"""A program that packs or unpacks one folder. It exits with an errno, and says why on standard error."""

import errno
import io
import sys

from sandbox_image.executor.protocol import CHUNK
from sandbox_image.executor.tars import pack, unpacking


class Upload(io.RawIOBase):
    """Standard input, which must end with its mark: tar alone cannot tell whole from cut short."""

    def __init__(self) -> None:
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
        if len(data := sys.stdin.buffer.read(size)) < size:
            raise OSError(errno.ECANCELED, "The upload was cut short")
        return data


def main(action: str, folder: str, room: str = "0") -> int:
    try:
        if action == "pack":
            with open(sys.stdout.fileno(), "wb", buffering=CHUNK, closefd=False) as output:
                output.writelines(pack(folder))
        else:
            with unpacking(Upload(), folder, int(room), compressed=True):
                pass
    except OSError as error:
        subject = f": {error.filename}" if error.filename else ""
        sys.stderr.write(f"{error.strerror or error}{subject}")
        return error.errno or errno.EIO
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
