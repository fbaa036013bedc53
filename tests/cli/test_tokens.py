import json

import httpx2


def test_a_user_makes_lists_and_revokes_tokens(team, ana, hermetic):
    made = team.person(hermetic.ok(ana, "tokens", "create", "ci", "--days", "3", "--role", "member").strip())
    assert "ci (this one)" in hermetic.ok(made, "tokens", "list")
    listed = json.loads(hermetic.ok(team.admin, "tokens", "list", "--user", "ana", "--json"))
    hermetic.ok(ana, "tokens", "revoke", listed[1]["id"])
    assert "not valid" in hermetic.fails(made, "tokens", "list")
    assert "revoked: 1" in hermetic.ok(team.admin, "users", "revoke-tokens", "ana")


def test_the_operator_prints_a_link_on_the_services_host(team, ana, hermetic):
    assert "holds no service" in hermetic.fails(team.admin, "users", "link", "ana")
    link = hermetic.ok(None, "users", "link", "ana", HERMETIC_HOME=str(team.home)).strip()
    assert link.startswith(team.url)
    assert "Sign in as ana" in httpx2.get(link, trust_env=False).text
