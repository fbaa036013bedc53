import json

import pytest

from controller.demo.scripted import call
from tests.support.team import Chat, create_skill, eventually, sh

VIEW = call("skill_view", name="deploy")
SCRIPT = call(
    "skill_manage", action="write_file", name="deploy", file_path="go.sh", file_content="#!/bin/sh\n"
)


def promote(team):
    team.admin.do(create_skill("deploy", "The secret step."), SCRIPT)
    team.admin.approve(team.admin.share("deploy"))


def revoking(team, then):
    """A step during whose model call the skill is revoked."""
    return lambda _: team.admin.ok("POST", "/skills/deploy/revoke", reason="no") and then


@pytest.mark.parametrize("redis_is_down", [False, True])
def test_no_step_begun_after_a_revocation_sees_its_text_or_files(serve, redis_server, redis_is_down):
    team = serve(redis_url=redis_server.url)
    promote(team)
    if redis_is_down:
        redis_server.kill()
    chat = team.user("ana").session()
    _, before, after = chat.do(VIEW, sh("ls ~/.skills/*"), revoking(team, sh("ls ~/.skills")))
    assert ("go.sh" in before, after) == (True, "[exit code 0]")
    assert ["The secret step." in json.dumps(r.body) for r in team.model.requests[-2:]] == [True, False]
    assert "is recalled" in team.model.requests[-1].last
    assert (chat.outcome(), chat.get()["state"]) == ("finished", "idle")


def test_a_yolo_run_that_had_loaded_it_pauses_until_its_owner_speaks(any_team):
    promote(any_team)
    ana = any_team.user("ana")
    chat = ana.session(yolo=True)
    chat.do(VIEW, sh("touch early"), revoking(any_team, sh("touch late")))
    assert (chat.outcome(), chat.get()["state"]) == ("stopped", "paused")
    assert chat.exec("ls")["stdout"] == "early\n"
    ana.ok("POST", f"{chat.path}/rollback")
    assert chat.do(sh("ls")) == ["[exit code 0]"]
    assert chat.get()["state"] == "idle"


def test_a_preview_changes_nothing_and_a_revocation_pauses_the_schedules_that_name_it(any_team):
    promote(any_team)
    ana, admin = any_team.user("ana"), any_team.admin
    for name, skills in [("uses", ["deploy"]), ("other", [])]:
        ana.ok("POST", "/schedules", name=name, prompt="Go.", schedule="0 8 1 1 *", skills=skills)
    run = Chat(ana, ana.ok("POST", "/schedules/uses/run")["session_id"])
    eventually(lambda: run.events("turn_ended"))
    assert ana.get("/skills/deploy/reach").status_code == 403
    preview = admin.ok("GET", "/skills/deploy/reach")
    assert (run.id in preview["sessions"], ana.skills()) == (True, {("deploy", "team")})
    assert admin.ok("POST", "/skills/deploy/revoke", reason="no") == preview
    assert {each["name"]: each["paused"] for each in ana.items("/schedules")} == {
        "uses": True,
        "other": False,
    }


def test_one_version_can_be_revoked_alone(team, ana):
    first = team.promote(ana, "deploy", "One.")
    ana.do(call("skill_manage", action="patch", name="deploy", old_string="One.", new_string="Two."))
    team.admin.approve(ana.share("deploy"))
    assert team.admin.post("/skills/deploy/revoke", json={"reason": "no", "digest": "x"}).status_code == 404
    team.admin.ok("POST", "/skills/deploy/revoke", reason="no", digest=first["digest"], cascade=False)
    assert "Two." in ana.do(VIEW)[0]
    assert ana.post("/skills/deploy/rollback", json={"digest": first["digest"]}).status_code == 403
