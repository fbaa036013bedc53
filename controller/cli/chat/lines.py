"""The chat's plain face, for pipes and dumb terminals."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from controller.cli.chat.status import Status
from controller.cli.output import note, quoted, say
from controller.cli.turn_view import TurnView
from controller.client import Client, Turn


class Lines:
    def __init__(self, client: Client) -> None:
        self._client = client

    def read(self, status: Status) -> str:
        """Raises EOFError when the user leaves."""
        if not sys.stdin.isatty():
            return input()
        note(f"\n{'yolo' * status.session['yolo']}> ", None, end="")
        if not (line := sys.stdin.readline()):
            note()
            raise EOFError
        return line.removesuffix("\n")

    def meanwhile(self, tell: Callable[[], bool]) -> AbstractContextManager[None]:
        """Around `read`. A face that can print above its prompt repeats `tell` until that returns false."""
        return nullcontext()

    def view(self, turn: Turn) -> TurnView:
        return TurnView(turn)

    def show_reply(self, text: str) -> None:
        say(quoted(text))

    def busy(self, doing: str, *, output_of: str | None = None) -> AbstractContextManager[None]:
        """Around a slow request. `output_of` is the session in which it runs a command."""
        return nullcontext()
