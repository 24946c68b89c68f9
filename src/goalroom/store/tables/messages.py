from goalroom.core.post.messages import Message
from goalroom.store.table import Table

MESSAGES = Table(
    "messages",
    Message,
    ("id",),
    (
        "kind",
        "sender",
        "urgency",
        "state",
        "sent_at",
        "expires_at",
        "last_seq",
        "open_for",
        "asked_by",
        "goal_id",
    ),
)
