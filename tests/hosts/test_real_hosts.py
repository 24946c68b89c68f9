"""The same stories in real Claude Code, Codex and pi. Only the model is scripted."""

from tests.hosts.rig.model import INPUT_TOKENS, OUTPUT_TOKENS
from tests.hosts.rig.stage import until
from tests.hosts.steps import approve, complete, plan, propose, seat_of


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

    assert "git stash" in second.shell("git stash --include-untracked")
    assert (stage.repo / "draft.txt").read_text() == "not committed\n"
    assert stage.run("git", "stash", "list") == ""

    assert "Goalroom" in second.write(".git/goalroom/planted.txt", "x\n")
    assert not (stage.repo / ".git/goalroom/planted.txt").exists()

    plan(first, "Draft")
    assert second.call("add_goal_todo", title="Mine")["code"] == "forbidden"
    assert first.call("add_goal_todo", title="Mine")["status"] == "applied"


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

    forced = send("drop that", urgency="force", reason="wrong branch")
    if host.name == "pi":
        assert (forced["interrupt"], forced["achieved"]) == ("force_accepted", "aborted")
        agent.answer("Never heard.")
        assert "> drop that" in agent.heard
    else:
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

    for command, done in (("/compact", "ompacted"), (host.clear, "")):
        agent.terminal.enter(command)
        agent.terminal.shows(done)
        until(lambda: done or "Nothing more." not in agent.terminal.visible)  # noqa: B023
        agent.prompt(f"After {command[1:]}")
        assert seat_of(agent) == seat
        assert "Write the app" in agent.heard
        assert agent.call("add_goal_todo", title=command)["status"] == "applied"
        agent.answer("Added.")
        assert "automatic turn" in agent.heard
        if done:
            agent.rests("Still nothing more.")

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
