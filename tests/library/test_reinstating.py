from controller.demo.scripted import call
from tests.support.team import create_skill


def test_revoked_bytes_return_only_by_reinstatement_and_a_new_approval(team, ana):
    team.promote(ana, "deploy")
    assert team.admin.post("/skills/deploy/reinstate", json={"reason": "Why not."}).status_code == 409
    team.admin.ok("POST", "/skills/deploy/revoke", reason="Wrong.")
    assert "revoked" in ana.do(create_skill("deploy"))[0]
    assert ana.post("/skills/deploy/reinstate", json={"reason": "Mine."}).status_code == 403
    back = team.admin.ok("POST", "/skills/deploy/reinstate", reason="A false alarm.")
    ben = team.user("ben")
    assert "until it is approved again" in ben.do(call("skill_view", name="deploy"))[0]
    proposal = team.admin.ok("GET", f"/proposals/{back['proposal']}")
    assert (proposal["author"], proposal["again"]) == ("ana", True)
    assert "A false alarm." in proposal["evidence"]["note"]
    assert team.admin.approve(proposal).is_success
    assert "Run make." in ben.do(call("skill_view", name="deploy"))[0]


def test_recalling_a_users_contributions_takes_theirs_and_what_was_learned_from_it(team, ana):
    ben = team.user("ben")
    team.promote(ana, "anas")
    team.promote(ben, "bens")
    ben.do(call("skill_view", name="anas"), create_skill("child"))
    ana.do(create_skill("waiting"))
    waiting = ana.share("waiting")
    team.admin.ok("POST", "/users/ana/disable", reason="Left.", recall=True)
    assert ben.skills() == {("bens", "team")}
    assert team.admin.ok("GET", f"/proposals/{waiting['id']}")["state"] == "rejected"
