"""Guards of messages and notices that another guard usually hides."""

import json

import pytest

from goalroom.core.records import replace
from goalroom.core.review.proofs import is_hash
from goalroom.ops.post import guards
from goalroom.ops.teamwork.spending import charge
from goalroom.store.tables.board import NOTICES
from tests.board.conftest import Crew
from tests.hosts.terminal import Terminal
from tests.support import CHECK, refused, until


@pytest.fixture
def crew(project):
    return Crew(project)


def test_the_receiver_ignores_an_assignment_once_the_appointment_has_ended(crew):
    free = crew.add("free", "lead")
    crew.user.appoint(seat="lead")
    crew.lead.claim(actions=["goal-coordination"])
    terms = {"paths": ["export"], "checks": [CHECK], "completion": "Orders export"}
    crew.lead.notify("GOAL_ASSIGNMENT", "free", "export", "Add CSV export", **terms)
    [mail] = free.mail()
    crew.user.clear_goal()
    with refused("not_appointed"):
        crew.lead.session.post.deliver("free", "notice", mail.message, ref=mail.ref)
    assert free.mail() == []


def test_the_receiver_checks_the_header_though_the_sender_vouches_for_the_text(crew):
    crew.ada.claim("lib"), crew.grace.claim("lib")
    crew.grace.notify("COLLISION", "ada", "lib")
    [mail], post = crew.ada.mail(), crew.grace.session.post
    text = mail.message.replace("Project: ", "Project: another-")
    with crew.grace.session.store.write("grace", "send_notice") as tx:
        tx.put(NOTICES, replace(tx.need(NOTICES, mail.ref), text_hash=post.digest(text)))
    with refused("notice_mismatch"):
        post.deliver("ada", "notice", text, ref=mail.ref)


def test_an_unjustified_notice_never_reaches_the_log(crew):
    crew.ada.claim("lib"), crew.grace.claim("docs")
    before = crew.user.get_log().as_object()
    with refused("notice_unjustified"):
        crew.grace.notify("COLLISION", "ada", "docs")
    assert crew.user.get_log().as_object() == before


def test_a_forbidden_message_never_leaves_its_sender(crew):
    crew.grace.close()  # So no receiver is there to refuse it.
    with refused("topology_blocked"):
        crew.ada.zpeer_ask(targetAlias="grace", message="psst")


def fail_review(team):
    team.ready(), team.decide(verdict="FAIL")


STOPS = {
    "paused": lambda team: team.user.pause_goal(pause_reason="Not today"),
    "blocked": lambda team: team.lead.account_turn(stop_reason="error"),
    "budget_limited": lambda team: team.lead.account_turn(tokens=1000),
    "oracle_failed": fail_review,
    "cleared": lambda team: team.user.clear_goal(),
}


def asked_to_ship(team):
    """The user asks the lead, who makes a goal of it."""
    team.user.clear_goal()
    team.lead = team.project.api("lead", hold=True)
    team.user.await_messages(timeoutMs=0)
    asked = team.user.zpeer_ask(targetAlias="lead", message="Ship it").msg_id
    team.lead.await_messages(timeoutMs=0)
    team.lead.create_goal(objective="Ship it", max_tokens=1000)
    return asked


@pytest.mark.parametrize("stop", STOPS)
def test_however_a_goal_stops_short_its_asker_gets_a_blocker(team, stop):
    asked = asked_to_ship(team)
    STOPS[stop](team)
    team.lead.session.post.auto_reply("Shipped")
    mails = team.user.await_messages(timeoutMs=30_000).messages
    [answer] = [mail for mail in mails if mail.reply_to == asked]
    assert (answer.kind, stop in answer.message) == ("blocker", True)


def spend_as_a_worker(team):
    charge(team.ann.session, tokens=1000, cost=0, seconds=0)


FROM_ELSEWHERE = {
    "paused": lambda team: team.project.cli("goal pause Later --as lead"),
    "budget_limited": spend_as_a_worker,
    "oracle_failed": fail_review,
    "cleared": lambda team: team.project.cli("goal clear --yes"),
}


@pytest.mark.parametrize("stop", FROM_ELSEWHERE)
def test_the_blocker_comes_though_the_goals_owner_is_idle(team, stop):
    asked = asked_to_ship(team)
    FROM_ELSEWHERE[stop](team)

    def answers():
        return [mail for mail in team.user.await_messages(timeoutMs=1000).messages if mail.reply_to == asked]

    [answer] = until(answers, 10)
    assert (answer.kind, stop in answer.message) == ("blocker", True)


@pytest.mark.parametrize(("stopped", "code"), [(False, "goal_open"), (True, "bad_frame")])
def test_the_asker_refuses_a_success_for_a_goal_that_is_not_complete(team, monkeypatch, stopped, code):
    asked = asked_to_ship(team)
    post = team.lead.session.post
    with monkeypatch.context() as careless, team.lead.session.store.read() as tx:
        careless.setattr(guards, "check", lambda tx, letter: None)
        letter = post.compose(tx, post.endpoint, "user", "reply", "Shipped", reply_to=asked)
    post.endpoint.bound.clear()  # So that it sends no blocker either.
    if stopped:
        team.user.pause_goal(pause_reason="Not today")
    with refused(code):
        post.links.wire.ask(team.user.session.post.endpoint.address, letter, 30)


def test_the_ledger_names_a_session_and_an_endpoint_only_by_hash(project):
    project.user.add_seat(name="lead", role="lead")
    project.user.await_messages(timeoutMs=0)
    Terminal(project, "some-session", seat="lead").call("zpeer_ask", targetAlias="user", message="Hello")
    row = json.loads((project.state / "coms" / "messages.jsonl").read_text())
    assert all(is_hash(row[name]) for name in ("taskHash", "sessionHash", "endpointHash"))


def test_a_lead_cannot_decide_its_own_request_from_above_the_oracle_that_has_it(crew):
    crew.add("judge", "oracle")
    request_id = crew.lead.post("ORACLE_REQUEST").request_id
    crew.user.decide_request(request_id=request_id, decision="escalate", escalate_to="oracle")
    with refused("not_decider"):
        crew.lead.decide_request(request_id=request_id, decision="approve")


def test_one_failed_probe_makes_readiness_say_no_ship(team):
    team.project.write(".pi/coms/notes.jsonl", '{"body": "Which port?"}\n')
    report = team.lead.zob_coms_readiness()
    assert (report.verdict, report.no_ship, report.failed_checks) == ("FAIL", True, ["ledgers_body_free"])
