"""The way from a user's own scope to the team's: share, then approve or reject."""

from typing import Any

from pydantic import BaseModel

from controller.accounts import Accounts, Actor
from controller.accounts.users import is_sole_reviewer
from controller.database import Page, Paging
from controller.errors import Conflict, Forbidden, Invalid, NotFound
from controller.ids import new_id
from controller.library import records as r
from controller.library.catalog import Catalog, Library, team_slot
from controller.library.holdings import Proposal, ProposalState
from controller.library.provenance import Provenance, provenance_of
from controller.library.revision import Revision, diff
from controller.library.storage import get_attachment, get_revision, put_attachment
from controller.sessions.store import Sessions

WHY_CLOSED = {
    "promoted": "It was promoted already.",
    "revoked": "It was promoted, then revoked.",
    "rejected": "It was rejected.",
    "conflict": "The team's version has changed since it was shared. Its author can share it again.",
    "withdrawn": "Its author took it back, or it was revoked or learned from something that was.",
}


class Evidence(BaseModel):
    note: str = ""
    events: list[dict[str, Any]] = []
    """Copies, which stay when the session is deleted."""


class Decision(BaseModel):
    action: str
    by: str
    at: int
    sole_reviewer: bool = False
    reason: str | None = None


class Summary(BaseModel):
    id: str
    kind: r.Kind
    name: str
    digest: str
    base: str | None
    state: ProposalState
    author: str
    created_at: int


class Detail(Summary):
    diff: str
    provenance: Provenance
    evidence: Evidence | None
    decisions: list[Decision]
    warnings: list[str]


