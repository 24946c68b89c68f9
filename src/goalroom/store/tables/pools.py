from goalroom.core.ownership.merges import Candidate
from goalroom.core.ownership.pools import Assignment, Pool
from goalroom.store.table import Table
from goalroom.store.transaction import Transaction

POOLS = Table("pools", Pool, ("goal_id",))
ASSIGNMENTS = Table("assignments", Assignment, ("seat",), ("goal_id",))
CANDIDATES = Table("candidates", Candidate, ("id",), ("goal_id", "seat", "status", "seq", "merge_number"))

IN_FORCE = "goal_id IN (SELECT id FROM goals WHERE open_scope IS NOT NULL)"
"""Ownership ends with its goal."""


def assignments(tx: Transaction) -> list[Assignment]:
    return tx.find(ASSIGNMENTS, IN_FORCE, order="seat")
