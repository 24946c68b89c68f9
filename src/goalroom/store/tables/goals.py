from goalroom.core.planning.goals import Goal
from goalroom.core.planning.todos import Dependency, Todo, Tree
from goalroom.core.review.authorship import Author, Edit
from goalroom.core.review.checks import CheckRun, InheritedCheck, Leftovers, Waiver
from goalroom.core.review.claims import Attempt
from goalroom.store.table import Table

GOALS = Table("goals", Goal, ("id",), ("seq", "owner", "scope", "open_scope", "standing"))
TREES = Table("trees", Tree, ("goal_id",))
TODOS = Table(
    "todos", Todo, ("id",), ("goal_id", "position", "status", "queue", "rank", "blocker_order", "holder")
)
DEPENDENCIES = Table("dependencies", Dependency, ("on_id", "todo_id"))
ATTEMPTS = Table("attempts", Attempt, ("id",), ("goal_id", "todo_id", "status"))
AUTHORS = Table("authors", Author, ("goal_id", "party"))
EDITS = Table("edits", Edit, ("seat", "agent", "root", "path"), ("seq",))
CHECK_RUNS = Table("check_runs", CheckRun, ("content", "command"))
INHERITED_CHECKS = Table("inherited_checks", InheritedCheck, ("goal_id", "command"))
LEFTOVERS = Table("leftovers", Leftovers, ("root",))
WAIVERS = Table("waivers", Waiver, ("goal_id", "todo_path", "requirement", "command"))
