from goalroom.core.review.completions import Completion
from goalroom.store.table import Table

COMPLETIONS = Table("completions", Completion, ("goal_id",))
