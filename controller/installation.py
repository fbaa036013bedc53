"""Binds a home's keys to a database, so that neither is ever used with another's by mistake."""

from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import Column, String, Table, insert, select

from controller.database import Database, metadata
from controller.database.roles import is_limited
from controller.errors import OperatorError
from controller.signing.keys import Keyring, Purpose, create_keys, load_keys

installation = Table("installation", metadata, Column("id", String, primary_key=True))


def open_keys(database: Database, folder: Path, purposes: Iterable[Purpose]) -> Keyring:
    with database.write(lock="installation") as connection:
        known = connection.scalar(select(installation.c.id))
        if known is None:
            if is_limited(connection):
                raise OperatorError("This database has no installation yet. Start `hermetic serve` first.")
            create_keys(folder)
        keyring = load_keys(folder, purposes)
        if known is None:
            connection.execute(insert(installation), {"id": keyring.root.installation})
        else:
            require_own_keys(known, folder)
    return keyring


def require_own_keys(installation_id: str, folder: Path) -> None:
    if installation_id != load_keys(folder, ()).root.installation:
        raise OperatorError(f"The keys in {folder} belong to another database. Restore this one's keys.")
