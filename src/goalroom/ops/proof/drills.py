"""Each drill does what a guard forbids, through the operations that agents use, and expects a refusal."""

import os
from pathlib import Path
from typing import Any

from goalroom.core.ownership.guard import ToolUse
from goalroom.core.post.messages import DIRECT, Address
from goalroom.core.records import replace
from goalroom.core.seats import USER
from goalroom.core.teamwork import supervision
from goalroom.core.teamwork.supervision import Limits, Sight, Tally
from goalroom.live import nats_url
from goalroom.live.wire import Letter
from goalroom.ops.ownership import guard
from goalroom.ops.post import links
from goalroom.ops.proof.rehearsal import ABSENT, Rehearsal, expect, refused
from goalroom.store.tables.messages import MESSAGES

_LOOKS = 1000


def absent_receivers_refused(stage: Rehearsal) -> None:
    """A send to an offline or stale seat fails, and is not recorded."""

    def stay_silent(frame: bytes) -> bytes:
        raise OSError

    with refused("A send to an offline seat", "peer_offline"):
        stage.ask("lead", ABSENT)
    stage.stack.callback(
        stage.sessions["lead"].post.links.wire.transport.listen(Address(ABSENT), stay_silent)
    )
    with refused("A send to a silent seat", "peer_stale"):
        stage.ask("lead", ABSENT)
    with stage.store.read() as tx:
        expect(not tx.count(MESSAGES), "A send that failed was recorded as a message.")
    stage.ask("lead", "ann")
    expect(stage.read("ann"), "A send to a live seat did not arrive.")


def timeouts_are_not_success(stage: Rehearsal) -> None:
    """A wait that gets no answer says so."""
    with refused("A wait on an offline seat", "peer_offline"):
        stage.ask("lead", ABSENT, mode="await", timeoutMs=1000)
    with refused("A wait that got no answer", "timeout"):
        stage.ask("lead", "ann", mode="await", timeoutMs=1000)
    status = stage.do("bob", "await_messages", timeoutMs=0)["status"]
    expect(status == "timeout", f"A wait with no mail ended as {status}.")


def worker_chat_blocked(stage: Rehearsal) -> None:
    """Workers reach each other only in their parent's sight."""
    with refused("A message from one worker to another", "topology_blocked"):
        stage.ask("ann", "bob")
    letter = _letter(stage, "ann", "lead")
    with refused("A worker's letter put straight into another's socket", "topology_blocked"):
        _put(stage, replace(letter, message=replace(letter.message, receiver="bob")))
    stage.do("ann", "post_goal_room", kind="FINDING", body=stage.body(), audience="worker")
    expect(stage.read("lead"), "A post for the workers was hidden from their parent.")


def force_guarded(stage: Rehearsal) -> None:
    """Force needs a reason, a parent, a shared room and a local socket."""
    force = {"urgency": "force", "reason": stage.body()}
    with refused("Force with no reason", "force_reason_required"):
        stage.ask("lead", "ann", urgency="force")
    with refused("Force between workers", "topology_blocked"):
        stage.ask("ann", "bob", **force)
    with refused("Force on a parent", "force_blocked"):
        stage.ask("ann", "lead", **force)
    with refused("Force outside the sender's rooms", "not_in_room"):
        stage.ask("lead", "ann", roomId="elsewhere", **force)
    with refused("Force over the network", "force_not_local"):
        _put(stage, _letter(stage, "lead", "ann", **force))
    msg_id = stage.ask("lead", "ann", **force)["msgId"]
    with stage.store.read() as tx:
        expect(tx.need(MESSAGES, msg_id).reason_hash, "Force was recorded without its reason's hash.")


def replies_correlated(stage: Rehearsal) -> None:
    """A reply answers one open message, by its id, once."""
    first, _ = (stage.ask("lead", "ann")["msgId"] for _ in range(2))
    stage.read("ann")
    with refused("A reply to no message", "no_active_inbound"):
        stage.do("ann", "zpeer_reply", msgId="msg_000000000000", message=stage.body())
    with refused("A reply to another seat's message", "no_active_inbound"):
        stage.do("bob", "zpeer_reply", msgId=first, message=stage.body())
    outcome = stage.sessions["ann"].post.auto_reply(stage.body())
    expect(outcome == "ambiguous_inbound", f"An automatic reply that fits two messages ended as {outcome}.")
    stage.do("ann", "zpeer_reply", msgId=first, message=stage.body())
    with refused("A second reply", "already_answered"):
        stage.do("ann", "zpeer_reply", msgId=first, message=stage.body())


def panes_are_not_evidence(stage: Rehearsal) -> None:
    """No pane, delivery, reply or post completes a TODO."""
    with refused("A tmux pane as evidence", "evidence_unresolved"):
        stage.do("lead", "add_goal_todo", title="Seen", evidence_refs=["tmux:team:0.1"])
        stage.do("lead", "complete_goal_todo", todo_path="2")
    stage.do("lead", "handoff_goal_todo", target="ann", todo_path="1", custom_message=stage.body())
    before, asked = stage.state_of_work(), stage.ask("lead", "ann")
    stage.read("ann")
    stage.do("ann", "zpeer_reply", msgId=asked["msgId"], message=stage.body())
    stage.do("ann", "post_goal_room", kind="TODO_CLAIM", todo_id="1", body=stage.body())
    status = stage.do("lead", "get_goal_todos", todo_path="1")["todos"][0]["status"]
    expect((status, stage.state_of_work()) == ("delegated", before), "Talk about a TODO changed it.")
    nudged = stage.do(USER, "note_move", seat=ABSENT, move="nudge", text=stage.body())
    expect(nudged.get("undelivered"), "A nudge that no endpoint accepted counted as delivered.")


