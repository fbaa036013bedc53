"""The commands that prepare an installation before its first start."""

from controller.signing.keys import PROMOTION_FILE, WORKER_FILES


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def test_create_makes_every_file_that_a_service_would_and_only_once(team, hermetic, tmp_path):
    keys, copy = tmp_path / "keys", tmp_path / "copy"
    hermetic.ok(None, "keys", "create", str(keys))
    made = files(keys)
    assert made.keys() == files(team.home / "keys").keys() == {*WORKER_FILES, PROMOTION_FILE}
    hermetic.ok(None, "keys", "create", str(keys), "--worker-copy", str(copy))
    assert files(keys) == made
    assert files(copy) == {name: made[name] for name in WORKER_FILES}
    assert "holds a promotion key" in hermetic.fails(
        None, "keys", "create", str(keys), "--worker-copy", str(keys)
    )
    assert "promotion.pem is missing" in hermetic.fails(None, "keys", "create", str(copy))


def test_a_database_that_never_answers_is_named(hermetic, tmp_path):
    url = f"postgresql://ana:hunter2@/hermetic?host={tmp_path}"
    result = hermetic(None, "database", "ready", "--wait", "1", HERMETIC_DATABASE_URL=url)
    assert result.returncode != 0
    assert "not ready after 1 seconds. connection" in result.stderr
    assert "hunter2" not in result.stderr
    assert "ready" in hermetic.ok(None, "database", "ready")
