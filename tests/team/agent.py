"""A scripted agent that does what its kickoff says, in whichever seat it is launched.

    agent.py SCRIPT [--mcp]

SCRIPT is a JSON file. Its `todos` each have a `title`, a `seat` and `files` to write, and may have `mended`,
the files to write once a merge is sent back. `quirks` gives a seat something to do wrong. Each agent leaves
notes for the test in a folder beside the script.
"""

import json
import os
import re
import signal
import sys
from pathlib import Path

SEAT, KICKOFF = os.environ["GOALROOM_SEAT"], os.environ["GOALROOM_KICKOFF"]
SCRIPT = json.loads(Path(sys.argv[1]).read_text())
TODOS = {str(number): todo for number, todo in enumerate(SCRIPT["todos"], 1)}
QUIRK = SCRIPT.get("quirks", {}).get(SEAT)
NOTES = Path(sys.argv[1]).with_name("notes")
IS_AGAIN = "An earlier session held this seat" in KICKOFF
BATCH = 80


def note(kind, value):
    NOTES.mkdir(exist_ok=True)
    with (NOTES / f"{SEAT}.{kind}").open("a") as file:
        print(json.dumps(value), file=file)


def over_mcp():
    from goalroom.mcp.client import Client

    client = Client(["goalroom", "mcp", "--as", SEAT])
    note("bytes", len(KICKOFF.encode()) + len(json.dumps(client.request("tools/list", {}))))

    def call(tool, /, **arguments):
        result = client.call(tool, **arguments)
        note("bytes", len(json.dumps(result, separators=(",", ":"))))
        return result

    return call


def in_process():
    from goalroom import Goalroom, Refusal

    room = Goalroom(hold=True)

    def call(tool, /, **arguments):
        try:
            return room.call(tool, arguments).as_object()
        except Refusal as refusal:
            return refusal.as_result()

    return call


def must(tool, /, **arguments):
    result = call(tool, **arguments)
    assert result["status"] != "error", result
    return result


def mail():
    """All that arrives at the next delivery, as one text."""
    while not (messages := must("await_messages")["messages"]):
        pass
    note("mail", text := "\n".join(f"{each.get('kind')}: {each['message']}" for each in messages))
    return text


def paged(tool, section, **arguments):
    page = must(tool, **arguments)
    rows = page.get(section, [])
    while page.get("cursor") and page.get(section):
        page = must(tool, cursor=page["cursor"], **arguments)
        rows += page.get(section, [])
    return rows


def write(files):
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)


def hang():
    note("hanging", os.getpid())
    signal.pause()


def worker():
    current, todo, news = None, {}, ""
    while True:
        if QUIRK == "deaf":
            pass
        elif "was not merged" in news and "mended" in todo:
            must("update_worktree")
            hand_in(current, todo["mended"])
        elif (started := must("start_goal_todo")).get("todo_path"):
            current, todo = started, TODOS[started["todo_path"]]
            hand_in(started, todo["files"])
        if QUIRK == "leaves":
            return
        news = mail()


def hand_in(started, files):
    if QUIRK == "crashes":
        sys.exit(7)
    if QUIRK == "hangs" and not IS_AGAIN:
        write(dict(list(files.items())[:1]))
        hang()
    # A replacement does only what is missing, so work that was lost would show.
    write(dict(list(files.items())[1:]) if QUIRK == "hangs" else files)
    must("run_checks", todo_path=started["todo_path"])
    must("submit_merge")
    must("return_goal_todo_claim", expected_attempt_id=started["attemptId"], claim_text="Written.")


def oracle():
    while True:
        for candidate in paged("get_pool", "queue"):
            if candidate["state"] == "needs_oracle":
                must("decide_merge", candidate_id=candidate["candidate_id"], decision="pass")
        if (goal := must("get_goal")).get("nextAction") == "record_goal_oracle":
            packet = must("get_review_packet")
            review = {"verdict": "PASS", "no_ship": False, "evidence_summary": goal["objective"]}
            must("record_goal_oracle", expected_proposal_hash=packet["proposalHash"], **review)
        mail()


def plan():
    items = [{"title": todo["title"], "paths": list(todo["files"])} for todo in TODOS.values()]
    for start in range(0, len(items), BATCH):
        must("add_goal_todos", todos=items[start : start + BATCH])


def hand_out(left, seats):
    shares = [
        {"seat": seat, "owned_paths": list(TODOS[path]["files"]), "todo_id": path}
        for seat in seats
        for path in left[seat][:1]
    ]
    if shares:
        must("plan_pool", assignments=shares)


def settle(path):
    packet = must("get_review_packet", todo_path=path)
    binding = {
        "expected_claim_hash": packet["claimHash"],
        "expected_attempt_id": packet["attemptId"],
        "expected_validation_policy": packet["validationPolicy"],
    }
    must("accept_goal_todo_claim", todo_path=path, **binding)


def merge(candidate):
    must("get_pool", candidate_id=candidate["candidate_id"])
    must("decide_merge", candidate_id=candidate["candidate_id"], decision="approve")
    applied = call("decide_merge", candidate_id=candidate["candidate_id"], decision="apply")
    note("applied", applied)
    return applied["status"] != "error"


def lead():
    while must("get_goal")["status"] == "no_goal":
        mail()
    if not must("get_goal")["summary"]["total"]:
        plan()
    if QUIRK == "asks" and not IS_AGAIN:
        must("block_goal_todo", todo_path="1", needs_user=True, reason="Commas or semicolons?")
        hang()
    left = {todo["seat"]: [] for todo in TODOS.values()}
    for row in paged("get_goal_todos", "todos"):
        if row["status"] != "done":
            left[TODOS[row["todo_path"]]["seat"]].append(row["todo_path"])
    hand_out(left, left)
    gather = len(left) if QUIRK == "gathers" else 1
    while any(left.values()):
        # A claim follows its merge into the queue, so a claim that has none left is merged.
        claimed = [row["assignee"] for row in paged("get_goal_todos", "todos", status="claim_returned")]
        queue = paged("get_pool", "queue")
        unmerged = {each["seat"] for each in queue}
        ready = [each for each in queue if each["state"] in ("queued", "approved")]
        if len(ready) >= gather:
            gather = 1
            unmerged -= {each["seat"] for each in ready if merge(each)}
        idle = [seat for seat in claimed if seat not in unmerged]
        for seat in idle:
            settle(left[seat].pop(0))
        hand_out(left, idle)
        if any(left.values()):
            mail()
    finish()


def finish():
    lists = dict.fromkeys(("requirements_checked", "evidence_refs", "validation_commands", "known_risks"), ())
    call("propose_goal_completion", completion_summary="All merged.", no_ship=False, **lists)
    while not (goal := must("get_goal")).get("oracleDecisionHash"):
        mail()
    must(
        "update_goal",
        status="complete",
        expected_proposal_hash=goal["proposalHash"],
        expected_oracle_decision_hash=goal["oracleDecisionHash"],
    )


if __name__ == "__main__":
    note("start", {"pid": os.getpid(), "cwd": os.getcwd(), "kickoff": KICKOFF, "argv": sys.argv[1:]})
    call = over_mcp() if "--mcp" in sys.argv else in_process()
    {"lead": lead, "worker": worker, "oracle": oracle}[re.search(r", an? (\w+) in a team", KICKOFF)[1]]()
