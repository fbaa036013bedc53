"""One task, from start to end."""

from typing import Annotated

import typer

from controller.cli.output import note
from controller.cli.turn_view import watch, why_unfinished
from controller.client import Client, Json, Turn, connect, route
from controller.errors import HermeticError, Invalid

Yolo = Annotated[bool, typer.Option("--yolo", help="Let the session run risky commands without asking.")]
Resume = Annotated[str | None, typer.Option("--session", metavar="ID", help="Continue this session.")]

app = typer.Typer()


@app.command()
def run(
    prompt: Annotated[str, typer.Argument(metavar="PROMPT")], yolo: Yolo = False, resume: Resume = None
) -> None:
    """Give the agent one task.

    The answer goes to standard output, and tool activity to standard error. A risky command is asked
    about if standard input is a terminal, and otherwise denied. Ctrl-C interrupts the turn. The exit
    status is 0 only if the turn finished.
    """
    if not prompt.strip():
        raise Invalid("The prompt is empty. Say what the agent should do.")
    with connect() as client:
        session = open_session(client, resume, yolo=yolo)
        ended = watch(Turn(client, session["id"], prompt))
    hint = f"Continue with --session {session['id']}"
    if ended["outcome"] == "interrupted":
        note(f"{why_unfinished(ended)} {hint}", "yellow")
        raise typer.Exit(130)
    if ended["outcome"] != "finished":
        raise HermeticError(f"{why_unfinished(ended)} {hint}")
    note(hint)


def open_session(client: Client, session_id: str | None, *, yolo: bool) -> Json:
    if session_id is None:
        return client.post("/sessions", yolo=yolo)
    if yolo:
        return client.request("PATCH", route("sessions", session_id), json={"yolo": True})
    session = client.get(route("sessions", session_id))
    if session["yolo"]:
        note("This session runs risky commands without asking.", "yellow")
    return session
