from contextlib import suppress
from typing import Annotated

import typer

from controller.cli.output import AsJson, confirm, note, one_line, quoted, revealed, say, say_json
from controller.client import Client, Json, connect, route
from controller.errors import HermeticError, NotFound

Digest = Annotated[str, typer.Argument(metavar="DIGEST", help="Or its first 12 characters.")]

app = typer.Typer(
    name="lessons", help="What the agent learned from untrusted content, held until you decide."
)


@app.command("list")
def list_lessons(as_json: AsJson = False) -> None:
    """Show each held lesson, with its diff."""
    with connect() as client:
        lessons = client.items("/lessons")
    if as_json:
        return say_json(lessons)
    return say("\n\n".join(map(_describe, lessons))) if lessons else note("No lessons are held.")


@app.command()
def accept(digest: Digest) -> None:
    """Make a held lesson active, for you alone."""
    _decide(digest, "accept")
    say("Accepted.")


@app.command()
def decline(digest: Digest) -> None:
    """Drop a held lesson."""
    _decide(digest, "decline")
    say("Declined.")


def offer_lessons(client: Client, session_id: str, *, ask: bool) -> None:
    """At the end of a turn. The turn's own result matters more than a library that cannot be read."""
    with suppress(HermeticError):
        held = [
            x
            for x in client.items("/lessons")
            if x["provenance"]["observed"]["events"]["session"] == session_id
        ]
        for lesson in held if ask else ():
            note(_describe(lesson), None)
            action = (
                "accept" if confirm("This session read untrusted content. Keep this lesson?") else "decline"
            )
            client.post(route("lessons", lesson["digest"], action))
        if held and not ask:
            note(f"Lessons held for you to accept: {len(held)}. See `hermetic lessons list`.", "yellow")


def _describe(lesson: Json) -> str:
    title = revealed(one_line(lesson["name"], 80))
    return f"{lesson['digest'][:12]}  {lesson['kind']}: {title}\n{quoted(lesson['diff'])}"


def _decide(prefix: str, action: str) -> None:
    with connect() as client:
        found = [
            x["digest"]
            for x in client.items("/lessons")
            if len(prefix) >= 12 and x["digest"].startswith(prefix)
        ]
        if len(found) != 1:
            raise NotFound("No lesson of yours with that digest is held. See `hermetic lessons list`.")
        client.post(route("lessons", found[0], action))
