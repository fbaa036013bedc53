"""Writes to a user's own skills and memory. Each is validated, stored by digest and signed, or refused."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from controller.accounts import Actor
from controller.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge
from controller.ids import new_id
from controller.library.catalog import (
    CATEGORY_FILE,
    ENTRY_FILE,
    SKILL_FILE,
    TARGETS,
    Catalog,
    Library,
    MemoryEntry,
    Target,
)
from controller.library.holdings import Version
from controller.library.ledger import Draft
from controller.library.records import Remove, Slot, Write, Writer
from controller.library.revision import File, Revision
from controller.library.skill_format import check_name, check_skill
from controller.library.storage import get_revision, put_revision
from controller.sessions.events import Observed
from controller.settings.schema import MemorySettings
from controller.signing.salted import new_salt

MAX_HELD = 100

Files = Mapping[str, File]


@dataclass(frozen=True)
class Author:
    actor: Actor
    writer: Writer
    observed: Observed | None = None

    @property
    def held(self) -> tuple[str, ...]:
        """Why this author's writes wait for their owner."""
        return ("untrusted-content",) * bool(self.observed and self.observed.untrusted)

    def began(self, version: Version) -> bool:
        theirs, ours = version.provenance.observed, self.observed
        return bool(theirs and ours and theirs.events.session == ours.events.session)

    def require_may_remove(self) -> None:
        if self.held:
            raise Forbidden(
                "This session has read untrusted content, so it may remove nothing. Tell the user."
            )


@dataclass(frozen=True)
class Written:
    digest: str
    changed: bool = True
    quarantined: bool = False
    held: bool = False


class Gate:
    def __init__(self, library: Library, settings: MemorySettings) -> None:
        self._library = library
        self.limits: dict[Target, int] = {}
        """Characters that each enabled store may hold."""
        if settings.memory_enabled:
            self.limits["memory"] = settings.memory_char_limit
        if settings.user_profile_enabled:
            self.limits["user"] = settings.user_char_limit

    def create_skill(self, author: Author, name: str, files: Files) -> Written:
        revision = _valid_skill(name, files)
        with self._library.writing(author.actor) as (catalog, draft):
            if existing := catalog.find(name):
                if existing.digest == revision.digest:
                    return Written(revision.digest, changed=False)
                raise Conflict(f"The skill {name} exists. View it, then patch it.")
            return _write(draft, author, catalog.private_slot(name), revision, parent=None)

    def change_skill(self, author: Author, name: str, change: Callable[[Revision], Files]) -> Written:
        """Changing one of the team's skills makes a private version of it."""
        with self._library.writing(author.actor) as (catalog, draft):
            slot = catalog.private_slot(name)
            if (held := draft.holdings.held(slot)) and author.began(held):
                old, parent = get_revision(draft.connection, held.digest), held.provenance.parent
            else:
                _, old = catalog.open(name)
                parent = old.digest
            revision = _valid_skill(name, change(old))
            if revision.digest == old.digest:
                return Written(revision.digest, changed=False)
            return _write(draft, author, slot, revision, parent=parent)

    def delete_skill(self, author: Author, name: str) -> None:
        author.require_may_remove()
        actor = author.actor
        with self._library.writing(actor) as (catalog, draft):
            slot = catalog.private_slot(name)
            if digest := draft.holdings.base(slot):
                draft.append(actor, slot, digest, Remove())
            else:
                catalog.open(name)
                raise Forbidden(f"The skill {name} is the team's. Only an admin can revoke it.")

    def remember(self, author: Author, target: Target, content: str, replacing: str | None = None) -> Written:
        """Add an entry, or replace the one that holds the text `replacing`."""
        if not (content := content.strip()):
            raise Invalid("A memory entry needs some content.")
        with self._library.writing(author.actor) as (catalog, draft):
            entries = self._entries(catalog, target)
            old = None if replacing is None else _only_match(entries, replacing)
            if same := next((entry for entry in entries if entry.content == content), None):
                if old and old != same:
                    author.require_may_remove()
                    draft.append(
                        author.actor, _entry_slot(author.actor, target, old.id), old.digest, Remove()
                    )
                return Written(same.digest, changed=old not in (None, same))
            self._check_room(target, [entry for entry in entries if entry != old], content)
            slot = _entry_slot(author.actor, target, old.id if old else new_id())
            # Entries are short enough to guess, so the salt keeps their digests from giving them away.
            revision = Revision({ENTRY_FILE: File(content.encode()), "SALT": File(new_salt())})
            return _write(draft, author, slot, revision, parent=old.digest if old else None)

    def forget(self, author: Author, target: Target, containing: str) -> None:
        author.require_may_remove()
        actor = author.actor
        with self._library.writing(actor) as (catalog, draft):
            entry = _only_match(self._entries(catalog, target), containing)
            draft.append(actor, _entry_slot(actor, target, entry.id), entry.digest, Remove())

    def check_room(self, catalog: Catalog, entry: MemoryEntry) -> None:
        others = [other for other in self._entries(catalog, entry.target) if other.id != entry.id]
        self._check_room(entry.target, others, entry.content)

    def _entries(self, catalog: Catalog, target: Target) -> list[MemoryEntry]:
        if target not in self.limits:
            raise Forbidden(f"The {target} store is turned off here.")
        return [entry for entry in catalog.memory() if (entry.target, entry.scope) == (target, "private")]

    def _check_room(self, target: Target, others: list[MemoryEntry], content: str) -> None:
        size = len(content) + sum(len(entry.content) for entry in others)
        if size > self.limits[target]:
            raise TooLarge(
                f"That would take the {target} store to {size} of its {self.limits[target]} characters. "
                "Shorten it, or first merge or remove entries."
            )


