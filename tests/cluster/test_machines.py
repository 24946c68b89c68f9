"""Real servers on one side of a network, and on the other an agent's server on each machine."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from tests.cluster.network import Cluster
from tests.cluster.postgres import PASSWORD
from tests.messages.servers import TOKEN
from tests.support import CHECK, Project, until

MARKER = "BODY-MARKER-91f3c7"
RETRYABLE = ("service_unavailable", "commit_unknown", "store_busy")
MAX_CALLS = 10_000
PACE_S = 0.02


@pytest.fixture
def engine():
    """The test's own process uses no store."""


@pytest.fixture
def cluster(scratch):
    with ExitStack() as stack:
        yield Cluster(scratch, stack, Project(scratch / "origin", stack).root)


def ok(result):
    assert result["status"] != "error", result
    return result


def patiently(call):
    """The result, once it is no longer a refusal that says to call again."""
    return ok(until(lambda: (result := call()).get("code") not in RETRYABLE and result, 120))


def schema_of(cluster):
    [(schema,)] = cluster.postgres.sql("SELECT nspname FROM pg_namespace WHERE nspname LIKE 'goalroom%'")
    return schema


def titles(cluster):
    rows = cluster.postgres.sql(f"SELECT data::json->>'title' FROM {schema_of(cluster)}.todos")
    return [title for (title,) in rows]


def test_three_clones_that_share_no_files_complete_a_goal(cluster):
    first, second, third = cluster.machine(), cluster.machine(), cluster.machine(folder="elsewhere")
    ok(first.call("allow_check", command=CHECK, required=True))
    for seat, role, parent in ("lead", "lead", None), ("ann", "worker", "lead"), ("judge", "oracle", "lead"):
        ok(first.call("add_seat", name=seat, role=role, parent=parent))
    lead, ann, judge = (
        agent.connect() for agent in [first.agent("lead"), second.agent("ann"), third.agent("judge")]
    )

    ok(lead.call("create_goal", objective="Greet better"))
    terms = {"owner": "subagent", "validation_commands": [CHECK], "validation_policy": "oracle_required"}
    ok(lead.call("add_goal_todo", title="Change the greeting", **terms))
    started = ok(ann.call("start_goal_todo"))
    asked = ok(ann.call("zpeer_ask", targetAlias="lead", message=f"Which greeting? {MARKER}", mode="async"))
    assert MARKER in str(ok(lead.call("await_messages"))["messages"])
    ok(lead.call("zpeer_reply", msgId=asked["msgId"], message=f"A better one. {MARKER}"))
    assert MARKER in str(ok(ann.call("await_messages"))["messages"])
    forced = lead.call("zpeer_ask", targetAlias="ann", message="Stop", urgency="force", reason=MARKER)
    assert forced["code"] == "force_not_local"

    def claim():
        commit = second.sh("git add -A; git commit -qm work; git push -q origin HEAD:ann; git rev-parse HEAD")
        arguments = {"expected_attempt_id": started["attemptId"], "claim_text": f"Done. {MARKER}"}
        return ann.call("return_goal_todo_claim", commit=commit, **arguments)

    second.sh("echo \"print('better')\" > app.py")
    assert "undelivered" not in ok(claim())
    assert "0/1 done" in third.cli("status")
    packet = ok(judge.call("get_review_packet"))
    assert packet["changedFiles"] == ["M app.py"]
    binding = {"expected_attempt_id": packet["attemptId"], "expected_validation_policy": "oracle_required"}
    verdict = {"verdict": "PASS", "no_ship": False}
    review = {"recommended_action": "accept_claim", "confidence": "HIGH", "output_hash": packet["outputHash"]}
    ok(judge.call("validate_goal_todo_claim", claim_hash=packet["claimHash"], **binding, **verdict, **review))
    ok(lead.call("accept_goal_todo_claim", todo_path="1", expected_claim_hash=packet["claimHash"], **binding))

    first.sh("git pull -q --ff-only origin ann; git push -q origin main")
    lists = dict.fromkeys(("requirements_checked", "evidence_refs", "validation_commands", "known_risks"), ())
    proposal = ok(lead.call("propose_goal_completion", completion_summary=MARKER, no_ship=False, **lists))
    hashes = {"expected_proposal_hash": proposal["proposalHash"]}
    third.sh("git pull -q")
    ok(judge.call("get_review_packet"))
    decision = ok(judge.call("record_goal_oracle", evidence_summary=MARKER, **hashes, **verdict))
    hashes["expected_oracle_decision_hash"] = decision["oracleDecisionHash"]
    ok(lead.call("update_goal", status="complete", **hashes))
    assert ok(ann.call("get_goal", goal_id=proposal["goalId"]))["status"] == "complete"
    (certificate := cluster.scratch / "certificate.json").write_text(third.cli("certificate"))
    second.cli("verify", certificate)
    second.cli("readiness")

    judge.close()
    assert lead.call("zpeer_ask", targetAlias="judge", message=MARKER)["code"] == "peer_offline"

    cluster.postgres.sql("CHECKPOINT")
    files = [
        file for top in (cluster.postgres.folder, cluster.disks) for file in top.rglob("*") if file.is_file()
    ]

    def holding(text):
        return [file for file in files if text.encode() in file.read_bytes()]

    assert cluster.postgres.log in holding("Greet better")
    assert any(cluster.postgres.data in file.parents for file in holding("Greet better"))
    assert cluster.nats.log in holding("PUB goalroom.")
    assert holding(MARKER) == []
    assert holding(PASSWORD) == []
    assert [file for file in holding(TOKEN) if cluster.nats.folder not in file.parents] == []


