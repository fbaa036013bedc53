"""Commands that go to the database itself. Each imports it late, so that the others start quickly."""

import getpass
import sys
from contextlib import closing
from typing import Annotated

import typer

from controller.cli.output import note, say
from controller.errors import OperatorError

app = typer.Typer(name="database", help="Prepare the database. For operators, with its owner's database_url.")


@app.command()
def migrate() -> None:
    """Bring the schema up to date, and the rights of `worker_database_role` with it."""
    from controller.database.engine import NOT_OWNER, Database
    from controller.settings import load_settings

    with closing(Database(load_settings())) as database:
        if not database.migrate():
            raise OperatorError(NOT_OWNER)
    say("The database is up to date.")


@app.command("worker-role")
def worker_role(name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Migrate, then create or update the PostgreSQL role that workers log in as.

    Its password is HERMETIC_WORKER_DATABASE_PASSWORD, or else a line of standard input.
    """
    from controller.database import Database
    from controller.database.roles import MAX_PASSWORD
    from controller.settings import load_settings

    settings = load_settings()
    if settings.worker_database_password:
        password = settings.worker_database_password.get_secret_value()
    elif sys.stdin.isatty():
        password = getpass.getpass("The role's password: ")
    else:
        password = sys.stdin.readline(2 * MAX_PASSWORD).removeprefix("\ufeff").rstrip("\r\n")
    with closing(Database(settings)) as database:
        database.set_worker_role(name, password)
    say(f"The role {name} has a worker's rights and no others.")
    if settings.worker_database_role != name:
        note(f"Set worker_database_role to {name} for the API, so that upgrades keep its rights current.")
