"""Tools that we did not write accept our bundles, and refuse tampered ones."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cli.test_ledger import edited, statement
from tests.support.team import create_skill

GO_PATH = Path("/usr/share/gocode")


@pytest.fixture
def exported(hermetic, team, ana, tmp_path):
    """A bundle that has just been exported, and the public keys by purpose."""
    team.promote(ana, "deploy")
    team.admin.ok("POST", "/skills/deploy/revoke", reason="no")
    hermetic.ok(team.admin, "ledger", "export", tmp_path / "bundle")
    root = team.admin.ok("GET", "/ledger/root")
    return tmp_path / "bundle", {key["purpose"]: key["ed25519"] for key in root["keys"]}


@pytest.mark.skipif(not shutil.which("cosign"), reason="cosign is not on the PATH")
def test_cosign_accepts_our_envelopes_and_refuses_a_tampered_one(exported, tmp_path):
    bundle, keys = exported

    def cosign(envelope, purpose):
        pem = f"-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEA{keys[purpose]}\n-----END PUBLIC KEY-----\n"
        (tmp_path / "key.pem").write_text(pem)
        (tmp_path / "envelope.json").write_bytes(envelope)
        command = (
            "unshare --map-root-user --net cosign verify-blob-attestation --key key.pem"
            " --signature envelope.json --insecure-ignore-tlog --type urn:hermetic:ledger-record:v1"
            f" --digestAlg sha256 --digest {statement(envelope)['predicate']['digest']}"
        )
        result = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True)
        return "accepted" if result.returncode == 0 else result.stderr

    write, *others = bundle.read_bytes().splitlines()[1:]
    assert {cosign(write, "provenance"), *(cosign(other, "promotion") for other in others)} == {"accepted"}
    assert "signatures do not match" in cosign(edited(write), "provenance")
    assert "signatures do not match" in cosign(write, "promotion")


@pytest.mark.skipif(
    not (shutil.which("go") and (GO_PATH / "src/golang.org/x/mod").exists()),
    reason="golang-go and golang-golang-x-mod-dev are not installed",
)
def test_go_accepts_our_checkpoints_and_refuses_tampered_ones(exported, team, tmp_path):
    (bundle, keys), later, program = exported, tmp_path / "later", tmp_path / "check"
    variables = {"GO111MODULE": "off", "GOPATH": str(GO_PATH), "GOCACHE": str(tmp_path / "cache")}
    source = Path(__file__).with_name("check_bundles.go")
    subprocess.run(["go", "build", "-o", program, source], env=os.environ | variables, check=True)
    team.admin.do(create_skill("one"), create_skill("two"))
    sound = team.admin.get("/ledger/bundle").content

    def go(data):
        later.write_bytes(data)
        command = [program, f"hermetic/{team.service.installation}", keys["log"], bundle, later]
        result = subprocess.run(command, capture_output=True, text=True)
        return result.stderr if result.returncode else result.stdout.split()

    assert go(sound) == ["5", "7"]
    envelope = sound.splitlines()[2]
    assert "invalid transparency proof" in go(sound.replace(envelope, edited(envelope)))
    assert "invalid signature" in go(sound.replace(rb"\n7\n", rb"\n6\n"))
