"""Revoking a team skill or note, and releasing what was quarantined because it was learned from one."""

from pydantic import BaseModel

from controller.accounts import Accounts, Actor
from controller.errors import Conflict, NotFound, Unverified
from controller.library.catalog import Catalog, Library, MemoryEntry, Skill
from controller.library.holdings import Version
from controller.library.records import TEAM, Release, Revoke, Slot
from controller.library.storage import put_attachment
from controller.sessions.store import sessions_that_loaded


class Reach(BaseModel):
    digests: list[str]
    """The versions that are revoked."""
    sessions: list[str]
    """The ids of the sessions that had loaded one."""
    revisions: list[str]
    """The names of the skills and memory entries that are quarantined."""


class Recall:
    def __init__(self, library: Library, accounts: Accounts) -> None:
        self._library = library
        self._accounts = accounts

    def preview(self, actor: Actor, slot: Slot, *, cascade: bool, digest: str | None = None) -> Reach:
        with self._library.reading(actor) as catalog:
            return self._reach(catalog, slot, cascade, digest)

    def revoke(
        self, actor: Actor, slot: Slot, reason: str, *, cascade: bool, digest: str | None = None
    ) -> Reach:
        """Withhold one version, or every one that the team has had, in every scope."""
        with self._library.writing(actor) as (catalog, draft):
            reach, holdings = self._reach(catalog, slot, cascade, digest), draft.holdings
            if all(holdings.is_recalled(d) if cascade else d in holdings.revoked for d in reach.digests):
                raise Conflict(f"That {slot.kind} is already revoked.")
            attached = put_attachment(draft.connection, reason.encode())
            change = Revoke(digests=tuple(reach.digests), cascade=cascade, reason=attached)
            draft.append(actor, slot, reach.digests[-1], change)
            return reach

    def _reach(self, catalog: Catalog, slot: Slot, cascade: bool, digest: str | None) -> Reach:
        history = catalog.holdings.history(slot)
        digests = list(dict.fromkeys(v.digest for v in history if digest in (None, v.digest)))
        if not digests:
            raise NotFound(
                f"The team has no {'such version of the ' * bool(digest)}{slot.kind} {slot.key[:80]!r}."
            )
        catalog.actor.require("revoke skills")
        reached = [v for v in catalog.holdings.descendants(digests) if cascade and v.digest not in digests]
        return Reach(
            digests=digests,
            sessions=sessions_that_loaded(catalog.connection, digests),
            revisions=sorted({self._name(catalog, version) for version in reached}),
        )

    def quarantined(self, actor: Actor) -> list[Skill | MemoryEntry]:
        """What this user may release."""
        with self._library.reading(actor) as catalog:
            return [
                catalog.describe_skill(v) if v.slot.kind == "skill" else catalog.describe_entry(v)
                for v in _releasable(catalog)
            ]

    def release(self, actor: Actor, digest: str) -> None:
        with self._library.writing(actor) as (catalog, draft):
            if not (versions := [version for version in _releasable(catalog) if version.digest == digest]):
                raise NotFound("Nothing of yours with that digest is in quarantine.")
            for version in versions:
                draft.append(actor, version.slot, digest, Release())

    def _name(self, catalog: Catalog, version: Version) -> str:
        if version.slot.kind != "skill":
            return f"{version.slot.kind} entry of {self._accounts.name(version.written.actor)}"
        try:
            return catalog.describe_skill(version).name
        except Unverified:  # damage elsewhere must never block a revocation
            return version.digest


def _releasable(catalog: Catalog) -> list[Version]:
    holdings, actor = catalog.holdings, catalog.actor
    return [
        version
        for scope in [actor.id, *[TEAM] * actor.may("review proposals")]
        for version in holdings.in_scope(scope)
        if (scope, version.digest) in holdings.quarantined and version.digest not in holdings.revoked
    ]
