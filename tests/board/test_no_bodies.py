import json

from goalroom.core.hashing import text_hash
from tests.board.blocks import written
from tests.messages.peer import Peer
from tests.support import CHECK

MARK = "zq7marker"


def test_no_transient_text_reaches_a_file_an_error_or_stderr(crew, scratch):
    crew.user.appoint(seat="lead")
    crew.lead.close(), crew.ada.close()
    with open(scratch / "stderr", "w") as stderr:
        lead, ada = (Peer(crew.project, seat, stderr).ready() for seat in ("lead", "ada"))
    crew.grace.claim("lib")
    free = crew.add("free", "lead")
    lead.call("claim_boundary", title="Lead", actions=["goal-coordination"])
    ada.call("claim_boundary", title="Work", paths=["lib"])
    lead.call("add_goal_todo", title="Work")
    owner_change = dict.fromkeys(("body", "output", "change", "reason", "validation_plan"), MARK)
    assignment = {"effect": MARK, "completion": MARK, "paths": ["docs"], "checks": [CHECK]}
    blocks = f"{MARK}\n{written('ORACLE_REQUEST', requested_action=MARK, compliance=MARK)}"
    calls = [
        (ada, "send_notice", {"kind": "COLLISION", "recipient": "grace", "boundary": "lib", "effect": MARK}),
        (
            lead,
            "send_notice",
            {"kind": "GOAL_ASSIGNMENT", "recipient": "free", "boundary": "docs", **assignment},
        ),
        (
            ada,
            "post_goal_room",
            {
                "kind": "OWNER_CHANGE_REQUEST",
                "requested_paths": ["lib"],
                "owner_worker": "grace",
                **owner_change,
            },
        ),
        (lead, "extract_requests", {"transient_text": blocks}),
        (lead, "decide_request", {"request_id": "oracle_request", "decision": "deny", "reason": MARK}),
        (
            lead,
            "handoff_goal_todo",
            {"todo_path": "1", "target": "grace", "custom_message": MARK, "cas": {"mutation_id": "m"}},
        ),
    ]
    results = []
    for peer, tool, arguments in calls:
        for name, value in arguments.items():
            if MARK in value:
                for bad in f"{MARK}\n" * 40_000, [MARK]:
                    results.append(peer.call(tool, **arguments | {name: bad}))
                    assert results[-1]["status"] == "error"
        results.append(peer.call(tool, **arguments))
        assert results[-1]["status"] in ("ok", "applied")
    for name in (
        "requested_by",
        "body_hash",
        "diff",
        "evidence_refs",
        "allowed_paths",
        "todo_id",
        "required_tools",
    ):
        block = written("CONTEXT_REQUEST", **{name: f"../{MARK} x" if name != "requested_by" else MARK})
        results.append(lead.call("extract_requests", transient_text=block))
        assert results[-1]["status"] == "blocked"
    results.append(crew.user.propose_command(command="pause", reason=MARK).as_object())

    assert MARK not in json.dumps(results)
    assert [MARK in mail.message for mail in crew.grace.mail() + free.mail()] == [True] * 4
    files = [file for file in scratch.rglob("*") if file.is_file()]
    assert any(file.name.endswith("-wal") for file in files)
    for secret in MARK, text_hash(MARK):
        assert [file for file in files if secret.encode() in file.read_bytes()] == []
