import re

from controller.demo.scripted import call, fail, say
from tests.support.team import Chat, create_skill, eventually, sh

RISKY = "mkdir old; rm -rf old; echo $((6 * 7))-gone"


def test_a_piped_chat(hermetic, ana):
    first = ana.plans.add(
        sh("echo kept > file"), call("memory", action="add", content="Use tabs."), say("One.")
    )
    lines = [first, "", "!cat file; false", "/memory", "/new", "!ls", "/yolo", ana.plans.add(sh(RISKY))]
    result = hermetic(ana, "chat", typed="\n".join([*lines, "/help", "/quit", "!echo too late"]))
    assert result.returncode == 0
    assert re.match(
        r"One\.\nkept\nID +TARGET +SCOPE +CONTENT\n\w+  memory  private  Use tabs\.\nDone\.\n/yolo",
        result.stdout,
    )
    assert "too late" not in result.stdout
    assert "[exit code 1]" in result.stderr
    assert "42-gone" in result.stderr


def test_a_piped_line_never_approves_and_a_failure_ends_the_chat(hermetic, ana):
    lines = [ana.plans.add(sh(RISKY)), "y", ana.plans.add(fail(401, "bad key")), "!echo too late"]
    result = hermetic(ana, "chat", typed="\n".join(lines))
    assert (result.returncode, result.stdout) == (1, "Done.\nDone.\n")
    assert "42-gone" not in result.stderr


def test_a_chat_on_a_terminal_outlives_ctrl_c_and_mistakes(hermetic, ana):
    terminal = hermetic.terminal(ana, "chat")

    def enter(line, then):
        terminal.expect("\n> ")
        terminal.type(f"{line}\n")
        terminal.expect(then)

    enter(ana.plans.add(sh(RISKY), sh("sleep 600")), "or type why not]")
    terminal.type("y\n")
    terminal.expect("42-gone")
    terminal.expect("$ sleep 600")
    terminal.press_ctrl_c()
    terminal.expect("The turn was interrupted.")
    enter("/skils", "There is no command /skils.")
    enter("/skills", "no skills yet")
    enter("\x04", "--session")
    assert terminal.wait() == 0


def test_it_shows_what_a_review_learned(hermetic, serve):
    team = serve(skills__creation_nudge_interval=1)
    team.plans.review = [create_skill("build")]
    result = hermetic(team.admin, "chat", typed=team.plans.add(sh("true")))
    assert result.stderr.count("Background review: Saved the skill build") == 1


def test_learn_a_skill_by_name_and_undo(hermetic, team, ana):
    team.plans.review = [create_skill("build")]
    terminal = hermetic.terminal(ana, "chat")
    terminal.type(f"{team.plans.add(sh('true'))}\n/learn\n")
    eventually(lambda: any(Chat(ana, s["id"]).events("review_finished") for s in ana.items("/sessions")))
    terminal.type("/build it\n/undo\n/quit\n")
    terminal.expect("Lessons taken back: 1.")
    assert terminal.wait() == 0
    assert "[Use the skill build:]" in team.model.requests[-1].prompt
    assert ana.skills() == set()
