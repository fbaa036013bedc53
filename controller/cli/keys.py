"""The operator's commands. They work on the home folder and the database, not through the API."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from controller.cli.output import AsJson, note, say, say_listing
from controller.errors import OperatorError

if TYPE_CHECKING:
    from controller.library.custody import Custody

MAX_KEY_FILE = 16 << 10
HAND_OUT = "Give the new keys/root.json to whoever verifies the ledger or pulls skills."

Key = Annotated[str, typer.Argument(metavar="KEY", help="The start of its id or fingerprint, or a purpose.")]

app = typer.Typer(name="keys", help="The signing keys and reviewers' SSH keys. Run these where the keys are.")


@app.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List every key that the root has ever held."""
    from controller.library.custody import named_keys
    from controller.signing.keys import PublicKey

    with _custody() as custody:
        root = custody.root
    rows = []
    for name, key in named_keys(root).items():
        if isinstance(key, PublicKey):
            holder, retired = str(key.purpose), key != root.listed(key.purpose)[-1]
        else:
            holder, retired = f"reviewer {key.name}", key.retired
        state = "retired" if retired else "in use"
        if key.compromised_from is not None:
            state = f"compromised from record {key.compromised_from}"
        rows.append({"id": name, "holder": holder, "state": state})
    say_listing(rows, as_json, "", "id", "holder", "state")


@app.command()
def rotate(
    purpose: Annotated[
        Literal["provenance", "log", "promotion"],
        typer.Argument(metavar="PURPOSE", help="`provenance`, `log` or `promotion`."),
    ],
) -> None:
    """Replace a key. Old records still verify, and running processes follow."""
    with _custody() as custody:
        say(f"The {purpose} key is now {custody.rotate(purpose)}. {HAND_OUT}")


@app.command("add-reviewer")
def add_reviewer(
    name: Annotated[str, typer.Argument(metavar="USER")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Their public key: Ed25519 or RSA.")],
) -> None:
    """List a reviewer's own SSH key in the root."""
    from controller.library.revision import File

    with file.open("rb") as opened:
        text = File(opened.read(MAX_KEY_FILE)).text() or ""
    with _custody() as custody:
        added = custody.add_reviewer(name, text.removeprefix("\ufeff"))
    say(f"{name} can now sign approvals with {added}. {HAND_OUT}")


@app.command()
def retire(key: Key) -> None:
    """Stop accepting a reviewer's SSH key. What it has signed stands."""
    with _custody() as custody:
        custody.retire(key)
    say("That key signs no more approvals.")


@app.command()
def compromised(
    key: Key,
    since: Annotated[int, typer.Option(metavar="RECORD", min=0, help="The first record in doubt.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Declare a key compromised, replace it, and list what must be approved again.

    All that is listed is withheld. The team's goes back to the reviewers as proposals, installed skills
    return at the next start, and owners release their own with `hermetic skills release`.
    """
    with _custody() as custody:
        doubted = [item.model_dump() for item in custody.declare_compromised(key, since)]
    rows = doubted if as_json else [item | {"proposal": item["proposal"] or ""} for item in doubted]
    say_listing(rows, as_json, "Nothing in use rested on it.", "owner", "kind", "name", "digest", "proposal")
    note(HAND_OUT)


@contextmanager
def _custody() -> Iterator["Custody"]:
    from controller.database import Database
    from controller.installation import open_keys
    from controller.library.custody import Custody
    from controller.library.ledger import Ledger
    from controller.library.sharing import Sharing
    from controller.settings import load_settings
    from controller.signing.keys import ALL_PURPOSES

    settings = load_settings()
    if not (settings.home / "keys" / "root.json").exists():
        raise OperatorError(
            f"There are no keys in {settings.home}. Run this with the service's own settings."
        )
    with closing(Database(settings)) as database:
        database.migrate()
        keyring = open_keys(database, settings.home / "keys", ALL_PURPOSES)
        ledger = Ledger(database, keyring, settings.home / "ledger-head")
        yield Custody(database, ledger, Sharing(settings.skills))
