CREATE TABLE pools (goal_id TEXT PRIMARY KEY, data TEXT NOT NULL);

CREATE TABLE assignments (seat TEXT PRIMARY KEY, goal_id TEXT NOT NULL, data TEXT NOT NULL);
CREATE INDEX assignments_by_goal ON assignments (goal_id);

CREATE TABLE candidates (
    id TEXT PRIMARY KEY,
    goal_id TEXT NOT NULL,
    seat TEXT NOT NULL,
    status TEXT NOT NULL,
    seq BIGINT NOT NULL,
    merge_number BIGINT,
    data TEXT NOT NULL
);
CREATE INDEX candidates_in_queue ON candidates (goal_id, status, seq);
CREATE INDEX candidates_by_seat ON candidates (goal_id, seat, seq);
CREATE INDEX candidates_merged ON candidates (goal_id, merge_number) WHERE merge_number IS NOT NULL;
