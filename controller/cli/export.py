import sys
from typing import Annotated, Literal

import typer

from controller.cli.output import say
from controller.client import connect, route

app = typer.Typer()


@app.command()
def export(
    session_id: Annotated[str, typer.Argument(metavar="ID")],
    form: Annotated[
        Literal["markdown", "sharegpt", "openai"],
        typer.Option("--format", help="The last two are JSON Lines for fine-tuning."),
    ] = "markdown",
) -> None:
    """Print a session's whole history, with secrets redacted."""
    with connect() as client:
        text = client.get(route("sessions", session_id, "export"), format=form, wrapped="true")["text"]
    if sys.stdout.isatty():
        say(text, end="")
    else:  # a file gets the exact bytes
        with open(sys.stdout.fileno(), "wb", closefd=False) as file:
            file.write(text.encode())
