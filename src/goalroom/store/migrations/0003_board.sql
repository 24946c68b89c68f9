CREATE TABLE boundaries (seat TEXT PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE holds (action TEXT PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE appointments (id TEXT PRIMARY KEY, data TEXT NOT NULL);

CREATE TABLE releases (seq BIGINT PRIMARY KEY, seat TEXT NOT NULL, data TEXT NOT NULL);
CREATE INDEX releases_by_seat ON releases (seat, seq);

-- Only unresolved notices. The log has the rest.
CREATE TABLE notices (id TEXT PRIMARY KEY, sender TEXT NOT NULL, recipient TEXT NOT NULL, data TEXT NOT NULL);
CREATE INDEX notices_by_sender ON notices (sender);
CREATE INDEX notices_by_recipient ON notices (recipient);
CREATE INDEX notices_sent ON messages (sender, sent_at) WHERE kind = 'notice';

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