def _valid_skill(name: str, files: Files) -> Revision:
    check_name(name)
    if SKILL_FILE not in files:
        raise Invalid(f"A skill must have a {SKILL_FILE}.")
    revision = Revision(dict(files))
    revision.check()
    check_skill(name, files[SKILL_FILE].data)
    if CATEGORY_FILE in files and not re.fullmatch(r"[\w /-]{1,64}", files[CATEGORY_FILE].text() or ""):
        raise Invalid("A category is 1 to 64 letters, digits, spaces, hyphens and slashes.")
    return revision


def _write(draft: Draft, author: Author, slot: Slot, revision: Revision, parent: str | None) -> Written:
    if revision.digest in draft.holdings.revoked:
        raise Forbidden("An admin revoked exactly this content, so it cannot be saved again.")
    holdings = draft.holdings
    if author.held and not holdings.held(slot) and len(holdings.held_in(slot.scope)) >= MAX_HELD:
        raise TooLarge(f"{MAX_HELD} lessons are already waiting for the user to accept or decline them.")
    put_revision(draft.connection, revision)
    change = Write(
        base=holdings.base(slot),
        parent=parent,
        writer=author.writer,
        observed=author.observed,
        held=author.held,
    )
    draft.append(author.actor, slot, revision.digest, change)
    return Written(
        revision.digest,
        quarantined=not holdings.is_active(slot.scope, revision.digest),
        held=bool(author.held),
    )


def _entry_slot(actor: Actor, target: Target, entry_id: str) -> Slot:
    return Slot(scope=actor.id, kind=TARGETS[target], key=entry_id)


def _only_match(entries: list[MemoryEntry], text: str) -> MemoryEntry:
    if not (text := text.strip()):
        raise Invalid("Say which entry, with a piece of its text in old_text.")
    matches = [e for e in entries if e.content == text] or [e for e in entries if text in e.content]
    if not matches:
        raise NotFound("No entry holds that text. Copy a piece of the entry exactly.")
    if len(matches) > 1:
        raise Conflict(f"{len(matches)} entries hold that text. Give a longer piece.")
    return matches[0]
