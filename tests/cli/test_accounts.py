import json


def test_an_admin_manages_a_user_and_exports_the_trail(team, ana, hermetic, tmp_path):
    admin, file = team.admin, tmp_path / "trail.jsonl"
    assert "now reviewer" in hermetic.ok(admin, "users", "role", "ana", "reviewer")
    assert "Disabled ana" in hermetic.ok(admin, "users", "disable", "ana", "--reason", "Left.\x1b[2J")
    assert hermetic.ok(admin, "users", "list").split()[-3:] == ["ana", "reviewer", "disabled"]
    hermetic.ok(admin, "users", "enable", "ana")
    listed = hermetic.ok(admin, "audit", "list", "--action", "user.disabled", "--since", "2020-01-01")
    assert (len(listed.splitlines()), "Left." in listed, "\x1b" in listed) == (2, True, False)
    assert "not a time" in hermetic.fails(admin, "audit", "list", "--since", "yesterday")

    hermetic.ok(admin, "audit", "export", file, "--subject", "ana")
    assert "role admin" in hermetic.fails(ana, "audit", "export", file)
    actions = [json.loads(line)["action"] for line in file.read_text().splitlines()]
    assert actions == ["user.created", "user.role_changed", "user.disabled", "user.enabled"]
    assert not list(tmp_path.glob(".hermetic-*"))
