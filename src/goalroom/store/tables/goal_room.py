from goalroom.core.coordination.goal_room import Request, RoomPost
from goalroom.store.table import Table

POSTS = Table("posts", RoomPost, ("goal_id", "number"), ("sender", "kind", "todo_id", "lane", "created_at"))
REQUESTS = Table("requests", Request, ("id",), ("goal_id", "state", "requester", "post"))
