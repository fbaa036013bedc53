"""The ledger in SQL. Each process verifies every record once, and catches up before each use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, LargeBinary, bindparam, cast, insert, select, update

from controller.accounts import Actor, audit
from controller.clock import now
from controller.database import Database
from controller.errors import OperatorError, Unverified
from controller.home import locked, write_private
from controller.library.holdings import Holdings
from controller.library.records import Change, Record, Remove, Slot, Write
from controller.library.tables import records
from controller.library.verifier import Verifier, key_for
from controller.signing.checkpoints import Checkpoint, open_checkpoint, sign_checkpoint
from controller.signing.envelopes import sign_envelope
from controller.signing.keys import Keyring, Root

BATCH = 500
# SQLite lets whoever edits a row leave text in it.
_envelope = cast(records.c.envelope, LargeBinary).label("envelope")
_checkpoint = cast(records.c.checkpoint, LargeBinary).label("checkpoint")
_rows = select(records.c.position, _envelope, _checkpoint)
_since = _rows.where(records.c.position >= bindparam("first")).order_by(records.c.position)
_CUT_OFF = "The ledger has lost records that were seen before. Restore the latest backup of the database."


@dataclass(frozen=True)
class Draft:
    """An open transaction on the ledger."""

    connection: Connection
    _verifier: Verifier
    _keyring: Keyring

    @property
    def holdings(self) -> Holdings:
        return self._verifier.holdings

    @property
    def root(self) -> Root:
        return self._keyring.root

    def append(self, actor: Actor, slot: Slot, digest: str, change: Change) -> None:
        head = self._verifier.head
        record = Record(
            origin=self._keyring.root.origin,
            index=head.size,
            prior=head.root.hex(),
            at=now(),
            actor=actor.id,
            slot=slot,
            digest=digest,
            change=change,
        )
        envelope = sign_envelope(record.to_statement(), self._keyring.private(key_for(change)))
        self._verifier.accept(envelope)
        checkpoint = sign_checkpoint(self._verifier.head, self._keyring)
        row = {"position": record.index, "envelope": envelope, "checkpoint": checkpoint}
        self.connection.execute(insert(records), row)
        if not isinstance(change, Write | Remove):
            facts = change.model_dump(include={"proposal", "signed_on", "cascade"}, exclude_none=True)
            facts |= {"digest": digest, "record": record.index}
            audit.record(self.connection, actor, f"gate.{change.action}", str(slot), **facts)

    def sign_head_again(self) -> None:
        """With the present log key."""
        last = update(records).where(records.c.position == self._verifier.head.size - 1)
        self.connection.execute(last.values(checkpoint=sign_checkpoint(self._verifier.head, self._keyring)))


class Ledger:
    def __init__(self, database: Database, keyring: Keyring, head_file: Path) -> None:
        self._database = database
        self._keyring = keyring
        self._head_file = head_file
        self._verifier = Verifier(keyring.root)
        self._checkpoint = b""
        """The signed form of the verifier's head, unless that is still to be checked or committed."""
        self._head_note: tuple[bytes | None, Checkpoint | None] = None, None
        self._lock = threading.Lock()

    @property
    def keyring(self) -> Keyring:
        try:
            return self._keyring.refreshed()
        except OperatorError as error:
            raise Unverified(str(error)) from None

    @property
    def root(self) -> Root:
        return self.keyring.root

    @contextmanager
    def reading(self) -> Iterator[tuple[Holdings, Connection]]:
        with self._lock, self._database.read() as connection:
            self._catch_up(connection)
            yield self._verifier.holdings, connection

    @contextmanager
    def writing(self) -> Iterator[Draft]:
        with self._lock:
            before = None
            try:
                with self._database.write(lock="ledger") as connection:
                    self._catch_up(connection)
                    before = self._verifier.head
                    yield Draft(connection, self._verifier, self._keyring)
            except BaseException:
                if before not in (None, self._verifier.head):  # it holds records that were rolled back
                    self._verifier, self._checkpoint = Verifier(self._keyring.root), b""
                raise
            if before != self._verifier.head:
                self._remember(sign_checkpoint(self._verifier.head, self._keyring))

    def stored(self) -> tuple[bytes, Iterator[bytes]]:
        """The last checkpoint and the envelopes up to it, unverified. A slow reader holds up nobody."""
        with self._database.read() as connection:
            last = connection.execute(_rows.order_by(records.c.position.desc()).limit(1)).first()
        if last is None:
            return sign_checkpoint(Verifier(self.root).head, self._keyring), iter(())
        return last.checkpoint, self._envelopes(last.position)

    def _envelopes(self, last: int) -> Iterator[bytes]:
        batch, first = _since.where(records.c.position <= last).limit(BATCH), 0
        while True:
            with self._database.read() as connection:
                rows = connection.execute(batch, {"first": first}).all()
            yield from (row.envelope for row in rows)
            if len(rows) < BATCH:
                return
            first = rows[-1].position + 1

    def _catch_up(self, connection: Connection) -> None:
        # Read before the rows: another process remembers a head only after it has committed it.
        expected = self._remembered()
        verifier = self._verifier
        known = verifier.head.size
        rows = connection.execute(_since, {"first": max(known - 1, 0)}).all()
        # Read after them: a key is in the root before it signs.
        if self._follow_keys():
            return self._catch_up(connection)
        unchanged = self._checkpoint and [row.checkpoint for row in rows] == [self._checkpoint]
        if unchanged and not (expected and expected.size > known):
            return None
        if known and not rows:
            raise Unverified(_CUT_OFF)
        for row in rows[bool(known) :]:
            verifier.accept(row.envelope)
            if expected and expected.size == verifier.head.size and expected != verifier.head:
                self._verifier = Verifier(self._keyring.root)
                raise Unverified(_CUT_OFF)
        if expected and expected.size > verifier.head.size:
            raise Unverified(_CUT_OFF)
        if rows:
            if open_checkpoint(rows[-1].checkpoint, self._keyring.root, latest=True) != verifier.head:
                raise Unverified("The ledger's last checkpoint does not match its records.")
            self._remember(rows[-1].checkpoint)
        return None

    def _follow_keys(self) -> bool:
        """Whether the root has changed, so that every record must be weighed again."""
        before, self._keyring = self._keyring, self.keyring
        if changed := before is not self._keyring and before.root != self._keyring.root:
            self._verifier, self._checkpoint = Verifier(self._keyring.root), b""
        return changed

    def _remembered(self) -> Checkpoint | None:
        try:
            note = self._head_file.read_bytes()
        except FileNotFoundError:
            return None
        if note != self._head_note[0]:
            self._head_note = note, open_checkpoint(note, self.root)
        return self._head_note[1]

    def _remember(self, checkpoint: bytes) -> None:
        with locked(self._head_file):
            remembered = self._remembered()
            if remembered is None or remembered.size < self._verifier.head.size:
                write_private(self._head_file, checkpoint)
        self._checkpoint = checkpoint
