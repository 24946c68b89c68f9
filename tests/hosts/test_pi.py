"""The pi extension, in real pi."""

import json

from tests.hosts.steps import plan, seat_of

# Loads the extension, and calls one of its tools once the session has shut down.
LATE_CALLER = """
import { writeFileSync } from "node:fs";
import goalroom from "../goalroom.ts";
export default function (pi) {
  const tools = {};
  goalroom({ ...pi, registerTool: (tool) => pi.registerTool((tools[tool.name] = tool)) });
  pi.on("session_shutdown", async () => {
    const { content } = await tools.get_goal.execute("1", {});
    writeFileSync("late.json", content[0].text);
  });
}
"""


def test_tools_wait_to_be_needed_are_mirrored_without_text_and_refuse_after_shutdown(stage, wire):
    pi = wire("pi")
    (stage.repo / ".pi/extensions/goalroom.ts").rename(stage.repo / ".pi/goalroom.ts")
    stage.put(".pi/extensions/late.ts", LATE_CALLER)
    agent = pi.start("agent", headless=True)

    def offered():
        return {tool["name"] for tool in agent.request.body["tools"]}

    assert "create_goal" in offered()
    assert "block_goal_todo" not in offered()
    plan(agent, "SECRET title")
    assert "block_goal_todo" in offered()
    agent.call("block_goal_todo", todo_path="1", reason="SECRET reason")
    agent.answer("Blocked.")
    agent.terminal.ended()

    (session,) = stage.home.glob(".pi/agent/sessions/*/*.jsonl")
    mirror = [entry["data"] for entry in map(json.loads, session.open()) if entry["type"] == "custom"]
    assert [entry["tool"] for entry in mirror] == [
        "create_goal",
        "add_goal_todos",
        "get_goal",
        "block_goal_todo",
    ]
    assert "SECRET" not in json.dumps(mirror)
    assert json.loads((stage.repo / "late.json").read_text()) == {
        "status": "blocked",
        "reason": "session_not_started",
    }


def test_slash_commands_drive_the_goal_and_the_hud_follows(stage, wire):
    pi = wire("pi")
    stage.goalroom("seat", "add", "pia", "--role", "lead")
    agent = pi.start("agent", "--goalroom-seat", "pia")
    agent.rests("Hello.")
    terminal = agent.terminal
    assert "◆" not in terminal.visible

    terminal.enter("/goal Make --help work")
    assert "> Make --help work" in agent.heard
    assert stage.call("get_goal")["owner"] == "pia"
    terminal.enter("/todo add Write the page")
    terminal.shows("◆ goals: 0/1 done · open 1 · blocked 0")
    terminal.shows("goals:0/1")
    terminal.enter("/goal pause Lunch")
    terminal.shows("paused")
    agent.rests("Pausing.")
    terminal.enter("/goal clear")
    terminal.hides("◆")


def test_the_tools_follow_a_new_role(stage, wire):
    pi = wire("pi")
    stage.goalroom("seat", "add", "lead", "--role", "lead")
    stage.goalroom("seat", "add", "ann", "--role", "worker", "--parent", "lead")
    ann = pi.start("ann", "--goalroom-seat", "ann", headless=True)

    def offered():
        ann.call("get_goal")
        return {tool["name"] for tool in ann.request.body["tools"]} & {
            "bash",
            "create_goal",
            "update_worktree",
        }

    assert offered() == {"bash", "update_worktree"}
    stage.goalroom("seat", "set", "ann", "--role", "lead")
    assert offered() == {"bash", "create_goal"}
    assert ann.call("create_goal", objective="Write the app")["status"] == "applied"


def test_without_the_program_pi_works_on_and_says_so(stage, wire):
    pi = wire("pi")
    extension = stage.repo / ".pi/extensions/goalroom.ts"
    extension.write_text(extension.read_text().replace('/goalroom"]', '/uninstalled"]'))
    agent = pi.start("agent", headless=True)
    agent.write("app.txt", "the app\n")
    assert (stage.repo / "app.txt").exists()
    assert agent.terminal.screen.count("Goalroom is not guarding") == 1


def test_a_pi_started_from_an_agents_shell_is_a_new_session(wire):
    pi = wire("pi")
    outer = pi.start("outer", headless=True)
    seat = plan(outer, "Work")
    outer.answer(pi.shell("pi --approve --print 'Review, <<inner>>' < /dev/null"))
    assert seat_of(pi.agent("inner")) != seat
