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
