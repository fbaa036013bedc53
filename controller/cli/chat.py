"""A conversation, a line at a time."""

import importlib
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import typer

from controller.cli.lessons import offer_lessons, tell_notices
from controller.cli.memory import list_memory
from controller.cli.output import note, say
from controller.cli.run import Resume, Yolo, open_session
from controller.cli.sessions import describe_review
from controller.cli.skills import list_skills
from controller.cli.turn_view import watch, why_unfinished
from controller.client import Client, Turn, connect, route
from controller.errors import HermeticError, Invalid, NotFound

HELP = """\
/yolo    run risky commands without asking, or stop doing so
/skills  list the skills that the agent can load
/memory  list what the agent remembers
/learn   review this session for lessons, in the background
/undo    take back what the last review learned
/NAME    use that skill; the rest of the line is your message
/new     start a new session, with a new workspace
/help    show this
/quit    leave; so does Ctrl-D
!cmd     run a command of your own in the sandbox
Ctrl-C interrupts the agent. To send a line that starts with / or !, put a space first."""
REVIEW_WAIT_SECONDS = 5
REQUESTED = "a review that has no id yet"

app = typer.Typer()


@app.command()
def chat(yolo: Yolo = False, resume: Resume = None) -> None:
    """Talk with the agent.

    Each line is a message, or one of `/yolo`, `/skills`, `/memory`, `/learn`, `/undo`, `/NAME`, `/new`,
    `/help`, `/quit` and `!cmd`.
    Ctrl-C interrupts the agent. When the lines are piped in, risky commands are denied unless yolo is on,
    and the first failure ends the chat with a non-zero status.
    """
    with connect() as client:
        Chat(client, resume, yolo=yolo).converse()


class Chat:
    def __init__(self, client: Client, session_id: str | None, *, yolo: bool) -> None:
        self._client = client
        self._session = open_session(client, session_id, yolo=yolo)
        self._seen: dict[str, int] = {self._session["id"]: self._session["seq"]}
        """For each session that may yet have news of a review, the last event that was looked at."""
        self._reviews: dict[str, str] = {}
        """Those under way, each with its session."""
        self._taught: list[str] = []
        """The reviews that learned something."""
        self._commands: dict[str, Callable[[], None]] = {
            "/yolo": self._toggle_yolo,
            "/skills": list_skills,
            "/memory": list_memory,
            "/learn": self._learn,
            "/undo": self._undo,
            "/new": self._start_anew,
            "/help": lambda: say(HELP),
        }

    def converse(self) -> None:
        interactive = sys.stdin.isatty()
        if interactive:
            with suppress(ImportError):
                importlib.import_module("readline")  # gives input() editing and history
            note(f"Session {self._session['id']}. Type /help for the commands.")
            tell_notices(self._client)
        while True:
            try:
                if (line := self._read(interactive)).rstrip() == "/quit":
                    break
                self._tell_news()
                self._take(line)
                self._tell_news()
            except (HermeticError, KeyboardInterrupt) as error:
                if not interactive:
                    raise
                note(str(error), "red")
        self._leave()

    def _read(self, interactive: bool) -> str:
        prompt = f"\n{'yolo' * self._session['yolo']}> " if interactive else ""
        try:
            if sys.stdout.isatty():
                return input(prompt)
            note(prompt, end="")
            return input()
        except EOFError:
            note(end="\n" * interactive)
            return "/quit"

    def _take(self, line: str) -> None:
        if line.startswith("!"):
            self._exec(line[1:])
        elif line.rstrip() in self._commands:
            self._commands[line.rstrip()]()
        elif line.startswith("/") and not self._is_skill(line.split()[0][1:]):
            raise Invalid(f"There is no command {line.rstrip()}. Type /help for the commands.")
        elif line.strip():
            ended = watch(Turn(self._client, self._session["id"], line.strip()))
            offer_lessons(self._client, self._session["id"], ask=sys.stdin.isatty())
            if ended["outcome"] != "finished":
                raise HermeticError(why_unfinished(ended))

    def _exec(self, command: str) -> None:
        path = route("sessions", self._session["id"])
        try:
            # The service bounds the command's time.
            result = self._client.request("POST", f"{path}/exec", json={"command": command}, timeout=None)
        except KeyboardInterrupt:
            self._client.post(f"{path}/interrupt")
            raise
        for text, show in ((result["stdout"], say), (result["stderr"], note)):
            if text:
                show(text.removesuffix("\n"), None)
        remarks = [flag.replace("_", " ") for flag in ("timed_out", "truncated") if result[flag]]
        if remarks or result["exit_code"]:
            note(f"[{'; '.join([*remarks, 'exit code'])} {result['exit_code']}]")

    def _is_skill(self, name: str) -> bool:
        return any(skill["name"] == name for skill in self._client.items("/skills"))

    def _learn(self) -> None:
        self._client.post(route("sessions", self._session["id"], "learn"))
        self._reviews[REQUESTED] = self._session["id"]
        note("Reviewing this session in the background.")

    def _undo(self) -> None:
        if not self._taught:
            raise Invalid("No review has learned anything in this chat.")
        undone = self._client.post(route("sessions", self._taught.pop(), "unlearn"))["undone"]
        note(f"Lessons taken back: {undone}.")

    def _toggle_yolo(self) -> None:
        change = {"yolo": not self._session["yolo"]}
        self._session = self._client.request("PATCH", route("sessions", self._session["id"]), json=change)
        if self._session["yolo"]:
            note("Yolo is on: risky commands run without asking.", "yellow")
        else:
            note("Yolo is off: risky commands need your approval.")

    def _start_anew(self) -> None:
        self._session = open_session(self._client, None, yolo=False)
        self._seen[self._session["id"]] = 0
        note(f"New session {self._session['id']}. Yolo is off.")

    def _tell_news(self) -> None:
        for session_id in {self._session["id"], *self._reviews.values()}:
            with suppress(NotFound):  # deleted from elsewhere, which must not stand in the way of /new
                self._tell_news_of(session_id)

    def _tell_news_of(self, session_id: str) -> None:
        for event in self._client.items(route("sessions", session_id, "events"), str(self._seen[session_id])):
            self._seen[session_id] = event["seq"]
            if event["type"] == "review_started":
                self._reviews.pop(REQUESTED, None)
                self._reviews[event["review"]] = session_id
            elif event["type"] == "review_finished":
                self._reviews.pop(event["review"], None)
                if news := describe_review(event):
                    note(news, "green" if event["learned"] else "yellow")
                if event["learned"]:
                    self._taught.append(event["review"])
                    note("/undo takes that back.")

    def _leave(self) -> None:
        deadline = time.monotonic() + REVIEW_WAIT_SECONDS
        with suppress(KeyboardInterrupt):
            while self._reviews and time.monotonic() < deadline:
                time.sleep(0.1)
                self._tell_news()
        if self._reviews:
            note("A background review is still running. `hermetic skills list` will show what it learns.")
        note(f"Continue with --session {self._session['id']}")
