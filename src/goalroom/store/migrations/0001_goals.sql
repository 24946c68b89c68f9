-- The log. `hash` is the SHA-256 of the previous hash followed by `data`.
-- As an INTEGER, `seq` is SQLite's own row key, which spares each commit an index.
CREATE TABLE events (seq INTEGER PRIMARY KEY, seat TEXT NOT NULL, hash TEXT NOT NULL, data TEXT NOT NULL);
CREATE INDEX events_by_seat ON events (seat, seq);

CREATE TABLE receipts (mutation_id TEXT PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE settings (id TEXT PRIMARY KEY, data TEXT NOT NULL);

CREATE TABLE seats (name TEXT PRIMARY KEY, role TEXT NOT NULL, agent TEXT, parent TEXT, data TEXT NOT NULL);
CREATE UNIQUE INDEX seats_by_folded_name ON seats (lower(name));
CREATE INDEX seats_by_agent ON seats (agent) WHERE agent IS NOT NULL;
CREATE INDEX seats_by_parent ON seats (parent, role);

CREATE TABLE goals (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    owner TEXT,
    scope TEXT NOT NULL,
    open_scope TEXT,
    standing TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE UNIQUE INDEX one_open_goal_per_scope ON goals (open_scope) WHERE open_scope IS NOT NULL;
CREATE INDEX open_goals_by_owner ON goals (owner, seq) WHERE open_scope IS NOT NULL;
CREATE INDEX goals_by_age ON goals (seq);
CREATE INDEX goals_by_standing ON goals (standing, seq);

CREATE TABLE trees (goal_id TEXT PRIMARY KEY, data TEXT NOT NULL);

CREATE TABLE todos (
    id TEXT PRIMARY KEY,
    goal_id TEXT NOT NULL,
    position TEXT NOT NULL,
    status TEXT NOT NULL,
    queue TEXT,
    rank BIGINT NOT NULL,
    blocker_order BIGINT,
    holder TEXT,
    data TEXT NOT NULL
);
CREATE UNIQUE INDEX todos_in_tree_order ON todos (goal_id, position);
CREATE INDEX todos_by_status ON todos (goal_id, status, position);
CREATE INDEX todos_to_take ON todos (goal_id, queue, rank) WHERE queue IS NOT NULL;
CREATE INDEX todos_that_block ON todos (goal_id, blocker_order) WHERE blocker_order IS NOT NULL;
CREATE INDEX todos_in_hand ON todos (holder, goal_id, status) WHERE holder IS NOT NULL;

CREATE TABLE dependencies (
    on_id TEXT NOT NULL, todo_id TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (on_id, todo_id)
);

CREATE TABLE attempts (
    id TEXT PRIMARY KEY, goal_id TEXT NOT NULL, todo_id TEXT NOT NULL, status TEXT NOT NULL, data TEXT NOT NULL
);
CREATE INDEX attempts_by_goal ON attempts (goal_id, status);
CREATE UNIQUE INDEX one_live_attempt_per_todo ON attempts (todo_id)
    WHERE status IN ('queued', 'running', 'claim_returned');

CREATE TABLE authors (
    goal_id TEXT NOT NULL, party TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (goal_id, party)
);

CREATE TABLE edits (
    seat TEXT NOT NULL,
    agent TEXT NOT NULL,
    root TEXT NOT NULL,
    path TEXT NOT NULL,
    seq BIGINT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (seat, agent, root, path)
);
CREATE INDEX edits_by_seat ON edits (seat, seq);
CREATE INDEX edits_by_agent ON edits (agent, seq);
CREATE INDEX edits_by_path ON edits (root, path, seq);

CREATE TABLE check_runs (
    content TEXT NOT NULL, command TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (content, command)
);
CREATE TABLE inherited_checks (
    goal_id TEXT NOT NULL, command TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (goal_id, command)
);
CREATE TABLE leftovers (root TEXT PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE waivers (
    goal_id TEXT NOT NULL,
    todo_path TEXT NOT NULL,
    requirement TEXT NOT NULL,
    command TEXT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (goal_id, todo_path, requirement, command)
);
