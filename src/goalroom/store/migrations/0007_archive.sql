-- Runs of old events, as compressed export lines. The `events` table carries on where they end.
CREATE TABLE archive (last_seq BIGINT PRIMARY KEY, data BYTEA NOT NULL);

-- Every record as it was at one event, compressed, so that repair does not depend on the archive.
CREATE TABLE baseline (part BIGINT PRIMARY KEY, data BYTEA NOT NULL);
