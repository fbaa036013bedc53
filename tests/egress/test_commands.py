import os
import subprocess
import sys

from tests.support.team import eventually


def test_secrets_and_hosts_from_the_command_line(serve):
    team = serve(egress__grantable='["*.example.test"]')
    environment = os.environ | {"HERMETIC_URL": team.url, "HERMETIC_TOKEN": team.admin.token}

    def hermetic(*arguments, typed=""):
        command = [sys.executable, "-m", "controller", *arguments]
        done = subprocess.run(command, input=typed, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    chat = team.admin.session()
    hermetic("secrets", "set", "ci", "--host", "a.test", "--only", "read", "--shared", typed="0123456789\n")
    assert "0123456789" in team.service.secrets.values_for(chat.get()["user_id"])
    assert hermetic("secrets", "list").split()[-5:] == ["ci", "a.test", "443", "True", "read"]
    hermetic("secrets", "delete", "ci", "--shared")
    hermetic("hosts", "allow", chat.id, "Git.example.test")
    assert "git.example.test" in hermetic("hosts", "list", chat.id)
    assert eventually(lambda: chat.events("host_granted"))[0]["port"] == 443