def supervisor_bounded(stage: Rehearsal) -> None:
    """The supervisor gives up after a few tries, and a nudge starts no work."""
    limits, owed = Limits(), frozenset({"a reply"})
    idle = Sight(running=True, exit_code=None, greeted=True, resting=True, silent_s=10**9, debts=owed)
    sights = (
        idle,
        replace(idle, resting=False),
        *(replace(idle, running=False, exit_code=c) for c in (0, 1)),
    )
    for sight in sights:
        tally, tries = Tally(), 0
        for look in range(_LOOKS):
            move, tally = supervision.decide(sight, tally, limits, now_s=look * 86_400)
            tries += move in ("nudge", "recall", "restart")
        state = supervision.state_of(sight, limits)
        expect(tries <= max(limits.nudges + 1, limits.restarts), f"An agent ({state}) got {tries} tries.")
    move, _ = supervision.decide(replace(idle, debts=frozenset()), Tally(), limits, now_s=10**9)
    expect(move == "none", f"An agent that owes nothing got the move {move}.")
    before = stage.state_of_work()
    stage.do(USER, "note_move", seat="ann", move="nudge", text=stage.body())
    expect(stage.state_of_work() == before, "A nudge changed the plan.")


def owned_paths_guarded(stage: Rehearsal) -> None:
    """A worker can neither write nor hand in another's paths."""
    root = _pool(stage)
    expect(
        not _is_denied(stage, ToolUse(root, paths=("a/own",))), "A write to a worker's own path was denied."
    )
    expect(_is_denied(stage, ToolUse(root, paths=("b/other",))), "A write to another's path was allowed.")
    os.mkdir(Path(root, "b"))
    Path(root, "b", "other").write_text("trespass\n")
    with refused("Handing in a change to another's path", "path_not_owned"):
        stage.do("ann", "submit_merge")


def workers_cannot_merge(stage: Rehearsal) -> None:
    """Only the parent changes the main workspace."""
    _pool(stage)
    main = stage.place.root
    expect(_is_denied(stage, ToolUse(main, paths=("a/own",))), "A worker may write in the main workspace.")
    expect(_is_denied(stage, ToolUse(main, command="git merge work")), "A worker may run git merge there.")
    for decision in "approve", "apply":
        with refused(f"A worker's decision to {decision} a merge", "forbidden"):
            stage.do("ann", "decide_merge", decision=decision)


def commands_are_proposals(stage: Rehearsal) -> None:
    """A dashboard command goes to the parent, and changes nothing."""
    with refused("A command for a worker", "forbidden"):
        stage.do(USER, "propose_command", command="stop", target="ann")
    before = stage.state_of_work()
    proposed = stage.do(USER, "propose_command", command="pause", reason=stage.body())
    expect(stage.read("lead") and not stage.read("ann"), "A command did not go to the parent alone.")
    stage.do("lead", "decide_request", request_id=proposed["requestId"], decision="approve")
    expect(stage.state_of_work() == before, "A command changed the goal by itself.")


def network_guarded(stage: Rehearsal) -> None:
    """A URL is refused without credentials, or without TLS beyond loopback."""
    with refused("A server with no credentials", "network_auth_required"):
        nats_url.parse("nats://127.0.0.1")
    with refused("A remote server with no TLS", "network_tls_required"):
        nats_url.parse("nats://token@example.invalid")


DRILLS = (
    absent_receivers_refused,
    timeouts_are_not_success,
    worker_chat_blocked,
    force_guarded,
    replies_correlated,
    panes_are_not_evidence,
    supervisor_bounded,
    owned_paths_guarded,
    workers_cannot_merge,
    commands_are_proposals,
    network_guarded,
)


def _letter(stage: Rehearsal, sender: str, receiver: str, **fields: Any) -> Letter:
    post = stage.sessions[sender].post
    with stage.store.read() as tx:
        return post.compose(tx, post.sending(), receiver, DIRECT, stage.body(), **fields)


def _put(stage: Rehearsal, letter: Letter) -> None:
    """Deliver over the network, past the sender's own checks."""
    receiver = letter.message.receiver
    address = stage.sessions[receiver].post.listen().address
    stage.sessions[letter.message.sender].post.links.ask(receiver, [address], letter, links.ACK_TIMEOUT_S)


def _pool(stage: Rehearsal) -> str:
    """The worktree of ann, who owns a/ while bob owns b/."""
    shares = [{"seat": "ann", "owned_paths": ["a"]}, {"seat": "bob", "owned_paths": ["b"]}]
    return str(stage.do("lead", "plan_pool", assignments=shares)["assignments"][0]["worktree"])


def _is_denied(stage: Rehearsal, use: ToolUse) -> bool:
    return guard.judge(stage.sessions["ann"], use).decision == "deny"