class Proposals:
    def __init__(self, library: Library, accounts: Accounts, sessions: Sessions) -> None:
        self._library = library
        self._accounts = accounts
        self._sessions = sessions

    def share(self, actor: Actor, name: str, note: str, events: list[int]) -> Summary:
        """Sharing what is already pending returns that proposal."""
        with self._library.reading(actor) as catalog:
            if not catalog.find(name, "private") and catalog.find(name, "team"):
                raise Conflict(f"The team already has {name}, and you have no version of your own.")
            version, _ = catalog.open(name, "private")
        evidence = Evidence(note=note, events=self._copy(actor, version.provenance, events))
        with self._library.writing(actor) as (catalog, draft):
            slot, holdings = team_slot(name), draft.holdings
            if catalog.find(name, "private") != version:
                raise Conflict(f"The skill {name} has just changed. Look at it, then share it again.")
            if holdings.base(slot) == version.digest:
                raise Conflict(f"The team already has this version of {name}.")
            for proposal in holdings.proposals.values():
                same = (proposal.shared.actor, proposal.shared.digest) == (actor.id, version.digest)
                if same and holdings.state_of(proposal) == "pending":
                    return self._summary(catalog, proposal)
            attached = put_attachment(draft.connection, evidence.model_dump_json().encode())
            change = r.Share(proposal=new_id(), base=holdings.base(slot), evidence=attached)
            draft.append(actor, slot, version.digest, change)
            return self._summary(catalog, holdings.proposals[change.proposal])

    def page(self, actor: Actor, state: ProposalState | None, paging: Paging) -> Page[Summary]:
        """Oldest first."""
        with self._library.reading(actor) as catalog:
            wanted = (
                self._summary(catalog, proposal)
                for proposal in catalog.holdings.proposals.values()
                if _may_see(actor, proposal) and state in (None, catalog.holdings.state_of(proposal))
            )
            return paging.sort(wanted, lambda summary: summary.id)

    def get(self, actor: Actor, proposal_id: str) -> Detail:
        with self._library.reading(actor) as catalog:
            proposal, connection = _find(catalog, proposal_id), catalog.connection
            old = get_revision(connection, proposal.base) if proposal.base else Revision({})
            new = get_revision(connection, proposal.shared.digest)
            evidence = get_attachment(connection, proposal.evidence)
            summary = self._summary(catalog, proposal)
            decisions = [self._decision(catalog, record) for record in proposal.decisions]
            warnings = [
                self._warning(catalog, record)
                for record in catalog.holdings.revoked_ancestors(proposal.source)
            ]
        return Detail(
            **summary.model_dump(),
            diff=diff(old, new),
            provenance=provenance_of(proposal.source, self._accounts),
            evidence=Evidence.model_validate_json(evidence) if evidence else None,
            decisions=decisions,
            warnings=warnings,
        )

    def approve(self, actor: Actor, proposal_id: str, digest: str) -> Summary:
        """One approval promotes."""
        with self._library.writing(actor) as (catalog, draft):
            proposal = _find(catalog, proposal_id)
            actor.require("review proposals")
            shared = proposal.shared
            if (state := draft.holdings.state_of(proposal)) != "pending":
                raise Conflict(f"This proposal cannot be approved. {WHY_CLOSED[state]}")
            if digest != shared.digest:
                raise Conflict("That is not this proposal's digest. Look at the proposal again.")
            own = shared.actor == actor.id
            if own and not is_sole_reviewer(draft.connection, actor):
                raise Forbidden("You cannot approve your own proposal. Ask another reviewer.")
            get_revision(draft.connection, digest)
            approval = r.Approve(proposal=proposal.id, base=proposal.base, sole_reviewer=own)
            draft.append(actor, shared.slot, digest, approval)
            draft.append(actor, shared.slot, digest, r.Promote(proposal=proposal.id, base=proposal.base))
            return self._summary(catalog, proposal)

    def reject(self, actor: Actor, proposal_id: str, reason: str) -> Summary:
        """By its author, this withdraws it."""
        with self._library.writing(actor) as (catalog, draft):
            proposal = _find(catalog, proposal_id)
            if proposal.shared.actor != actor.id:
                actor.require("review proposals")
            if proposal.outcome:
                raise Conflict(f"This proposal cannot be rejected. {WHY_CLOSED[proposal.outcome]}")
            change = r.Reject(proposal=proposal.id, reason=put_attachment(draft.connection, reason.encode()))
            draft.append(actor, proposal.shared.slot, proposal.shared.digest, change)
            return self._summary(catalog, proposal)

    def _copy(self, actor: Actor, write: r.Write, numbers: list[int]) -> list[dict[str, Any]]:
        if not numbers:
            return []
        span = write.observed.events if write.observed else None
        if span is None or not all(1 <= seq <= span.last for seq in numbers):
            raise Invalid("Evidence must be events of the session that taught the skill, from before it did.")
        entries = self._sessions.entries(
            actor, span.session, min(numbers) - 1, max(numbers) - min(numbers) + 1
        )
        return [entry.as_json() for entry in entries if entry.seq in numbers]

    def _summary(self, catalog: Catalog, proposal: Proposal) -> Summary:
        shared = proposal.shared
        return Summary(
            id=proposal.id,
            kind=shared.slot.kind,
            name=shared.slot.key,
            digest=shared.digest,
            base=proposal.base,
            state=catalog.holdings.state_of(proposal),
            author=self._accounts.name(shared.actor),
            created_at=shared.at,
        )

    def _warning(self, catalog: Catalog, revocation: r.Record) -> str:
        assert isinstance(revocation.change, r.Revoke)
        reason = get_attachment(catalog.connection, revocation.change.reason) or b"the reason was erased"
        admin = self._accounts.name(revocation.actor)
        return f"It was learned from {revocation.slot.key}, which {admin} revoked: {reason.decode()}"

    def _decision(self, catalog: Catalog, record: r.Record) -> Decision:
        change = record.change
        reason = get_attachment(catalog.connection, change.reason) if isinstance(change, r.Reject) else None
        return Decision(
            action=change.action,
            by=self._accounts.name(record.actor),
            at=record.at,
            sole_reviewer=isinstance(change, r.Approve) and change.sole_reviewer,
            reason=reason.decode() if reason else None,
        )


def _may_see(actor: Actor, proposal: Proposal) -> bool:
    return proposal.shared.actor == actor.id or actor.may("review proposals")


def _find(catalog: Catalog, proposal_id: str) -> Proposal:
    proposal = catalog.holdings.proposals.get(proposal_id)
    if proposal is None or not _may_see(catalog.actor, proposal):
        raise NotFound("There is no such proposal.")
    return proposal
