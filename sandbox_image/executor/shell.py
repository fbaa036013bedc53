"""The sandbox's shell. Each command gets a fresh bash, so none can wedge the next; only state is shared."""

import os
import resource
import signal
from contextlib import ExitStack, suppress

from sandbox_image.executor.children import Child
from sandbox_image.executor.loop import Loop
from sandbox_image.executor.protocol import HOME, WORKSPACE
from sandbox_image.executor.shell_script import DRIVER, GO_FD, MAX_STATE, SCRIPT_FD, STATE_FD, ShellState

# Nothing may wait for a person: there is no terminal.
DEFAULTS = {
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "PIP_NO_INPUT": "1",
    "PYTHONUNBUFFERED": "1",
    "SHELL": "/bin/bash",
    "USER": "agent",
}


class Bash:
    """A bash that has started and waits for its one command. Whoever takes a stream closes it."""

    def __init__(self, loop: Loop, *, background: bool = False) -> None:
        with ExitStack() as theirs, ExitStack() as ours:

            def pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
                ends = os.pipe()
                reader.callback(os.close, ends[0])
                writer.callback(os.close, ends[1])
                return ends

            def memory(name: str) -> int:
                fd = os.memfd_create(name)
                ours.callback(os.close, fd)
                return fd

            self._script, self._state = memory("script"), memory("state")
            fds = {SCRIPT_FD: self._script, STATE_FD: self._state}
            fds[GO_FD], self._go = pipe(theirs, ours)
            self.stdout, fds[1] = pipe(ours, theirs)
            if background:
                fds[0], self.stdin = pipe(theirs, ours)
                fds[2] = fds[1]
            else:
                fds[0] = os.open(os.devnull, os.O_RDONLY)
                theirs.callback(os.close, fds[0])
                self.stderr, fds[2] = pipe(ours, theirs)
            # The driver arrives as a file, which keeps it out of every `ps` listing.
            fds[3] = os.memfd_create("driver")
            theirs.callback(os.close, fds[3])
            os.pwrite(fds[3], f"exec 3<&-; {DRIVER}".encode(), 0)
            argv = ["/bin/bash", "--norc", "-c", 'read -r -u 3 __hermetic_; eval "$__hermetic_"', "bash"]
            self.child = Child(loop, argv, fds)
            ours.pop_all()

    def begin(self, script: bytes, max_file_size: int | None) -> None:
        os.pwrite(self._script, script, 0)
        with suppress(ProcessLookupError, BrokenPipeError):
            if max_file_size is not None:
                resource.prlimit(self.child.pid, resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
            os.write(self._go, b"\n")
            os.kill(self.child.pid, signal.SIGCONT)  # an earlier command may have stopped it

    def finish(self) -> bytes | None:
        """The state that it saved, or None if it died before its command could start."""
        saved = os.pread(self._state, min(os.fstat(self._state).st_size, MAX_STATE + 1), 0)
        for fd in (self._go, self._script, self._state):
            os.close(fd)
        return saved[1:] if saved else None


class Shell:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.spare: Bash | None = None
        path = f"{HOME}/.local/bin:{os.environ.get('PATH', os.defpath)}"
        environment = {**DEFAULTS, **os.environ, "HOME": HOME, "PATH": path}
        environment.pop("PWD", None)
        self.state = ShellState.initial({os.fsencode(k): os.fsencode(v) for k, v in environment.items()})

    def prepare(self) -> None:
        """Start the next command's bash ahead of time."""
        with suppress(OSError):
            self.spare = self.spare or Bash(self._loop)

    def take(self) -> Bash:
        bash, self.spare = self.spare, None
        if bash and bash.child.exit_code is not None:
            bash.finish()
            os.close(bash.stdout)
            os.close(bash.stderr)
            bash = None
        return bash or Bash(self._loop)

    def script(self, command: str, workdir: str | None) -> tuple[bytes, str]:
        """What a bash needs to run the command, with a remark if it cannot start where the last ended."""
        if workdir is not None:
            return self.state.script(command, os.fsencode(os.path.join(WORKSPACE, workdir))), ""
        remark = ""
        if not (os.path.isdir(self.state.folder) and os.access(self.state.folder, os.X_OK)):
            folder = WORKSPACE if _reopen_workspace() else "/"
            self.state = self.state._replace(folder=folder.encode())
            remark = f"The shell's folder can no longer be entered, so this command ran in {folder}."
        return self.state.script(command, self.state.folder), remark


def _reopen_workspace() -> bool:
    if not os.access(WORKSPACE, os.X_OK):
        with suppress(OSError):
            os.chmod(WORKSPACE, 0o755)
    return os.access(WORKSPACE, os.X_OK)
