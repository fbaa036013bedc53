"""A program that packs or unpacks one folder. It exits with an errno, and says why on standard error."""

import errno
import io
import os
import shutil
import sys
import tarfile
import tempfile
import zlib
from contextlib import suppress

from sandbox_image.executor.protocol import CHUNK, MAX_MEMBERS


def pack(folder: str) -> None:
    """Files, folders and symbolic links. Sockets, pipes and devices have no content to carry."""

    def fail(error: OSError) -> None:
        raise error

    os.chdir(folder)
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", bufsize=CHUNK) as archive:
        for parent, folders, files in os.walk(".", onerror=fail):
            folders.sort()
            for name in sorted(folders + files):
                path = os.path.normpath(os.path.join(parent, name))
                with suppress(FileNotFoundError):  # deleted since it was listed
                    if os.path.islink(path) or os.path.isdir(path) or os.path.isfile(path):
                        archive.add(path, recursive=False)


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


def unpack(folder: str, room: int) -> None:
    """Nothing reaches the folder until the whole archive has been accepted."""
    os.makedirs(folder, exist_ok=True)
    upload = Upload()
    with tempfile.TemporaryDirectory(prefix=".hermetic-", dir=os.path.realpath(folder)) as stage:
        with tarfile.open(fileobj=upload, mode="r|*", bufsize=CHUNK) as archive:
            for count, member in enumerate(archive, 1):
                room -= member.size
                if count > MAX_MEMBERS:
                    raise OSError(errno.EFBIG, f"The archive has more than {MAX_MEMBERS} members")
                if room < 0:
                    raise OSError(errno.EDQUOT, "The archive holds more than there is room for")
                _extract(archive, member, stage)
            # tarfile stops quietly where a header is missing. A whole archive has closing blocks there.
            if archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
                raise tarfile.ReadError
        while upload.read():
            pass
        for source, target in _moves(stage, folder):
            os.replace(source, target)


def _inside(stage: str, name: str) -> str:
    path = os.path.normpath(os.path.join(stage, name))
    parent = os.path.dirname(path)
    if name.startswith("/") or ".." in name.split("/") or os.path.realpath(parent) != parent:
        raise OSError(errno.EINVAL, f"A member leads outside the folder, or through a link: {name}")
    return path


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, stage: str) -> None:
    path = _inside(stage, member.name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.islink(path) or os.path.isfile(path):
        os.unlink(path)
    if member.isdir():
        os.makedirs(path, exist_ok=True)
        os.chmod(path, member.mode & 0o777 | 0o700)
    elif member.issym():
        os.symlink(member.linkname, path)
    elif member.islnk():
        os.link(_inside(stage, member.linkname), path, follow_symlinks=False)
    elif member.isfile() and (content := archive.extractfile(member)):
        with open(path, "xb") as file:
            shutil.copyfileobj(content, file, CHUNK)
        os.chmod(path, member.mode & 0o777)
        os.utime(path, (member.mtime, member.mtime))
    else:
        raise OSError(errno.EINVAL, f"A member is not a file, a folder or a link: {member.name}")


def _moves(stage: str, folder: str) -> list[tuple[str, str]]:
    """The renames that merge the stage into the folder. A link in the way is never followed."""
    moves = []
    for entry in list(os.scandir(stage)):
        target = os.path.join(folder, entry.name)
        is_folder = entry.is_dir(follow_symlinks=False)
        onto_folder = os.path.isdir(target) and not os.path.islink(target)
        if is_folder and onto_folder:
            moves += _moves(entry.path, target)
        elif onto_folder or (is_folder and os.path.lexists(target)):
            raise OSError(errno.EEXIST, f"A folder and something else would have one name: {target}")
        else:
            moves.append((entry.path, target))
    return moves


def main(action: str, folder: str, room: str = "0") -> int:
    try:
        if action == "pack":
            pack(folder)
        else:
            unpack(folder, int(room))
    except OSError as error:
        subject = f": {error.filename}" if error.filename else ""
        sys.stderr.write(f"{error.strerror or error}{subject}")
        return error.errno or errno.EIO
    except (tarfile.TarError, zlib.error, EOFError, ValueError, OverflowError, RecursionError):
        sys.stderr.write("This is not a whole tar archive")
        return errno.EINVAL
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
