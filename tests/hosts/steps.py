"""What the scripted agents do in more than one test."""

import re


def seat_of(agent):
    """The seat that the agent's brief names."""
    return re.findall(r"You hold the seat ([\w-]+)", agent.heard)[-1]


def plan(agent, *titles, **terms):
    """Creates a goal with these TODOs, and returns the agent's seat."""
    assert agent.call("create_goal", objective="Write the app", **terms)["status"] == "applied"
    agent.call("add_goal_todos", todos=[{"title": title} for title in titles])
    return agent.call("get_goal")["owner"]


def propose(agent):
    lists = {
        name: [] for name in ("requirements_checked", "evidence_refs", "validation_commands", "known_risks")
    }
    return agent.call("propose_goal_completion", completion_summary="Written", no_ship=False, **lists)


def approve(agent):
    proposal = agent.call("get_review_packet")["proposalHash"]
    review = {"verdict": "PASS", "no_ship": False, "evidence_summary": "Read it"}
    return agent.call("record_goal_oracle", expected_proposal_hash=proposal, **review)


def complete(agent):
    goal = agent.call("get_goal")
    return agent.call(
        "update_goal",
        status="complete",
        expected_proposal_hash=goal["proposalHash"],
        expected_oracle_decision_hash=goal["oracleDecisionHash"],
    )
