"""One test for each threat. The attacker may hold real keys, and writes records without the gate."""

import base64
import json

import pytest

from controller.errors import Unverified
from controller.library import records as r
from controller.library.catalog import team_slot
from controller.library.verifier import Verifier, key_for
from controller.signing.envelopes import sign_envelope
from controller.signing.keys import ALL_PURPOSES, create_keys, load_keys

GOOD, OTHER = "a" * 64, "b" * 64
PRIVATE, TEAM = r.Slot(scope="ana", kind="skill", key="k"), team_slot("deploy")
WRITE = r.Write(base=None, parent=None, writer="agent", observed=None)
SHARE = r.Share(proposal="p", base=None, evidence="e")
APPROVE = r.Approve(proposal="p", base=None, sole_reviewer=False)
PROMOTE = r.Promote(proposal="p", base=None)
REVOKE = r.Revoke(digests=(GOOD,), cascade=True, reason="r")
STORY = [("ana", PRIVATE, WRITE), ("ana", TEAM, SHARE), ("rita", TEAM, APPROVE), ("rita", TEAM, PROMOTE)]


class Forge:
    def __init__(self, folder):
        create_keys(folder)
        self.keyring = load_keys(folder, ALL_PURPOSES)
        self.verifier = Verifier(self.keyring.root)
        self.envelopes = []

    def sign(self, actor, slot, change, digest=GOOD, key=None, **fields):
        head = self.verifier.head
        place = {"origin": self.keyring.root.origin, "index": head.size, "prior": head.root.hex(), "at": 0}
        record = r.Record(**place | fields, actor=actor, slot=slot, digest=digest, change=change)
        return sign_envelope(record.to_statement(), key or self.keyring.private(key_for(change)))

    def play(self, steps):
        for step in steps:
            self.envelopes.append(self.sign(*step))
            self.verifier.accept(self.envelopes[-1])
        return self

    def refuses(self, envelope, because):
        head = self.verifier.head
        with pytest.raises(Unverified, match=because):
            self.verifier.accept(envelope)
        assert self.verifier.head == head


@pytest.fixture
def forge(tmp_path):
    return Forge(tmp_path / "keys")


def test_the_honest_story_is_served_to_the_team_only_once_promoted(forge):
    assert not forge.play(STORY[:3]).verifier.holdings.served("ben", GOOD)
    assert forge.play(STORY[3:]).verifier.holdings.served("ben", GOOD)
    assert not forge.play([("root", TEAM, REVOKE)]).verifier.holdings.served("ben", GOOD)


def test_a_strangers_key_is_refused(forge, tmp_path):
    stranger = Forge(tmp_path / "other").keyring.private("provenance")
    forge.refuses(forge.sign(*STORY[0], key=stranger), "no valid signature")


def test_the_log_key_signs_no_record(forge):
    forge.refuses(forge.sign(*STORY[0], key=forge.keyring.private("log")), "no valid signature")


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_workers_key_cannot_share_approve_or_promote(forge, step):
    forge.play(STORY[:step])
    forge.refuses(forge.sign(*STORY[step], key=forge.keyring.private("provenance")), "promotion key")


@pytest.mark.parametrize("actor", ["ben", "team"])
@pytest.mark.parametrize("slot", [PRIVATE, TEAM])
def test_a_write_outside_its_authors_scope_is_refused(forge, actor, slot):
    forge.refuses(forge.sign(actor, slot, WRITE), "outside")


def test_a_workers_key_cannot_remove_a_team_skill(forge):
    forge.play(STORY).refuses(forge.sign("team", TEAM, r.Remove()), "outside")


def test_an_edited_record_is_refused(forge):
    envelope = json.loads(forge.sign(*STORY[0]))
    edited = base64.b64decode(envelope["payload"]).replace(GOOD.encode(), OTHER.encode())
    forge.refuses(json.dumps(envelope | {"payload": base64.b64encode(edited).decode()}).encode(), "signature")


def test_a_dropped_replayed_or_reordered_record_is_refused(forge):
    envelopes = forge.play(STORY).envelopes
    forge.verifier = Verifier(forge.keyring.root)
    forge.verifier.accept(envelopes[0])
    forge.refuses(envelopes[0], "another place")
    forge.refuses(envelopes[2], "another place")


@pytest.mark.parametrize("place", [{"origin": "hermetic/other"}, {"prior": OTHER}, {"index": 7}])
def test_a_record_of_another_ledger_or_fork_is_refused(forge, place):
    forge.refuses(forge.sign(*STORY[0], **place), "another place")


@pytest.mark.parametrize("junk", [b"", b"null", b"[]", b"{}", b"\xff", b"[" * 100_000, "text", None, 3])
def test_junk_is_refused(forge, junk):
    forge.refuses(junk, "signature")


def test_a_field_from_a_newer_release_is_refused(forge):
    statement = json.loads(base64.b64decode(json.loads(forge.sign(*STORY[0]))["payload"]))
    statement["predicate"]["change"]["expires"] = 1
    forge.refuses(sign_envelope(json.dumps(statement).encode(), forge.keyring.private("provenance")), "newer")


def test_sharing_anothers_skill_is_refused(forge):
    forge.play(STORY[:1]).refuses(forge.sign("ben", TEAM, SHARE), "does not hold")


def test_sharing_a_profile_is_refused(forge):
    forge.play([("ana", r.Slot(scope="ana", kind="profile", key="k"), WRITE)])
    forge.refuses(forge.sign("ana", TEAM, SHARE), "only a skill")


def test_self_approval_is_refused_unless_it_says_so(forge):
    forge.play(STORY[:2]).refuses(forge.sign("ana", TEAM, APPROVE), "their own")
    forge.play([("ana", TEAM, APPROVE.model_copy(update={"sole_reviewer": True})), STORY[3]])
    assert forge.verifier.holdings.served("ben", GOOD)


def test_promotion_without_approval_is_refused(forge):
    forge.play(STORY[:2]).refuses(forge.sign(*STORY[3]), "nobody approved")


def test_an_approval_does_not_carry_over_to_other_bytes_names_or_bases(forge):
    forge.play(STORY[:3])
    forge.refuses(forge.sign("rita", TEAM, PROMOTE, OTHER), "other content")
    forge.refuses(forge.sign("rita", team_slot("other"), PROMOTE), "other content")
    forge.refuses(forge.sign("rita", TEAM, r.Promote(proposal="p", base=OTHER)), "another base")


def test_promotion_after_rejection_is_refused(forge):
    forge.play([*STORY[:3], ("rita", TEAM, r.Reject(proposal="p", reason="r"))])
    forge.refuses(forge.sign(*STORY[3]), "not open")


def test_promotion_over_a_stale_base_is_refused(forge):
    rival = {"proposal": "q"}
    forge.play([("ben", r.Slot(scope="ben", kind="skill", key="k"), WRITE, OTHER)])
    forge.play([("ben", TEAM, SHARE.model_copy(update=rival), OTHER)])
    forge.play([("rita", TEAM, APPROVE.model_copy(update=rival), OTHER), *STORY])
    forge.refuses(forge.sign("rita", TEAM, PROMOTE.model_copy(update=rival), OTHER), "stale")


def test_revoked_bytes_cannot_be_written_again(forge):
    forge.play([*STORY, ("root", TEAM, REVOKE)]).refuses(forge.sign(*STORY[0]), "revoked")


def test_revoking_a_private_skill_is_refused(forge):
    forge.play(STORY[:1]).refuses(forge.sign("root", PRIVATE, REVOKE), "never held")
