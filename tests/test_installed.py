"""Hermetic as a user installs it: outside the checkout, with only what the distribution carries."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ["controller", "sandbox_image"]
BASE_IMAGE = "HERMETIC_SANDBOX__BASE_IMAGE"

pytestmark = pytest.mark.timeout(900)


def run(*command, cwd, env=None):
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def uv():
    found = shutil.which("uv", path=ROOT / ".tools") or shutil.which("uv")
    if not found:
        pytest.skip("uv is not installed. Run scripts/setup.")
    return found


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree as it stands, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("source")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        if file.name != ".git":
            shutil.copy(file, folder)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", *identity, "commit", "--no-verify", "-m", "Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, uv, source, tmp_path_factory):
    """The root of a new virtual environment that holds Hermetic and no development tool."""
    folder = tmp_path_factory.mktemp(request.param)
    python = ["--python", sys.executable]
    if request.param == "wheel":
        run(uv, "build", *python, "--out-dir", folder, cwd=source)
        (requirement,) = folder.glob("*.whl")
    else:
        requirement = f"git+{source.as_uri()}"
    # Locked versions, so that a new release of a dependency cannot fail an unrelated change.
    locked = run(uv, "export", *python, "--frozen", "--no-hashes", "--no-emit-project", cwd=source)
    (folder / "locked.txt").write_text(locked)
    run(uv, "venv", *python, "venv", cwd=folder)
    run(uv, "pip", "install", "--python", folder / "venv", "-c", "locked.txt", requirement, cwd=folder)
    return folder / "venv"


def test_every_file_of_the_packages_is_installed(installed, source):
    (site,) = installed.glob("lib/*/site-packages")
    files = run("git", "ls-files", *PACKAGES, cwd=source).splitlines()
    assert "controller/errors.py" in files
    assert [file for file in files if not (site / file).is_file()] == []


def test_the_demo_passes(installed, tmp_path):
    ours = ("HERMETIC_", "OPENAI_", "PYTHONPATH", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment["HERMETIC_HOME"] = str(tmp_path / "home")
    if BASE_IMAGE in os.environ:
        environment[BASE_IMAGE] = os.environ[BASE_IMAGE]
    elif shutil.which("bwrap"):
        environment["HERMETIC_SANDBOX__BACKEND"] = "bubblewrap"
    else:
        pytest.skip(f"No sandbox: install bubblewrap, or set {BASE_IMAGE} to use Docker.")
    assert "scripted" in run(installed / "bin/hermetic", "demo", cwd=tmp_path, env=environment).lower()