class Load:
    """Repeats each job on a thread of its own. A job takes a number, and says whether it succeeded."""

    def __init__(self, jobs):
        self.done, self.refused = Counter(), Counter()
        self._jobs, self._stop = jobs, threading.Event()

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(len(self._jobs)) as threads:
            self._runs = [threads.submit(self._run, name) for name in self._jobs]
            try:
                self.advance(*self._jobs)
                yield self
                self.advance(*self._jobs)
            finally:
                self._stop.set()
        for run in self._runs:
            run.result()

    def advance(self, *names):
        self._await_more(self.done, 5, names)

    def falter(self, *names):
        self._await_more(self.refused, 1, names)

    def _await_more(self, counts, more, names):
        before = counts.copy()

        def has_more():
            for run in self._runs:
                assert not run.done(), run.result()
            return all(counts[name] >= before[name] + more for name in names)

        until(has_more, 120)

    def _run(self, name):
        for _ in range(MAX_CALLS):
            if self._stop.wait(PACE_S):
                return
            (self.done if self._jobs[name](self.done[name]) else self.refused)[name] += 1


def succeeded(result, *retryable):
    assert result.get("code") in (None, *RETRYABLE, *retryable), result
    return result["status"] != "error"


def leads(cluster, *seats, timeout_s):
    """A machine and an agent for each seat, and a goal for each."""
    machines = {seat: cluster.machine(timeout_s=timeout_s) for seat in seats}
    patiently(partial(machines[seats[0]].call, "configure", settings={"max_fanout": MAX_CALLS}))
    for seat, machine in machines.items():
        patiently(partial(machine.call, "add_seat", name=seat, role="lead"))
    agents = {seat: machine.agent(seat) for seat, machine in machines.items()}
    for seat, agent in agents.items():
        patiently(partial(agent.call, "create_goal", objective="Keep going", scope=f"room:{seat}"))
    return machines, agents


def test_faults_under_load_lose_nothing_acknowledged_and_apply_nothing_twice(cluster):
    machines, agents = leads(cluster, "one", "two", "three", timeout_s=3)

    def add(seat, number):
        """A refused call is repeated as it was, with no mutation id."""
        return succeeded(agents[seat].call("add_goal_todo", title=f"{seat} {number}", scope=f"room:{seat}"))

    with Load({seat: partial(add, seat) for seat in agents}).running() as load:
        machines["one"].cut_off()
        load.falter("one")
        load.advance("two", "three")
        machines["one"].reconnect()
        for _ in range(2):
            load.advance(*agents)
            cluster.postgres.crash()
            load.falter(*agents)
            cluster.postgres.start()
        cluster.nats.stop()
        load.advance(*agents)
        cluster.nats.start()
    for seat in agents:
        until(partial(add, seat, load.done[seat]))
    acknowledged = [f"{seat} {number}" for seat in agents for number in range(load.done[seat] + 1)]
    assert sorted(titles(cluster)) == sorted(acknowledged)
    machines["two"].cli("fsck")


