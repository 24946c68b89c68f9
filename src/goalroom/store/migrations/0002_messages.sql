CREATE TABLE messages (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    sender TEXT NOT NULL,
    urgency TEXT NOT NULL,
    state TEXT NOT NULL,
    sent_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    open_for TEXT,
    asked_by TEXT,
    goal_id TEXT,
    data TEXT NOT NULL
);
CREATE UNIQUE INDEX messages_by_last_step ON messages (last_seq);
CREATE INDEX messages_sent ON messages (sender, sent_at, urgency) WHERE kind = 'message';
CREATE INDEX messages_open ON messages (open_for, expires_at) WHERE open_for IS NOT NULL;
CREATE INDEX messages_asked ON messages (asked_by, expires_at) WHERE asked_by IS NOT NULL;
