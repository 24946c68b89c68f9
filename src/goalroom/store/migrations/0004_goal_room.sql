CREATE TABLE posts (
    goal_id TEXT NOT NULL,
    number BIGINT NOT NULL,
    sender TEXT NOT NULL,
    kind TEXT NOT NULL,
    todo_id TEXT,
    lane TEXT,
    created_at BIGINT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (goal_id, number)
);
CREATE INDEX posts_by_sender ON posts (goal_id, sender, number);
CREATE INDEX posts_by_kind ON posts (goal_id, kind, number);
CREATE INDEX posts_by_todo ON posts (goal_id, todo_id, number) WHERE todo_id IS NOT NULL;
CREATE INDEX posts_by_lane ON posts (goal_id, lane, number) WHERE lane IS NOT NULL;
CREATE INDEX recent_posts ON posts (sender, created_at);

CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    goal_id TEXT NOT NULL,
    state TEXT NOT NULL,
    requester TEXT NOT NULL,
    post BIGINT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX requests_by_state ON requests (goal_id, state, post);
CREATE INDEX requests_by_requester ON requests (requester, state, goal_id);