def test_faults_under_load_lose_no_accepted_message_and_show_none_twice(cluster):
    here, there = cluster.machine(timeout_s=3), cluster.machine(timeout_s=3)
    patiently(partial(here.call, "configure", settings={"messages_per_minute": 10 * MAX_CALLS}))
    patiently(partial(here.call, "add_seat", name="lead", role="lead"))
    patiently(partial(here.call, "add_seat", name="ann", role="worker", parent="lead"))
    lead, ann = (agent.connect() for agent in [here.agent("lead"), there.agent("ann")])
    accepted, shown, numbers = set(), Counter(), itertools.count()

    def send(_):
        result = ann.call("zpeer_ask", targetAlias="lead", message=(body := f"{MARKER} {next(numbers)}"))
        accepted.update([body] if result["status"] == "waiting" else [])
        return succeeded(result, "peer_offline", "peer_stale")

    def read(_):
        result = lead.call("await_messages", timeoutMs=100)
        shown.update(mail["message"] for mail in result.get("messages", ()))
        return succeeded(result)

    with Load({"send": send, "read": read}).running() as load:
        for stop, start in (
            (cluster.nats.stop, cluster.nats.start),
            (cluster.postgres.crash, cluster.postgres.start),
            (here.cut_off, here.reconnect),
        ):
            stop()
            load.falter("send")
            start()
            load.advance("send", "read")
    until(lambda: read(0) and accepted <= set(shown))
    assert set(shown.values()) == {1}


def test_a_connection_lost_at_commit_applies_once(cluster):
    machines, agents = leads(cluster, "one", timeout_s=3)
    machine, agent, postgres = machines["one"], agents["one"], cluster.postgres
    with postgres.admin() as admin:
        # The trigger runs inside COMMIT, and holds it there until the network is cut.
        admin.execute(f"""
            CREATE FUNCTION public.linger() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
                AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
            CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON {schema_of(cluster)}.todos INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION public.linger();
            SELECT pg_advisory_lock(1)
        """)
        call = agent.send("tools/call", {"name": "add_goal_todo", "arguments": {"title": "Once"}})
        until(
            lambda: postgres.sql(
                "SELECT 1 FROM pg_stat_activity WHERE query = 'COMMIT' AND wait_event = 'advisory'"
            )
        )
        machine.cut_off()
    assert agent.receive(call)["result"]["structuredContent"]["code"] == "commit_unknown"
    assert titles(cluster) == ["Once"]
    machine.reconnect()
    assert patiently(lambda: agent.call("add_goal_todo", title="Once"))["status"] == "replayed"
    assert titles(cluster) == ["Once"]


def test_a_partition_never_leaves_two_holders(cluster):
    machines, agents = leads(cluster, "one", timeout_s=3)
    machine, old, other = machines["one"], agents["one"], cluster.machine()
    assert patiently(partial(other.call, "get_seats"))["seats"][0]["held"]
    machine.cut_off()
    until(lambda: not patiently(partial(other.call, "get_seats"))["seats"][0]["held"], 120)
    new = other.agent("one")
    ok(new.call("add_goal_todo", title="From the new holder"))
    machine.reconnect()

    def late():
        code = old.call("add_goal_todo", title="From the old holder")["code"]
        return code not in RETRYABLE and code

    assert [until(late), until(late)] == ["lease_lost", "seat_taken"]
    ok(new.call("add_goal_todo", title="Still the holder"))
    assert sorted(titles(cluster)) == ["From the new holder", "Still the holder"]
