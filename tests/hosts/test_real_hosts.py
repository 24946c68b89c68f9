"""The same stories in real Claude Code, Codex and pi. Only the model is scripted."""

import psutil

from tests.hosts.rig.model import INPUT_TOKENS, OUTPUT_TOKENS
from tests.hosts.rig.stage import until
from tests.hosts.steps import approve, complete, plan, propose, seat_of
from tests.support import GOALROOM


def test_a_goal_is_carried_to_completion_by_a_loop_that_ends_by_itself(stage, host):
    lead = host.start("lead", headless=True)
    assert "[goalroom]" not in lead.heard
    plan(lead, "Write app.txt")
    lead.answer("I have a plan.")

    assert "automatic turn 1 of 80" in lead.heard
    assert "Write app.txt" in lead.heard
    assert lead.call("complete_goal_todo", todo_path="1")["status"] == "applied"
    assert propose(lead)["status"] == "error"  # The check wants app.txt.
    lead.write("app.txt", "the app\n")
    lead.answer("Written.")

    assert "propose_goal_completion" in lead.heard
    assert propose(lead)["status"] == "applied"
    assert approve(lead)["code"] == "self_review"
    oracle = host.start("oracle", headless=True) if host.name == "pi" else lead.spawn("oracle")
    assert "You hold the seat" in oracle.heard
    assert approve(oracle)["status"] == "applied"
    oracle.answer("Approved.")
    goal_id = complete(lead)["goalId"]
    lead.answer("Complete.")

    lead.terminal.ended()
    goal = stage.call("get_goal", goal_id=goal_id)
    assert goal["status"] == "complete"
    assert goal["usage"]["turnsUsed"] == 1
    assert goal["usage"]["tokensUsed"] >= 6 * (INPUT_TOKENS + OUTPUT_TOKENS)


def test_two_terminals_are_two_agents_and_neither_can_destroy_the_others_work(stage, host):
    first = host.start("first")
    first.write("draft.txt", "not committed\n")
    second = host.start("second")
    assert "Also at work here" in second.heard
    seat = seat_of(second)

    assert "git stash" in second.shell("git stash --include-untracked")
    assert (stage.repo / "draft.txt").read_text() == "not committed\n"
    assert stage.run("git", "stash", "list") == ""

    assert "Goalroom" in second.write(".git/goalroom/planted.txt", "x\n")
    assert not (stage.repo / ".git/goalroom/planted.txt").exists()

    assert f"runs beneath {seat}," in second.shell(f"{GOALROOM[0]} status --as someone")

    owner = plan(first, "Draft")
    assert second.call("add_goal_todo", title="Mine")["code"] == "forbidden"

    stage.goalroom("seat", "add", "ann", "--role", "worker", "--parent", owner)
    pool = first.call("plan_pool", assignments=[{"seat": "ann", "owned_paths": ["README.md", "docs"]}])
    assert pool["status"] == "applied"
    assert "ann" in second.shell("echo mine >> README.md")
    assert "ann" in second.write("docs/new.md", "mine\n")
    assert (stage.repo / "README.md").read_text() == "A scratch project.\n"
    assert not (stage.repo / "docs").exists()


def test_mail_arrives_when_its_urgency_says_and_wakes_an_idle_agent_once(stage, host):
    agent = host.start("agent")
    seat = plan(agent, "Wait for the user")
    agent.call("block_goal_todo", todo_path="1", reason="The user decides")

    def send(message, **how):
        return stage.call("zpeer_ask", targetAlias=seat, message=message, **how)

    send("when you are done")
    send("right now", urgency="urgent")
    heard = agent.shell("true")
    assert "> right now" in heard
    assert "when you are done" not in heard
    agent.answer("Turn over.")
    assert "> when you are done" in agent.heard
    agent.rests("Both read.")

    send("wake up")
    assert "> wake up" in agent.heard
    for number in "123":
        send(f"note {number}")
    agent.answer("Awake.")
    assert all(f"> note {number}" in agent.heard for number in "123")

    if host.name == "pi":
        agent.answer(host.shell("echo $$ > pid.new; mv pid.new pid; exec sleep 600"))
        until((stage.repo / "pid").exists)
        forced = send("drop that", urgency="force", reason="wrong branch")
        assert (forced["interrupt"], forced["achieved"]) == ("force_accepted", "aborted")
        assert "> drop that" in agent.heard
        assert not psutil.pid_exists(int((stage.repo / "pid").read_text()))
    else:
        forced = send("drop that", urgency="force", reason="wrong branch")
        assert (forced["interrupt"], forced["achieved"]) == ("force_downgraded", "next_tool_refused")
        assert "> drop that" in agent.shell("touch too-late")
        assert not (stage.repo / "too-late").exists()
    agent.rests("Dropped.")
    assert stage.call("get_goal")["status"] == "active"


def test_seat_and_goal_outlast_compaction_clearing_and_an_interrupt(stage, host):
    agent = host.start("agent")
    seat = plan(agent, "Keep going")
    agent.answer("Planned.")
    assert "automatic turn" in agent.heard
    agent.rests("Nothing more.")  # Nothing changed, so the loop lets go.

    def carries_on():
        assert seat_of(agent) == seat
        assert "Write the app" in agent.heard
        assert agent.call("add_goal_todo", title="More")["status"] == "applied"
        agent.answer("Added.")
        assert "automatic turn" in agent.heard

    agent.terminal.enter("/compact")
    agent.terminal.shows("ompacted")
    agent.prompt("After compacting")
    carries_on()
    agent.rests("Still nothing.")

    agent.terminal.enter(host.clear)
    agent.terminal.hides("Still nothing.")
    agent.prompt("After clearing")
    carries_on()

    agent.answer(host.shell("touch started; sleep 600"))
    until((stage.repo / "started").exists)
    agent.terminal.press("Escape")
    until(lambda: not host.is_busy(agent.terminal.visible))
    agent.prompt("Never mind")
    assert "paused (aborted)" in agent.heard
    agent.rests("Paused.")


def test_a_restart_continues_the_goal(stage, host):
    agent = host.start("agent", headless=True)
    seat = plan(agent, "First", "Second")
    agent.call("complete_goal_todo", todo_path="1")
    agent.terminal.kill()

    resumed = host.start("resumed", *host.resume, headless=True)
    assert seat_of(resumed) == seat
    resumed.answer("Back.")
    assert "Second" in resumed.heard
    resumed.terminal.kill()

    fresh = host.start("fresh", headless=True)
    assert seat_of(fresh) != seat
    assert "take_seat" in fresh.heard
    assert fresh.call("take_seat", seat=seat)["seat"] == seat
    assert fresh.call("complete_goal_todo", todo_path="2")["status"] == "applied"
    fresh.answer("Continued.")
    assert "propose_goal_completion" in fresh.heard


def test_with_goalroom_broken_the_agent_works_on_and_the_user_is_told(stage, host):
    (stage.repo / ".git/goalroom").rename(stage.folder / "state")
    stage.put(".git/goalroom", "A file where the state should be.")
    agent = host.start("agent", *host.alone)
    agent.write("app.txt", "the app\n")
    assert (stage.repo / "app.txt").exists()
    agent.terminal.shows("Goalroom is not guarding")
