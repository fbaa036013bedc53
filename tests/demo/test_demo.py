import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from controller.client import Client
from controller.demo.script import SKILL, script
from controller.demo.scripted import Answer, ScriptedModel, say


@pytest.fixture
def demo(tmp_path, bubblewrap):
    """Starts the demo, with a model in config.yaml if given a script. It must leave nothing behind."""
    scratch, home = tmp_path / "scratch", tmp_path / "home"
    scratch.mkdir()
    home.mkdir()
    with ExitStack() as stack:

        def start(*arguments, model=None):
            config = "sandbox:\n  backend: bubblewrap\ndatabase_url: not-a-database\n"
            if model:
                url = stack.enter_context(ScriptedModel(model)).base_url
                config += f"model:\n  name: mine\n  base_url: {url}\n"
            (home / "config.yaml").write_text(config)
            env = os.environ | {"TMPDIR": str(scratch), "HERMETIC_REDIS_URL": "not-a-redis"}
            command = [sys.executable, "-m", "controller", "demo", *arguments]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, env=env, text=True, **pipes))
            stack.callback(process.terminate)
            return process

        yield start
    assert list(scratch.iterdir()) == []
    assert [file.name for file in home.iterdir()] == ["config.yaml"]
    assert not [line for line in command_lines() if str(scratch).encode() in line]


def command_lines():
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            yield file.read_bytes()
        except OSError:
            continue


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, seen + process.stderr.read()
        seen += line
    return seen


def test_the_story_holds_and_keep_leaves_the_service_running(demo):
    process = demo("--keep")
    told = read_until(process, "# admin")
    for part in (
        "scripted",
        "UnicodeDecodeError",
        "KeyError",
        "and got the right total",
        "All 8 steps held.",
    ):
        assert part in told
    url, token = re.search(r"HERMETIC_URL=(\S+)", told)[1], re.search(r"=(\S+)  # ana", told)[1]
    with Client(url, token) as ana:
        assert [proposal["name"] for proposal in ana.items("/proposals")] == [SKILL]
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)


def test_a_configured_model_may_name_its_skill_as_it_likes(demo):
    def renaming(request):
        answer = script(request)
        return Answer(answer.text, tuple((tool, text.replace(SKILL, "sums")) for tool, text in answer.calls))

    process = demo(model=renaming)
    told, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    assert "skill_view sums" in told
    assert "scripted" not in told


def test_it_fails_with_a_model_that_learns_nothing(demo):
    process = demo(model=lambda request: script(request) if "terminal" in request.tool_names else say("No."))
    told, errors = process.communicate(timeout=120)
    assert process.returncode == 1
    assert errors.startswith("hermetic: Step 2 did not hold (A background review writes a skill).")
    assert told.count("✓") == 1


def test_ctrl_c_leaves_nothing_behind(demo):
    process = demo(model=lambda request: Answer(ending="stall") if request.results else script(request))
    read_until(process, "UnicodeDecodeError")
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
