from typing import Annotated, Literal

import typer

from controller.cli.output import AsJson, note, say, say_json, say_listing
from controller.client import connect

app = typer.Typer(name="users", help="The team's people. For admins.")


@app.command()
def add(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    role: Annotated[
        Literal["member", "reviewer", "admin"],
        typer.Option("--role", metavar="ROLE", help="`member`, `reviewer` or `admin`."),
    ] = "member",
    as_json: AsJson = False,
) -> None:
    """Add a user, and print their first token."""
    with connect() as client:
        user = client.post("/users", name=name, role=role)
    if as_json:
        return say_json(user)
    note(f"Added {user['name']} ({user['role']}). Their token for `hermetic login`, shown only now:")
    return say(user["token"])


@app.command("list")
def list_users(as_json: AsJson = False) -> None:
    """List the users and their roles."""
    with connect() as client:
        say_listing(client.items("/users"), as_json, "There are no users.", "name", "role")
