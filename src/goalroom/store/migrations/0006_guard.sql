CREATE TABLE cautions (
    seat TEXT NOT NULL, peer TEXT NOT NULL, path TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (seat, peer, path)
);

CREATE INDEX edits_by_time ON edits (root, seq);
