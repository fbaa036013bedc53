"""The lines that move while the user waits. They always fit the screen, so none reaches the scrollback."""

import sys
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from controller.cli.chat.markdown import preview
from controller.display import one_line, plain

TAIL_LINES = 8
TAIL_CHARS = 8000
MARK_PASTES, UNMARK_PASTES = "\x1b[?2004h", "\x1b[?2004l"


class Activity:
    def __init__(self, console: Console, doing: str) -> None:
        self.doing = doing
        self.draft = ""
        """Markdown that may yet change."""
        self.output = ""
        self._console = console
        self._spinner = Spinner("dots", style="cyan")
        self._began = time.monotonic()
        self._live: Live | None = None
        self._keyboard = termios.tcgetattr(sys.stdin)

    def add_output(self, text: str) -> None:
        self.output = (self.output + text)[-TAIL_CHARS:]

    @contextmanager
    def shown(self) -> Iterator[None]:
        try:
            self.hold_keys()
            self.show()
            yield
        finally:
            self.hide()
            self.release_keys()

    def show(self) -> None:
        if not self._live:
            self._live = Live(
                console=self._console,
                get_renderable=self._render,
                refresh_per_second=10,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start(refresh=True)

    def hide(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def hold_keys(self) -> None:
        """What is typed or pasted meanwhile waits, unechoed and unchanged, for the next prompt."""
        held = termios.tcgetattr(sys.stdin)
        held[0] &= ~termios.ICRNL
        held[3] &= ~(termios.ECHO | termios.ICANON)
        termios.tcsetattr(sys.stdin, termios.TCSANOW, held)
        print(MARK_PASTES, end="", flush=True)

    def release_keys(self) -> None:
        with suppress(termios.error, OSError):  # the terminal may be gone
            termios.tcsetattr(sys.stdin, termios.TCSANOW, self._keyboard)
            print(UNMARK_PASTES, end="", flush=True)

    def _render(self) -> Group:
        room = max(self._console.height - 4, 1)
        lines = preview(self._console, self.draft, room) if self.draft else self._tail()[-room:]
        waited = f" {time.monotonic() - self._began:.0f}s · Ctrl-C interrupts"
        label = Text.assemble(" ", one_line(plain(self.doing)), (waited, "dim"))
        spinner = self._spinner.render(time.monotonic())
        assert isinstance(spinner, Text)
        rows = [*lines, spinner + label]
        for row in rows:
            row.no_wrap, row.overflow = True, "ellipsis"
        return Group(*rows)

    def _tail(self) -> list[Text]:
        rows = self.output.removesuffix("\n").split("\n")[-TAIL_LINES:] if self.output else []
        # A progress bar redraws its line after a carriage return.
        latest = (row.rstrip("\r").rpartition("\r")[2] for row in rows)
        return [Text(f"  {plain(row)}", style="dim") for row in latest]
