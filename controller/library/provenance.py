"""Where a revision came from, in the form that people read."""

from pydantic import BaseModel

from controller.accounts import Accounts
from controller.library.holdings import Version
from controller.library.records import Writer
from controller.sessions.events import Observed


class Provenance(BaseModel):
    record: int
    """The index of the signed record in the ledger."""
    author: str
    writer: Writer
    at: int
    parent: str | None
    observed: Observed | None


def provenance_of(version: Version, accounts: Accounts) -> Provenance:
    written, change = version.written, version.provenance
    return Provenance(
        record=written.index,
        author=accounts.name(written.actor),
        writer=change.writer,
        at=written.at,
        parent=change.parent,
        observed=change.observed,
    )
