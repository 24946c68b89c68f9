CREATE TABLE completions (goal_id TEXT PRIMARY KEY, data TEXT NOT NULL);
CREATE INDEX edits_by_age ON edits (seq);
