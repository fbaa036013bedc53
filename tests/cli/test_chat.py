from controller.demo.scripted import call, fail, say
from tests.support.team import create_skill, sh

RISKY = "mkdir old; rm -rf old; echo $((6 * 7))-gone"


def test_a_piped_chat(hermetic, ana):
    first = ana.plans.add(
        sh("echo kept > file"), call("memory", action="add", content="Use tabs."), say("One.")
    )
    lines = [first, "", "!cat file; false", "/memory", "/new", "!ls", "/yolo", ana.plans.add(sh(RISKY))]
    result = hermetic(ana, "chat", typed="\n".join([*lines, "/help", "/quit", "!echo too late"]))
    assert result.returncode == 0
    assert result.stdout.startswith(
        "One.\nkept\nTARGET  SCOPE    CONTENT\nmemory  private  Use tabs.\nDone.\n/yolo"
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

    enter(ana.plans.add(sh(RISKY), sh("sleep 600")), "[y/N]")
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
