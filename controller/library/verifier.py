"""Decides whether a record may follow those before it. It does no I/O, and the gate obeys it too.

1. A record is signed by a key that the root lists. Only `write`, `remove` and an automatic `share` use the
   provenance key, which workers hold; everything else needs the promotion key.
2. It names this installation, its own index, and the Merkle root of all records before it.
3. Users write and remove only in their own scope, and only over what the slot holds. A write that is
   marked as held takes effect only when its owner accepts it.
4. Only a skill or note that its user wrote can be shared. Removing it withdraws its open proposals.
5. An approval binds digest, base and scope. It is not the author's, unless it says `sole_reviewer`.
6. A promotion needs an approval, a base that is still current, and content that is not revoked.
7. A revocation names only versions that the team's slot has held.
8. An install or uninstall displaces nothing that the team has promoted.

These rules may never tighten, so none depends on how far quarantine reaches. That is the gate's to enforce.
"""

from controller.errors import Unverified
from controller.library import records as r
from controller.library.holdings import Holdings, Proposal, Version
from controller.signing.checkpoints import Checkpoint
from controller.signing.envelopes import open_envelope
from controller.signing.keys import Purpose, Root
from controller.signing.merkle import Tree


def key_for(change: r.Change) -> Purpose:
    private = isinstance(change, r.Write | r.Remove) or (isinstance(change, r.Share) and change.automatic)
    return "provenance" if private else "promotion"


class Verifier:
    def __init__(self, root: Root) -> None:
        self.holdings = Holdings()
        self._origin = root.origin
        self._keys = {purpose: root.trusted(purpose) for purpose in ("provenance", "promotion")}
        self._tree = Tree()

    @property
    def head(self) -> Checkpoint:
        return Checkpoint(self._tree.size, self._tree.root)

    def accept(self, envelope: bytes) -> r.Record:
        """Fold in the next record, or raise `Unverified` and change nothing."""
        try:
            statement, key = open_envelope(envelope, [*self._keys["provenance"], *self._keys["promotion"]])
            record = r.Record.from_statement(statement)
            _require(key in self._keys[key_for(record.change)], f"it needs the {key_for(record.change)} key")
            place = (self._origin, self._tree.size, self._tree.root.hex())
            _require((record.origin, record.index, record.prior) == place, "it was signed for another place")
            self._apply(record)
        except Unverified as error:
            raise Unverified(f"Ledger record {self._tree.size} is refused: {error}.") from None
        self._tree = self._tree.add(envelope)
        return record

    def _apply(self, record: r.Record) -> None:
        holdings, slot = self.holdings, record.slot
        match change := record.change:
            case r.Write():
                _require(slot.scope == record.actor != r.TEAM, "it writes outside its author's scope")
                _require(holdings.base(slot) == change.base, "its base is not what the slot holds")
                _require(record.digest not in holdings.revoked, "its content was revoked")
                holdings.write(Version(slot, record, change))
            case r.Install() | r.Uninstall():
                self._install(record, change)
            case r.Accept() | r.Decline():
                held = holdings.held(slot)
                if held is None or (held.digest, slot.scope) != (record.digest, record.actor):
                    raise Unverified("its author has no such write held")
                if isinstance(change, r.Accept):
                    holdings.place(held)
                holdings.drop_held(slot)
            case r.Remove():
                _require(slot.scope == record.actor != r.TEAM, "it removes outside its author's scope")
                erasable = holdings.writes_of(record.actor).get(slot, []) if slot.kind != "skill" else []
                expected = erasable if change.keep == "nothing" else [holdings.base(slot)]
                _require(record.digest in expected, "the slot holds something else")
                holdings.remove(slot, change.keep)
            case r.Share():
                self._share(record, change)
            case r.Approve():
                proposal = self._pending(record, change)
                own = record.actor in proposal.authors
                _require(not own or change.sole_reviewer, "an author approves their own proposal")
                proposal.decisions.append(record)
            case r.Promote():
                self._promote(record, self._pending(record, change))
            case r.Reject():
                proposal = self._undecided(record, change.proposal)
                proposal.decisions.append(record)
                proposal.outcome = "withdrawn" if record.actor == proposal.shared.actor else "rejected"
            case r.Revoke():
                known = {version.digest for version in holdings.history(slot)}
                named = {record.digest, *change.digests}
                _require(slot.scope == r.TEAM and named <= known, "it revokes what the team never held")
                holdings.revoke(record, change.digests, cascade=change.cascade)
            case r.Release():
                _require(slot.scope in (record.actor, r.TEAM), "it releases another user's revision")
                holdings.quarantined.discard((slot.scope, record.digest))

    def _share(self, record: r.Record, change: r.Share) -> None:
        source = self.holdings.written_by(record.actor, record.digest)
        if source is None:
            raise Unverified("it shares what its author does not hold")
        _require(source.slot.kind == record.slot.kind != "profile", "only a skill or a note can be shared")
        _require(record.slot.scope == r.TEAM, "it does not share with the team")
        _require(self.holdings.base(record.slot) == change.base, "its base is not what the slot holds")
        if change.proposal in self.holdings.proposals:  # the same bytes, from another author
            self._undecided(record, change.proposal).authors.append(record.actor)
            return
        generation = len(self.holdings.history(record.slot))
        facts = change.base, change.evidence, source, generation, change.automatic
        self.holdings.open_proposal(Proposal(change.proposal, record, *facts, authors=[record.actor]))

    def _install(self, record: r.Record, change: r.Install | r.Uninstall) -> None:
        slot, current = record.slot, self.holdings.current(record.slot)
        _require((slot.scope, slot.kind) == (r.TEAM, "skill"), "only the team's skills are installed")
        _require(not (current and current.proposal), "it displaces what the team promoted")
        base = change.base if isinstance(change, r.Install) else record.digest
        _require(self.holdings.base(slot) == base, "its base is not what the slot holds")
        if isinstance(change, r.Install):
            _require(record.digest not in self.holdings.revoked, "its content was revoked")
            self.holdings.place(Version(slot, record, change))
        else:
            self.holdings.vacate(slot)

    def _promote(self, record: r.Record, proposal: Proposal) -> None:
        _require(bool(proposal.decisions), "nobody approved it")
        source = proposal.source
        proposal.outcome = "promoted"
        self.holdings.place(Version(record.slot, source.written, source.provenance, proposal.id))
        # The author's copy would otherwise hide every later version of the team's from them.
        for author in proposal.authors:
            own = self.holdings.written_by(author, source.digest)
            if own and self.holdings.base(own.slot) == source.digest and not self.holdings.held(own.slot):
                self.holdings.vacate(own.slot)

    def _undecided(self, record: r.Record, proposal_id: str) -> Proposal:
        proposal = self.holdings.proposals.get(proposal_id)
        if proposal is None or proposal.outcome:
            raise Unverified("its proposal is not open")
        shared = proposal.shared
        _require((record.slot, record.digest) == (shared.slot, shared.digest), "it is about other content")
        return proposal

    def _pending(self, record: r.Record, change: r.Approve | r.Promote) -> Proposal:
        proposal = self._undecided(record, change.proposal)
        _require(change.base == proposal.base, "it is about another base")
        _require(not self.holdings.is_stale(proposal), "its base is stale")
        _require(record.digest not in self.holdings.revoked, "its content was revoked")
        return proposal


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Unverified(otherwise)
