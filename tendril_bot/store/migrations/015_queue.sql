-- The inbox and the outbox are queues. `holder` is the process that last claimed the row, and `attempts` counts claims.
ALTER TABLE inbox ADD COLUMN holder TEXT;
ALTER TABLE inbox ADD COLUMN attempts INTEGER NOT NULL DEFAULT 0;
ALTER TABLE inbox ADD COLUMN failures INTEGER NOT NULL DEFAULT 0;
ALTER TABLE inbox ADD COLUMN due_at REAL NOT NULL DEFAULT 0;
ALTER TABLE outbox ADD COLUMN holder TEXT;
ALTER TABLE outbox ADD COLUMN failures INTEGER NOT NULL DEFAULT 0;
ALTER TABLE outbox ADD COLUMN due_at REAL NOT NULL DEFAULT 0;
CREATE INDEX inbox_waiting ON inbox (session, done_at) WHERE done_at IS NULL;

-- The processes that share the database. The times are the server's.
CREATE TABLE replicas (id TEXT PRIMARY KEY, seen_at REAL NOT NULL);

CREATE TABLE locks (name TEXT PRIMARY KEY, holder TEXT NOT NULL, ends_at REAL NOT NULL);
